import type { Reclaimable } from './budget.js';
import { Refusal, allocatePages, wholePages, type Region, type RegionSource } from './registrar.js';

/** The size of the pool's larger blocks. Each has the rest of its last page too. */
export const POOL_BLOCK_SIZE = 256 * 1024;
const SMALL_BLOCK_SIZE = 64 * 1024;
/**
 * Where a large block starts in its first page. A large Buffer starts 16 bytes into one, and AMD's processors copy
 * ten times slower when the target is that little ahead of the source.
 */
const LARGE_BLOCK_PHASE = 64;

/** Registered memory of the library's own. */
export interface Block {
  readonly bytes: Buffer;
  readonly region: Region;
  /** Where `bytes` begins in `region`. */
  readonly offset: number;
}

/** The size of the block that the pool lends for a chunk. */
export function blockSizeFor(length: number): number {
  return length <= SMALL_BLOCK_SIZE ? SMALL_BLOCK_SIZE : POOL_BLOCK_SIZE;
}

/** The idle blocks of one size. The last one given back is lent first, while the processor still has it cached. */
class Shelf {
  readonly blocks: Block[] = [];
  /** How many blocks have stayed here since the last `trim`. */
  unused = 0;
  /** Memory that could not be registered. In a shortage every chunk tries again, and would leave a block of garbage. */
  refused: Buffer | undefined = undefined;

  pop(): Block | undefined {
    const block = this.blocks.pop();
    this.unused = Math.min(this.unused, this.blocks.length);
    return block;
  }
}

/** Staging blocks that connections share. It grows at the cache's expense, and gives back what is idle. */
export class StagingPool implements Reclaimable {
  readonly #source: RegionSource;
  readonly #small = new Shelf();
  readonly #large = new Shelf();
  /** The blocks that were registered since the last `empty`. */
  #trusted = new WeakSet<Block>();

  constructor(source: RegionSource) {
    this.#source = source;
  }

  /** A block for a chunk of `length` bytes, or for the start of a longer one. Gives nothing if memory is short. */
  take(length: number): Block | undefined {
    return this.#shelf(length).pop() ?? this.#grow(blockSizeFor(length));
  }

  giveBack(block: Block): void {
    if (this.#trusted.has(block)) this.#shelf(block.bytes.length).blocks.push(block);
    else block.region.close();
  }

  reclaimOne(): boolean {
    const block = this.#large.pop() ?? this.#small.pop();
    block?.region.close();
    return block !== undefined;
  }

  /** Drops the blocks that nobody has needed since the last call. */
  trim(): void {
    for (const shelf of [this.#small, this.#large]) {
      for (const { region } of shelf.blocks.splice(0, shelf.unused)) region.close();
      shelf.unused = shelf.blocks.length;
      shelf.refused = undefined;
    }
  }

  /** Drops the idle blocks, and the others as they come back, since one of those may be the stale one. */
  empty(): void {
    this.#trusted = new WeakSet();
    while (this.reclaimOne());
  }

  #shelf(length: number): Shelf {
    return length <= SMALL_BLOCK_SIZE ? this.#small : this.#large;
  }

  #grow(size: number): Block | undefined {
    const phase = size === POOL_BLOCK_SIZE ? LARGE_BLOCK_PHASE : 0;
    const shelf = this.#shelf(size);
    const pages = shelf.refused ?? allocatePages(wholePages(phase + size));
    if (pages instanceof Refusal) return undefined;
    const bytes = pages.subarray(phase);
    const region = this.#source.register(bytes, true, 'spare');
    shelf.refused = region instanceof Refusal ? pages : undefined;
    if (region instanceof Refusal) return undefined;
    const block = { bytes, region, offset: 0 };
    this.#trusted.add(block);
    return block;
  }
}
