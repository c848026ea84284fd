import type { Budget } from './budget.js';
import type { Block } from './pool.js';
import { Refusal, allocatePages, wholePages, type Region, type Registrar } from './registrar.js';

export interface Geometry {
  readonly slotSize: number;
  readonly receiveSlots: number;
  readonly sendSlots: number;
  /** The size of each direction's own staging block. */
  readonly stagingSize: number;
  /** Chunks in flight in each direction. */
  readonly depth: number;
  /** This size is used while reserves stay within this part of the budget. */
  readonly upTo: number;
}

const KiB = 1024;
// Connections get less as the budget fills, so that 8 MiB holds over a hundred. A slot holds the largest MTU.
const GEOMETRIES: readonly Geometry[] = [
  { slotSize: 32 * KiB, receiveSlots: 16, sendSlots: 16, stagingSize: 64 * KiB, depth: 16, upTo: 1 / 128 },
  { slotSize: 8 * KiB, receiveSlots: 16, sendSlots: 16, stagingSize: 64 * KiB, depth: 16, upTo: 1 / 8 },
  { slotSize: 4 * KiB, receiveSlots: 8, sendSlots: 4, stagingSize: 16 * KiB, depth: 8, upTo: 1 / 4 },
  { slotSize: 4 * KiB, receiveSlots: 4, sendSlots: 2, stagingSize: 4 * KiB, depth: 2, upTo: Infinity },
];

export function completionDepth({ receiveSlots, sendSlots, depth }: Geometry): number {
  return receiveSlots + sendSlots + 2 * depth;
}

/** What mlx5 pins for two queue pairs and a completion queue. Soft-RoCE pins nothing for them. */
export function queueEstimate(geometry: Geometry): number {
  const { receiveSlots, sendSlots, depth } = geometry;
  const queuePair = (sends: number, receives: number) => wholePages(sends * 256 + receives * 32);
  return (
    queuePair(sendSlots, receiveSlots) + queuePair(depth, depth) + wholePages(completionDepth(geometry) * 128)
  );
}

function blockSizes({ slotSize, receiveSlots, sendSlots, stagingSize }: Geometry): number[] {
  return [...Array<number>(receiveSlots + sendSlots).fill(slotSize), stagingSize, stagingSize];
}

function sum(sizes: readonly number[]): number {
  return sizes.reduce((total, size) => total + size, 0);
}

/** The memory that one connection has to itself. With it, the connection makes progress whatever else is refused. */
export class ConnectionBuffers {
  readonly geometry: Geometry;
  readonly #budget: Budget;
  readonly #blocks: Block[] = [];
  readonly #regions: Region[] = [];
  #queueCharge = 0;

  /** Takes the largest geometry that fits, or throws ERR_RDMA_PIN_LIMIT. */
  static take(registrar: Registrar): ConnectionBuffers {
    const { budget } = registrar;
    budget.refresh();
    let [need, refusal] = [0, new Refusal()];
    for (const geometry of GEOMETRIES) {
      need = wholePages(sum(blockSizes(geometry))) + queueEstimate(geometry);
      if (budget.committed + need > budget.limit * geometry.upTo) {
        if (budget.shared) budget.askOtherThreads();
        continue;
      }
      const reserve = new ConnectionBuffers(geometry, budget);
      const result = reserve.#chargeQueues() ?? reserve.#register(registrar, blockSizes(geometry));
      if (result === undefined) return reserve;
      reserve.close();
      refusal = result;
    }
    throw budget.shortage("a connection's queues and buffers", need, refusal.cause);
  }

  private constructor(geometry: Geometry, budget: Budget) {
    this.geometry = geometry;
    this.#budget = budget;
  }

  /** Slots are used in rotation, so `count` may be a running total. */
  receiveSlot(count: number): Block {
    return this.#block(count % this.geometry.receiveSlots);
  }

  sendSlot(count: number): Block {
    return this.#block(this.geometry.receiveSlots + (count % this.geometry.sendSlots));
  }

  staging(direction: 'send' | 'receive'): Block {
    return this.#block(this.#blocks.length - (direction === 'send' ? 2 : 1));
  }

  close(): void {
    for (const region of this.#regions.splice(0)) region.close();
    this.#budget.release(this.#queueCharge, 'reserved');
    this.#queueCharge = 0;
  }

  #block(index: number): Block {
    const block = this.#blocks[index];
    if (block === undefined) throw new RangeError(`A reserve has no block ${index}.`);
    return block;
  }

  #chargeQueues(): Refusal | undefined {
    const estimate = queueEstimate(this.geometry);
    if (!this.#budget.charge(estimate, 'reserved')) return new Refusal();
    this.#queueCharge = estimate;
    return undefined;
  }

  /** An adapter may refuse one large region and accept the same memory in halves. */
  #register(registrar: Registrar, sizes: readonly number[]): Refusal | undefined {
    const memory = allocatePages(sum(sizes));
    const region = registrar.register(memory, true, 'reserved');
    if (region instanceof Refusal) {
      if (region.cause === undefined || sizes.length === 1) return region;
      const half = sizes.length >>> 1;
      return this.#register(registrar, sizes.slice(0, half)) ?? this.#register(registrar, sizes.slice(half));
    }
    this.#regions.push(region);
    let offset = 0;
    for (const size of sizes) {
      this.#blocks.push({ bytes: memory.subarray(offset, offset + size), region, offset });
      offset += size;
    }
    return undefined;
  }
}
