import { readOnlyInto } from '../common/watched-bytes.js';
import type { Lease, Placement } from '../protocol/link.js';
import { addon } from '../binding/addon.js';
import type { Budget } from './budget.js';
import { Entry, SEGMENT_SIZE } from './cache.js';
import type { StagingBlock } from './connection-buffers.js';
import type { DeviceMemory } from './device-memory.js';
import { expectGarbage } from '../common/garbage.js';
import { POOL_BLOCK_SIZE, blockSizeFor, type Block } from './pool.js';
import { Refusal, type Region } from './registrar.js';
import { MAX_COPIED } from './reuse.js';

/** Shortage halves a registration down to this size. Below it, even the smallest staging block is faster. */
const MIN_PIECE = 16 * 1024;
/** From this size malloc always maps new pages, and faulting in small ones would be most of a receive's cost. */
const MIN_HUGE = 32 * 2 ** 20;

/** While the cache is crowded, this much is copied at a time. The pool grows at the cache's expense. */
const MAX_STAGED_WHEN_CROWDED = 2 * POOL_BLOCK_SIZE;

/** Why a chunk has no place in the cache: its buffer is not worth one, or the budget holds too few. */
type Miss = 'unwanted' | 'crowded';

/** A range of a region, for one segment of a work request. */
export interface Piece {
  readonly region: Region;
  readonly offset: number;
  readonly length: number;
}

/** A lease of memory that the adapter can reach. */
export interface RegisteredLease extends Lease {
  /** Two where a chunk straddles regions of the cache, and otherwise one. */
  readonly pieces: readonly Piece[];
  /** Otherwise it holds memory that the next chunk may be waiting for. */
  readonly cached: boolean;
}

/** One class serves every kind of lease, and is its own piece, so that the data path allocates little and sees one shape. */
class ChunkLease implements RegisteredLease, Piece {
  pieces: readonly Piece[];
  readonly region: Region;
  readonly offset: number;
  length: number;
  staging: Uint8Array | undefined = undefined;
  // What `release` gives back: one or two uses of the cache, a block, or else a region of its own.
  entry: Entry | undefined = undefined;
  secondEntry: Entry | undefined = undefined;
  block: Block | undefined = undefined;
  /** The shared memory that it holds, which for a block of the pool may exceed its length. */
  borrowed: number;
  readonly lender: ChunkMemory;

  constructor(lender: ChunkMemory, region: Region, offset: number, length: number) {
    this.pieces = [this];
    this.region = region;
    this.offset = offset;
    this.length = this.borrowed = length;
    this.lender = lender;
  }

  get cached(): boolean {
    return this.entry !== undefined;
  }

  release(): void {
    this.lender.takeBack(this);
  }
}

/** Kept for good, for the reason that protocol/keep-shapes-alive.ts gives. */
export const keptLease = new ChunkLease(undefined as never, undefined as never, 0, 0);

/**
 * Finds registered memory for the chunks of one direction of one connection. A reused buffer goes through the cache.
 * Otherwise a small chunk is copied, and a large one is registered for one use. When memory is short, it registers
 * less, then copies through the shared pool, and at last through the connection's own block.
 */
export class ChunkMemory {
  bytesOut = 0;
  #poolBytesOut = 0;
  readonly #memory: DeviceMemory;
  readonly #budget: Budget;
  readonly #ownBlock: StagingBlock;
  readonly #mustWrite: boolean;

  constructor(memory: DeviceMemory, ownBlock: StagingBlock, mustWrite: boolean) {
    this.#memory = memory;
    this.#budget = memory.registrar.budget;
    this.#ownBlock = ownBlock;
    this.#mustWrite = mustWrite;
    ownBlock.borrowed = 0;
  }

  /** As `Link.lease`. Throws if a chunk is to be received into read-only memory. */
  lease(
    bytes: Uint8Array,
    offset: number,
    length: number,
    placement: Placement,
  ): RegisteredLease | undefined {
    if (placement === 'once' && offset === 0 && bytes.length >= MIN_HUGE) addon().preferHugePages(bytes);
    const cached = placement === 'cached' ? this.#fromCache(bytes, offset, length) : 'unwanted';
    const lease =
      typeof cached === 'object' ? cached : this.#withoutCache(bytes, offset, length, placement, cached);
    if (lease === undefined) return undefined;
    if (this.bytesOut === 0) this.#budget.scope.streams++;
    this.bytesOut += lease.length;
    this.#ownBlock.borrowed += lease.borrowed;
    if (this.#mustWrite && lease.staging !== undefined) prepareCopy(lease, bytes, offset);
    return lease;
  }

  /** For a lease's `release`. */
  takeBack({ entry, secondEntry, block, region, length, borrowed }: ChunkLease): void {
    if (entry !== undefined) {
      this.#memory.cache.release(entry);
      if (secondEntry !== undefined) this.#memory.cache.release(secondEntry);
    } else if (block === undefined) {
      region.close();
    } else if (block !== this.#ownBlock) {
      this.#memory.pool.giveBack(block);
      this.#poolBytesOut -= borrowed;
    }
    this.#ownBlock.borrowed -= borrowed;
    this.bytesOut -= length;
    if (this.bytesOut === 0) this.#budget.scope.streams--;
  }

  /** Keeping to an even share means that a connection whose peer has stalled cannot starve the others. */
  #room(): number {
    return this.#budget.share(this.bytesOut > 0) - this.#ownBlock.borrowed;
  }

  #fromCache(bytes: Uint8Array, offset: number, length: number): ChunkLease | Miss {
    const { buffer } = bytes;
    const start = bytes.byteOffset + offset;
    const entry = this.#entryAt(bytes, buffer, start, 0);
    if (typeof entry === 'string') return entry;
    const within = start - entry.first * SEGMENT_SIZE;
    const covered = Math.min(length, (entry.last + 1) * SEGMENT_SIZE - start);
    const lease = new ChunkLease(this, entry.region, within, covered);
    lease.entry = entry;
    if (covered === length || this.#memory.maxSegments < 2) return lease;

    const second = this.#entryAt(bytes, buffer, start + covered, covered);
    if (typeof second === 'string') return lease;
    const rest = Math.min(length - covered, SEGMENT_SIZE);
    lease.secondEntry = second;
    lease.length = lease.borrowed = covered + rest;
    lease.pieces = [
      { region: entry.region, offset: within, length: covered },
      { region: second.region, offset: 0, length: rest },
    ];
    return lease;
  }

  /** Takes a use of the entry for a place in the buffer, and makes one if it is worth keeping and there is room. */
  #entryAt(bytes: Uint8Array, buffer: ArrayBufferLike, start: number, taken: number): Entry | Miss {
    const { cache, reuse } = this.#memory;
    const segment = Math.floor(start / SEGMENT_SIZE);
    const found = cache.find(buffer, segment, this.#mustWrite);
    if (found !== undefined) return found;
    const wanted =
      cache.expects(buffer, segment) || (cache.keepsIdle && reuse.admits(buffer, start, bytes.length));
    if (!wanted) return 'unwanted';
    const size = Math.min(SEGMENT_SIZE, buffer.byteLength - segment * SEGMENT_SIZE);
    if (taken + size > this.#room()) return 'crowded';
    if (!this.#budget.hasRoomFor(size) && cache.declines(buffer, segment)) return 'crowded';
    const added = cache.add(buffer, segment, this.#mustWrite, 'spare');
    return added instanceof Entry ? added : 'unwanted';
  }

  #withoutCache(
    bytes: Uint8Array,
    offset: number,
    length: number,
    placement: Placement,
    miss: Miss,
  ): ChunkLease | undefined {
    // A registration would evict what the next chunk needs.
    if (miss === 'crowded' && this.#poolBytesOut >= MAX_STAGED_WHEN_CROWDED) return undefined;
    const lease = this.#forOneUse(bytes, offset, length, placement !== 'staged' && miss !== 'crowded');
    if (lease === undefined || placement !== 'cached') return lease;
    this.#memory.reuse.used(bytes.buffer, bytes.byteOffset + offset + lease.length);
    // A buffer that is sent for the first time has probably been made for that.
    if (miss === 'unwanted' && offset === 0 && !this.#mustWrite) expectGarbage(bytes.length);
    return lease;
  }

  #forOneUse(
    bytes: Uint8Array,
    offset: number,
    length: number,
    mayRegister: boolean,
  ): ChunkLease | undefined {
    const busy = this.bytesOut > 0;
    if (!busy && length <= this.#ownBlock.bytes.length) return this.#staged(this.#ownBlock, length);
    const room = this.#room();
    // What other threads keep idle shrinks the share, so no charge would ever fail and ask them for it.
    if (room + this.#ownBlock.borrowed < 2 * length && this.#budget.shared) this.#budget.askOtherThreads();
    if (busy && room < blockSizeFor(length)) return undefined;

    const copyFirst = length <= MAX_COPIED || !mayRegister;
    return (
      (copyFirst ? this.#fromPool(length, room) : undefined) ??
      (mayRegister ? this.#registerOnce(bytes, offset, Math.min(length, Math.floor(room))) : undefined) ??
      (copyFirst ? undefined : this.#fromPool(length, room)) ??
      (busy ? undefined : this.#staged(this.#ownBlock, length))
    );
  }

  #registerOnce(bytes: Uint8Array, offset: number, most: number): ChunkLease | undefined {
    for (let length = most; length >= MIN_PIECE; length >>>= 1) {
      const piece = bytes.subarray(offset, offset + length);
      const region = this.#memory.registrar.register(piece, this.#mustWrite, 'spare');
      if (!(region instanceof Refusal)) return new ChunkLease(this, region, 0, length);
      if (region.unpinnable) break;
    }
    return undefined;
  }

  #fromPool(length: number, room: number): ChunkLease | undefined {
    const block = room < blockSizeFor(length) ? undefined : this.#memory.pool.take(length);
    if (block === undefined) return undefined;
    this.#poolBytesOut += block.bytes.length;
    return this.#staged(block, length);
  }

  #staged(block: Block, most: number): ChunkLease {
    const { bytes, region, offset } = block;
    // Only a last chunk uses a block's slack. The tags of a sealed MiB would otherwise need a chunk of their own.
    const length = most <= bytes.length ? most : Math.min(bytes.length, POOL_BLOCK_SIZE);
    const lease = new ChunkLease(this, region, offset, length);
    lease.staging = length === bytes.length ? bytes : bytes.subarray(0, length);
    lease.block = block;
    lease.borrowed = block === this.#ownBlock ? 0 : bytes.length;
    return lease;
  }
}

/** A copy into read-only pages would crash, and one into new pages would take a fault for each. */
function prepareCopy(lease: Lease, bytes: Uint8Array, offset: number): void {
  if (addon().prepareToWrite(bytes, offset, Math.min(bytes.length, offset + lease.length))) return;
  lease.release();
  throw readOnlyInto();
}
