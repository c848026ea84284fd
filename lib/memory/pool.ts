import type { Reclaimable } from './budget.js';
import { Refusal, allocatePages, type Region, type RegionSource } from './registrar.js';

export const POOL_BLOCK_SIZE = 256 * 1024;
const MOST_IDLE_BLOCKS = 32;

/** Registered memory of the library's own. */
export interface Block {
  readonly bytes: Buffer;
  readonly region: Region;
  /** Where `bytes` begins in `region`. */
  readonly offset: number;
}

/** Staging blocks that connections share. It grows at the cache's expense, and gives back what is idle. */
export class StagingPool implements Reclaimable {
  readonly #source: RegionSource;
  readonly #idle: Block[] = [];

  constructor(source: RegionSource) {
    this.#source = source;
  }

  take(): Block | undefined {
    const idle = this.#idle.pop();
    if (idle !== undefined) return idle;
    const bytes = allocatePages(POOL_BLOCK_SIZE);
    const region = this.#source.register(bytes, true, 'spare');
    return region instanceof Refusal ? undefined : { bytes, region, offset: 0 };
  }

  giveBack(block: Block): void {
    if (this.#idle.length < MOST_IDLE_BLOCKS) this.#idle.push(block);
    else block.region.close();
  }

  reclaimOne(): boolean {
    const block = this.#idle.pop();
    block?.region.close();
    return block !== undefined;
  }

  /** Drops the idle blocks. */
  empty(): void {
    while (this.reclaimOne());
  }
}
