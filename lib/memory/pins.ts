import { setImmediate, setTimeout as sleep } from 'node:timers/promises';
import { RdmaError } from '../api/errors.js';
import { bufferChanged } from '../common/watched-bytes.js';
import type { Budget } from './budget.js';
import { SEGMENT_SIZE, bytesOf, segmentsOf, type RegistrationCache, type SegmentRange } from './cache.js';
import type { DeviceMemory } from './device-memory.js';
import { MIN_INTERVAL } from './other-threads.js';
import { Refusal } from './registrar.js';

/** Other threads evict on their own event loops, and get about a second to do so. */
const MAX_ASKS = 20;
/** A region is deregistered on the event loop, and only as a whole. So it has at most this many segments... */
const LONGEST_RUN = 64;
/** ...and takes at most this part of the budget. */
const LARGEST_PART = 1 / 64;

interface Pin extends SegmentRange {
  readonly buffer: ArrayBufferLike;
  /** The bytes that the application asked for. */
  readonly size: number;
}

/** What the application has pinned. A pin outlives the caches, which come and go with the devices. */
export class Pins {
  readonly #pins = new Set<Pin>();
  readonly #caches = new Set<RegistrationCache>();
  readonly #budget: Budget;
  #background: Promise<unknown> = Promise.resolve();

  constructor(budget: Budget) {
    this.#budget = budget;
  }

  /** Resolves once the registrations that are now running off the event loop have ended. They keep their device open. */
  get settled(): Promise<unknown> {
    return this.#background;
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
    const pin = { buffer: view.buffer, size, ...segmentsOf(view.byteOffset, size) };
    const release = () => {
      if (!this.#pins.delete(pin)) return;
      for (const cache of this.#caches) cache.unhold(pin.buffer, pin);
      this.#budget.clearHeadroom();
    };
    this.#pins.add(pin);
    for (const cache of this.#caches) cache.hold(pin.buffer, pin);
    try {
      await this.#registerAll(pin, memories);
    } catch (error) {
      release();
      for (const cache of this.#caches) cache.evict(pin.buffer);
      throw error;
    }
    return { [Symbol.dispose]: release };
  }

  async #registerAll(pin: Pin, memories: () => DeviceMemory[]): Promise<void> {
    const { buffer, first, last, size } = pin;
    const { limit } = this.#budget;
    let longest = Math.min(LONGEST_RUN, Math.floor((limit * LARGEST_PART) / SEGMENT_SIZE));
    for (let segment = first, asks = 0; segment <= last;) {
      if (buffer.byteLength === 0) throw bufferChanged('bytes', { size });
      const memory = memories().find(({ cache }) => !cache.has(buffer, segment));
      if (memory === undefined) {
        segment++;
        continue;
      }
      // There is no point in emptying the cache for what can never fit.
      if ((last - first) * SEGMENT_SIZE > limit) throw this.#explain(new Refusal(), size);
      const run = { first: segment, last: Math.min(last, segment + longest - 1) };
      if (run.last > run.first) {
        // An adapter may refuse a large region and accept the same memory in smaller ones.
        if (!(await this.#inTurn(() => registerRun(memory, buffer, run)))) longest >>>= 1;
        continue;
      }
      const refusal = registerSegment(memory, buffer, segment);
      if (refusal === undefined) {
        if (segment < last) await setImmediate();
      } else if (asks++ < MAX_ASKS && this.#otherThreadsMayHelp(refusal)) {
        await sleep(MIN_INTERVAL);
      } else {
        throw this.#explain(refusal, size);
      }
    }
  }

  /** One at a time, so that pins of the same bytes share regions, and the thread pool stays free for files. */
  #inTurn(register: () => Promise<boolean>): Promise<boolean> {
    const result = this.#background.then(register);
    this.#background = result.catch(() => undefined);
    return result;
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

function registerSegment(
  { cache }: DeviceMemory,
  buffer: ArrayBufferLike,
  segment: number,
): Refusal | undefined {
  const entry = cache.add(buffer, segment, false, 'reserved');
  if (entry instanceof Refusal) return entry;
  cache.release(entry);
  return undefined;
}

/** Registers the start of `most`, up to any segment that is registered already. Returns false if that was refused. */
async function registerRun(
  memory: DeviceMemory,
  buffer: ArrayBufferLike,
  most: SegmentRange,
): Promise<boolean> {
  const { cache, registrar } = memory;
  const usable = () => !memory.closed && buffer.byteLength > 0;
  const run = { first: most.first, last: most.first - 1 };
  while (run.last < most.last && !cache.has(buffer, run.last + 1)) run.last++;
  if (run.last < run.first || !usable()) return true;
  const region = await registrar.registerInBackground(bytesOf(buffer, run));
  if (region instanceof Refusal) return false;
  if (usable()) cache.release(cache.adopt(buffer, run, region));
  else region.close();
  return true;
}
