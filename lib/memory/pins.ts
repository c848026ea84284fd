import { setImmediate } from 'node:timers/promises';
import { RdmaError } from '../errors.js';
import { bufferChanged } from '../protocol/watched-bytes.js';
import { SEGMENT_SIZE, segmentsOf, type RegistrationCache, type SegmentRange } from './cache.js';
import type { DeviceMemory } from './device-memory.js';
import { Refusal } from './registrar.js';

interface Pin extends SegmentRange {
  readonly buffer: ArrayBufferLike;
}

/** What the application has pinned. A pin outlives the caches, which come and go with the devices. */
export class Pins {
  readonly #pins = new Set<Pin>();
  readonly #caches = new Set<RegistrationCache>();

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
      if (this.#pins.delete(pin)) for (const cache of this.#caches) cache.unhold(pin.buffer, pin);
    };
    this.#pins.add(pin);
    for (const cache of this.#caches) cache.hold(pin.buffer, pin);
    try {
      for (let segment = pin.first; segment <= pin.last; segment++) {
        if (segment > pin.first) await setImmediate();
        if (view.length === 0) throw bufferChanged('bytes', { size });
        for (const memory of memories()) register(memory, pin, segment, size);
      }
    } catch (error) {
      release();
      for (const cache of this.#caches) cache.evict(pin.buffer);
      throw error;
    }
    return { [Symbol.dispose]: release };
  }
}

function register(
  { cache, registrar }: DeviceMemory,
  { buffer, first, last }: Pin,
  segment: number,
  size: number,
): void {
  const { budget } = registrar;
  // There is no point in emptying the cache for what can never fit.
  if ((last - first) * SEGMENT_SIZE > budget.limit) throw budget.shortage('pin()', size, undefined);
  const entry = cache.find(buffer, segment, false) ?? cache.add(buffer, segment, false, 'reserved');
  if (!(entry instanceof Refusal)) {
    cache.release(entry);
  } else if (entry.unpinnable) {
    const text =
      'This kind of memory cannot be pinned (EFAULT). Use it without pin(), and it will be copied.';
    throw new RdmaError('ERR_RDMA_VERBS', text, entry);
  } else {
    throw budget.shortage('pin()', size, entry.cause);
  }
}
