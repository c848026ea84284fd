import type { SlotLayout } from '../protocol/reads/read-pairs.js';
import type { Budget } from './budget.js';
import type { StagingBlock } from './connection-buffers.js';
import { Refusal, allocatePages, wholePages, type Region, type Registrar } from './registrar.js';

const KiB = 1024;

/** Each is used while connections, pins and exposures stay within this part of the budget. Sizes are multiples of 4 KiB. */
const LAYOUTS: readonly (SlotLayout & { stagingSize: number; upTo: number })[] = [
  { slots: 8, tableRoom: 24 * KiB, blockRoom: 64 * KiB, requests: 128, stagingSize: 64 * KiB, upTo: 1 / 16 },
  { slots: 4, tableRoom: 4 * KiB, blockRoom: 16 * KiB, requests: 32, stagingSize: 16 * KiB, upTo: 1 / 2 },
  { slots: 2, tableRoom: 4 * KiB, blockRoom: 4 * KiB, requests: 16, stagingSize: 4 * KiB, upTo: 7 / 8 },
];

/** What mlx5 pins for a queue pair and a completion queue of this depth. Soft-RoCE pins nothing for them. */
export function readQueueEstimate(depth: number): number {
  return wholePages(depth * 256) + wholePages(depth * 128) + wholePages(1);
}

/** The memory that a connection takes when it first reads one-sided. With it, reads go on whatever else is refused. */
export class ReadBuffers {
  readonly layout: SlotLayout;
  /** The slots, which begin at the start of `region`. */
  readonly scratch: Buffer;
  readonly region: Region;
  readonly staging: StagingBlock;
  readonly #budget: Budget;
  readonly #queueCharge: number;

  /** Takes the largest layout that fits, with a queue of at most `maxRequests`. Gives nothing if none does. */
  static take(registrar: Registrar, maxRequests: number): ReadBuffers | undefined {
    const { budget } = registrar;
    for (const layout of LAYOUTS) {
      const { slots, tableRoom, blockRoom, requests, stagingSize, upTo } = layout;
      const size = wholePages(slots * (tableRoom + blockRoom) + stagingSize);
      const queueCharge = readQueueEstimate(slots * requests);
      if (slots * requests > maxRequests || budget.committed + size + queueCharge > budget.limit * upTo)
        continue;
      if (!budget.charge(queueCharge, 'reserved')) continue;
      const memory = allocatePages(size);
      const region = memory instanceof Refusal ? memory : registrar.register(memory, true, 'reserved');
      if (!(memory instanceof Refusal || region instanceof Refusal))
        return new ReadBuffers(layout, memory, region, budget);
      budget.release(queueCharge, 'reserved');
    }
    return undefined;
  }

  private constructor(layout: SlotLayout, memory: Buffer, region: Region, budget: Budget) {
    const offset = layout.slots * (layout.tableRoom + layout.blockRoom);
    this.layout = layout;
    this.scratch = memory.subarray(0, offset);
    this.region = region;
    this.staging = { bytes: memory.subarray(offset), region, offset, borrowed: 0 };
    this.#budget = budget;
    this.#queueCharge = readQueueEstimate(layout.slots * layout.requests);
  }

  /** The bytes that it pins, with its queues and what its reads are using now. */
  get pinnedBytes(): number {
    return this.region.cost + this.#queueCharge + this.staging.borrowed;
  }

  close(): void {
    this.region.close();
    this.#budget.release(this.#queueCharge, 'reserved');
  }
}
