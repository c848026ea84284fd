import { setImmediate, setTimeout as sleep } from 'node:timers/promises';
import { RdmaError } from '../errors.js';
import { bufferChanged } from '../common/watched-bytes.js';
import type { Budget } from './budget.js';
import { SEGMENT_SIZE, segmentsOf, type RegistrationCache, type SegmentRange } from './cache.js';
import type { DeviceMemory } from './device-memory.js';
import { LEAST_INTERVAL } from './other-threads.js';
import { Refusal } from './registrar.js';

/** Other threads evict on their own event loops, and get about a second to do so. */
const MOST_ASKS = 20;

interface Pin extends SegmentRange {
  readonly buffer: ArrayBufferLike;
}

/** What the application has pinned. A pin outlives the caches, which come and go with the devices. */
export class Pins {
  readonly #pins = new Set<Pin>();
  readonly #caches = new Set<RegistrationCache>();
  readonly #budget: Budget;

  constructor(budget: Budget) {
    this.#budget = budget;
  }

  addCache(cache: RegistrationCache): void {
    this.#caches.add(cache);
    for (const pin of this.#pins) cache.hold(pin.buffer, pin);
  }

  removeCache(cache: RegistrationCache): void {
    this.#caches.delete(cache);
  }

  /** `memories` is asked again after every pause, and throws if pinning can no longer go on. */
  async pin(
    views: readonly [Uint8Array, ...Uint8Array[]],
    memories: () => DeviceMemory[],
  ): Promise<Disposable> {
    const [view] = views;
    const size = views.reduce((total, { length }) => total + length, 0);
    const pin = { buffer: view.buffer, ...segmentsOf(view.byteOffset, size) };
    const release = () => {
      if (!this.#pins.delete(pin)) return;
      for (const cache of this.#caches) cache.unhold(pin.buffer, pin);
      this.#budget.clearHeadroom();
    };
    this.#pins.add(pin);
    for (const cache of this.#caches) cache.hold(pin.buffer, pin);
    try {
      for (let segment = pin.first, asks = 0; segment <= pin.last;) {
        if (view.length === 0) throw bufferChanged('bytes', { size });
        const refusal = this.#registerEverywhere(memories(), pin, segment, size);
        if (refusal === undefined) {
          if (++segment <= pin.last) await setImmediate();
        } else if (asks++ < MOST_ASKS && this.#otherThreadsMayHelp(refusal)) {
          await sleep(LEAST_INTERVAL);
        } else {
          throw this.#explain(refusal, size);
        }
      }
    } catch (error) {
      release();
      for (const cache of this.#caches) cache.evict(pin.buffer);
      throw error;
    }
    return { [Symbol.dispose]: release };
  }

  #registerEverywhere(
    memories: DeviceMemory[],
    { buffer, first, last }: Pin,
    segment: number,
    size: number,
  ): Refusal | undefined {
    for (const memory of memories) {
      // There is no point in emptying the cache for what can never fit.
      if ((last - first) * SEGMENT_SIZE > this.#budget.limit) throw this.#explain(new Refusal(), size);
      const refusal = register(memory, buffer, segment);
      if (refusal !== undefined) return refusal;
    }
    return undefined;
  }

  #otherThreadsMayHelp({ unpinnable, cause }: Refusal): boolean {
    return !unpinnable && (this.#budget.shared || cause !== undefined) && this.#budget.askOtherThreads();
  }

  #explain({ unpinnable, cause }: Refusal, size: number): RdmaError {
    if (!unpinnable) return this.#budget.shortage('pin()', size, cause);
    const text =
      'This kind of memory cannot be pinned (EFAULT). Use it without pin(), and it will be copied.';
    return new RdmaError('ERR_RDMA_VERBS', text, { cause });
  }
}

function register({ cache }: DeviceMemory, buffer: ArrayBufferLike, segment: number): Refusal | undefined {
  const entry = cache.find(buffer, segment, false) ?? cache.add(buffer, segment, false, 'reserved');
  if (entry instanceof Refusal) return entry;
  cache.release(entry);
  return undefined;
}
