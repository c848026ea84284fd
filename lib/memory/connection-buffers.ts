import type { Budget, Holder } from './budget.js';
import type { Block } from './pool.js';
import { Refusal, allocatePages, wholePages, type Region, type Registrar } from './registrar.js';

/** How large a connection's buffers and queues are. */
export interface Geometry {
  readonly slotSize: number;
  readonly receiveSlots: number;
  readonly sendSlots: number;
  /** The size of each direction's own staging block. */
  readonly stagingSize: number;
  /** Chunks in flight in each direction. */
  readonly depth: number;
  /** This size is used while connections and pins stay within this part of the budget. */
  readonly upTo: number;
}

const KiB = 1024;
/** What no connection can do without. A slot holds the largest MTU. */
const LEAST: Geometry = {
  slotSize: 4 * KiB,
  receiveSlots: 4,
  sendSlots: 2,
  stagingSize: 4 * KiB,
  depth: 2,
  upTo: Infinity,
};
// Connections get less as the budget fills, so that 8 MiB holds over a hundred. Sizes are multiples of 4 KiB.
const AMPLE: readonly Geometry[] = [
  { slotSize: 32 * KiB, receiveSlots: 16, sendSlots: 16, stagingSize: 64 * KiB, depth: 64, upTo: 1 / 128 },
  { slotSize: 8 * KiB, receiveSlots: 16, sendSlots: 16, stagingSize: 64 * KiB, depth: 16, upTo: 1 / 8 },
  { slotSize: 4 * KiB, receiveSlots: 8, sendSlots: 4, stagingSize: 16 * KiB, depth: 8, upTo: 1 / 4 },
];

/** How many completions a connection's work can leave untaken. */
export function completionDepth({ receiveSlots, sendSlots, depth }: Geometry): number {
  return receiveSlots + sendSlots + 2 * depth;
}

/** What mlx5 pins for two queue pairs and a completion queue. Soft-RoCE pins nothing for them. */
export function queueEstimate(geometry: Geometry): number {
  const { receiveSlots, sendSlots, depth } = geometry;
  const queuePair = (sends: number, receives: number) => wholePages(sends * 256 + receives * 32);
  const completions = wholePages(completionDepth(geometry) * 128);
  const doorbells = wholePages(1);
  return queuePair(sendSlots, receiveSlots) + queuePair(depth, depth) + completions + doorbells;
}

function blockSizes({ slotSize, receiveSlots, sendSlots, stagingSize }: Geometry): number[] {
  return [...Array<number>(receiveSlots + sendSlots).fill(slotSize), stagingSize, stagingSize];
}

function sum(sizes: readonly number[]): number {
  return sizes.reduce((total, size) => total + size, 0);
}

function costOf(geometry: Geometry): number {
  return wholePages(sum(blockSizes(geometry))) + queueEstimate(geometry);
}

/** The bytes that a connection pins at the least. */
export const minimumCost = () => costOf(LEAST);

/** A connection's own staging block. Whoever stages through it notes there what else it has borrowed. */
export interface StagingBlock extends Block {
  /** Bytes of the cache, the pool and one-use registrations that chunks in flight are holding. */
  borrowed: number;
}

/** The memory that one connection has to itself. With it, the connection makes progress whatever else is refused. */
export class ConnectionBuffers implements Holder {
  geometry: Geometry;
  /** Called when another connection needs what this one holds. See `take`. */
  rebuild: (() => void) | undefined;
  readonly #budget: Budget;
  #blocks: StagingBlock[] = [];
  #regions: { region: Region; memory: Buffer }[] = [];
  #queueCharge = 0;

  /**
   * Takes the largest geometry that fits. If none does, it asks another connection to give memory back and throws
   * ERR_RDMA_PIN_LIMIT, so the caller should try again shortly.
   *
   * `rebuild` is how this connection is asked in its turn, on a tick of its own. It should close the link that uses
   * the buffers, call `shrink`, and build the next link on them.
   */
  static take(registrar: Registrar, rebuild?: () => void): ConnectionBuffers {
    return this.takeAmple(registrar, rebuild) ?? this.takeLeast(registrar, rebuild);
  }

  /** As `take`, but gives nothing if only the least geometry would fit. */
  static takeAmple(registrar: Registrar, rebuild?: () => void): ConnectionBuffers | undefined {
    const { budget } = registrar;
    budget.refresh();
    for (const geometry of budget.squeezed ? [] : AMPLE) {
      if (budget.committed + costOf(geometry) <= budget.limit * geometry.upTo) {
        const buffers = new ConnectionBuffers(geometry, budget, rebuild);
        if (buffers.#fill(registrar) === undefined) return buffers;
      } else if (budget.shared) {
        budget.askOtherThreads();
      }
    }
    return undefined;
  }

  /** As `take`, with the least geometry. */
  static takeLeast(registrar: Registrar, rebuild?: () => void): ConnectionBuffers {
    const { budget } = registrar;
    const buffers = new ConnectionBuffers(LEAST, budget, rebuild);
    const refusal = buffers.#fill(registrar);
    if (refusal === undefined) return buffers;
    throw budget.refuseConnection("a connection's queues and buffers", costOf(LEAST), refusal.cause);
  }

  private constructor(geometry: Geometry, budget: Budget, rebuild: (() => void) | undefined) {
    this.geometry = geometry;
    this.#budget = budget;
    this.rebuild = rebuild;
  }

  /** The bytes that it pins, its queues included. */
  get cost(): number {
    return costOf(this.geometry);
  }

  /** The bytes that `shrink` would give back. */
  get surplus(): number {
    return costOf(this.geometry) - costOf(LEAST);
  }

  /** The bytes of shared memory that this connection's chunks are holding. */
  get borrowed(): number {
    return this.staging('send').borrowed + this.staging('receive').borrowed;
  }

  /** Slots are used in rotation, so `count` may be a running total. */
  receiveSlot(count: number): Block {
    return this.#block(count % this.geometry.receiveSlots);
  }

  sendSlot(count: number): Block {
    return this.#block(this.geometry.receiveSlots + (count % this.geometry.sendSlots));
  }

  staging(direction: 'send' | 'receive'): StagingBlock {
    return this.#block(this.#blocks.length - (direction === 'send' ? 2 : 1));
  }

  /**
   * Changes to the least geometry, once no link uses the buffers. It keeps a part of what is registered already,
   * so it cannot fail, and nobody else can take that part meanwhile.
   */
  shrink(): this {
    if (this.#regions.length === 0) return this;
    const sizes = blockSizes(LEAST);
    const regions = this.#regions;
    this.#budget.removeHolder(this);
    this.#blocks = [];
    this.#regions = [];
    for (const { region, memory } of regions) {
      if (sizes.length === 0) region.close();
      else this.#divide(region, memory, sizes.splice(0, memory.length / LEAST.slotSize));
    }
    this.#budget.release(this.#queueCharge - queueEstimate(LEAST), 'reserved');
    this.#queueCharge = queueEstimate(LEAST);
    this.geometry = LEAST;
    this.#budget.addHolder(this);
    return this;
  }

  close(): void {
    this.#budget.removeHolder(this);
    this.rebuild = undefined;
    for (const { region } of this.#regions.splice(0)) region.close();
    this.#budget.release(this.#queueCharge, 'reserved');
    this.#queueCharge = 0;
  }

  #block(index: number): StagingBlock {
    const block = this.#blocks[index];
    if (block === undefined) throw new RangeError(`A connection's buffers have no block ${index}.`);
    return block;
  }

  #fill(registrar: Registrar): Refusal | undefined {
    const refusal = this.#chargeQueues() ?? this.#registerAll(registrar);
    if (refusal === undefined) this.#budget.addHolder(this);
    else this.close();
    return refusal;
  }

  #chargeQueues(): Refusal | undefined {
    const estimate = queueEstimate(this.geometry);
    if (!this.#budget.charge(estimate, 'reserved')) return new Refusal();
    this.#queueCharge = estimate;
    return undefined;
  }

  /** The first region is just large enough for the least geometry, so that `shrink` can keep it alone. */
  #registerAll(registrar: Registrar): Refusal | undefined {
    const rest = blockSizes(this.geometry);
    const first: number[] = [];
    while (sum(first) < wholePages(sum(blockSizes(LEAST))) && rest.length > 0)
      first.push(...rest.splice(0, 1));
    return (
      this.#register(registrar, first) ?? (rest.length > 0 ? this.#register(registrar, rest) : undefined)
    );
  }

  /** An adapter may refuse one large region and accept the same memory in halves. */
  #register(registrar: Registrar, sizes: readonly number[]): Refusal | undefined {
    const memory = allocatePages(sum(sizes));
    if (memory instanceof Refusal) return memory;
    const region = registrar.register(memory, true, 'reserved');
    if (region instanceof Refusal) {
      if (region.cause === undefined || sizes.length === 1) return region;
      const half = sizes.length >>> 1;
      return this.#register(registrar, sizes.slice(0, half)) ?? this.#register(registrar, sizes.slice(half));
    }
    this.#divide(region, memory, sizes);
    return undefined;
  }

  #divide(region: Region, memory: Buffer, sizes: readonly number[]): void {
    this.#regions.push({ region, memory });
    let offset = 0;
    for (const size of sizes) {
      this.#blocks.push({ bytes: memory.subarray(offset, offset + size), region, offset, borrowed: 0 });
      offset += size;
    }
  }
}
