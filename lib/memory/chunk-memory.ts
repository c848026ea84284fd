import { RdmaError } from '../errors.js';
import type { Lease, Placement } from '../protocol/link.js';
import { addon } from '../binding/addon.js';
import { Entry, SEGMENT_SIZE } from './cache.js';
import type { DeviceMemory } from './device-memory.js';
import { isWritable } from './limits.js';
import { POOL_BLOCK_SIZE, type Block } from './pool.js';
import { Refusal, type Region } from './registrar.js';

/** Below this size, a registration for one use costs more than a copy. */
const LEAST_PIECE = 16 * 1024;

export interface Piece {
  readonly region: Region;
  readonly offset: number;
  readonly length: number;
}

export interface RegisteredLease extends Lease {
  /** Two where a chunk straddles segments of the cache, and otherwise one. */
  readonly pieces: readonly Piece[];
}

/** Reading the kernel's list of mappings is slow, so it is done at most once for a buffer. */
const knownWritable = new WeakSet<ArrayBufferLike>();

/** Copying serves memory that cannot be pinned, such as a mapped file, but would crash on read-only pages. */
function checkWritable(bytes: Uint8Array): void {
  if (knownWritable.has(bytes.buffer)) return;
  if (!isWritable(addon().addressOf(bytes), bytes.length)) {
    throw new RdmaError('ERR_RDMA_VERBS', '"into" is read-only memory. Receive into a writable buffer.');
  }
  knownWritable.add(bytes.buffer);
}

/**
 * Finds registered memory for the chunks of one direction of one connection. In order, it tries the cache,
 * smaller registrations, the shared pool, and the connection's own block; each registration evicts first.
 */
export class ChunkMemory {
  bytesOut = 0;
  readonly #memory: DeviceMemory;
  readonly #ownBlock: Block;
  readonly #mustWrite: boolean;

  constructor(memory: DeviceMemory, ownBlock: Block, mustWrite: boolean) {
    this.#memory = memory;
    this.#ownBlock = ownBlock;
    this.#mustWrite = mustWrite;
  }

  lease(
    bytes: Uint8Array,
    offset: number,
    length: number,
    placement: Placement,
  ): RegisteredLease | undefined {
    const busy = this.bytesOut > 0;
    const { budget } = this.#memory.registrar;
    // Keeping to an even share means that a connection whose peer has stalled cannot starve the others.
    const share = budget.share(busy);
    const room = share - this.bytesOut;
    const cached = placement === 'cached' ? this.#fromCache(bytes, offset, length, room) : undefined;
    if (cached !== undefined) return cached;
    // What other threads keep idle shrinks the share, so no charge would ever fail and ask them for it.
    if (share < 2 * length && budget.shared) budget.askOtherThreads();
    if (busy && room < Math.min(length, POOL_BLOCK_SIZE)) return undefined;

    const direct =
      placement === 'staged'
        ? undefined
        : this.#registerOnce(bytes, offset, Math.min(length, Math.floor(room)));
    // Only the application's own buffers of fixed length can be read-only.
    if (this.#mustWrite && placement === 'cached') {
      if (direct === undefined) checkWritable(bytes);
      else knownWritable.add(bytes.buffer);
    }
    return (
      direct ??
      (room < POOL_BLOCK_SIZE ? undefined : this.#fromPool(length)) ??
      (busy ? undefined : this.#staged(this.#ownBlock, length))
    );
  }

  #fromCache(bytes: Uint8Array, offset: number, length: number, room: number): RegisteredLease | undefined {
    const { cache } = this.#memory;
    const { buffer } = bytes;
    const entries: Entry[] = [];
    const pieces: Piece[] = [];
    const start = bytes.byteOffset + offset;
    let covered = 0;
    while (covered < length) {
      const segment = Math.floor((start + covered) / SEGMENT_SIZE);
      let entry: Entry | Refusal | undefined = cache.find(buffer, segment, this.#mustWrite);
      const size = Math.min(SEGMENT_SIZE, buffer.byteLength - segment * SEGMENT_SIZE);
      if (entry === undefined && covered + size <= room && cache.wants(buffer, segment)) {
        entry = cache.add(buffer, segment, this.#mustWrite, 'spare');
      }
      if (!(entry instanceof Entry)) break;
      const within = start + covered - segment * SEGMENT_SIZE;
      const piece = {
        region: entry.region,
        offset: within,
        length: Math.min(length - covered, size - within),
      };
      entries.push(entry);
      pieces.push(piece);
      covered += piece.length;
    }
    if (covered === 0) return undefined;
    return this.#lend(pieces, covered, undefined, () => {
      for (const entry of entries) cache.release(entry);
    });
  }

  #registerOnce(bytes: Uint8Array, offset: number, most: number): RegisteredLease | undefined {
    for (let length = most; length >= LEAST_PIECE; length >>>= 1) {
      const region = this.#memory.registrar.register(
        bytes.subarray(offset, offset + length),
        this.#mustWrite,
        'spare',
      );
      if (!(region instanceof Refusal)) {
        return this.#lend([{ region, offset: 0, length }], length, undefined, () => {
          region.close();
        });
      }
      if (region.unpinnable) break;
    }
    return undefined;
  }

  #fromPool(length: number): RegisteredLease | undefined {
    const { pool } = this.#memory;
    const block = pool.take();
    return (
      block &&
      this.#staged(block, length, () => {
        pool.giveBack(block);
      })
    );
  }

  #staged({ bytes, region, offset }: Block, most: number, giveBack?: () => void): RegisteredLease {
    const length = Math.min(most, bytes.length);
    return this.#lend([{ region, offset, length }], length, bytes.subarray(0, length), giveBack);
  }

  #lend(
    pieces: Piece[],
    length: number,
    staging: Uint8Array | undefined,
    giveBack?: () => void,
  ): RegisteredLease {
    const { scope } = this.#memory.registrar.budget;
    if (this.bytesOut === 0) scope.streams++;
    this.bytesOut += length;
    const release = () => {
      giveBack?.();
      this.bytesOut -= length;
      if (this.bytesOut === 0) scope.streams--;
    };
    return { pieces, length, staging, release };
  }
}
