/** Up to this size a copy is cheaper than a registration, which costs an adapter about 20 µs however small it is. */
export const MAX_COPIED = 256 * 1024;

/** How many large buffers in a row are cached at first sight, with no sign that the program reuses any. */
const FIRST_SIGHT_CREDIT = 16;

/**
 * Guesses which buffers will be used again. Caching the others would cost a registration, and keep their memory
 * from the allocator until a full collection.
 */
export class ReuseDetector {
  /** How far into each buffer its chunks have reached. A chunk that starts before that is a reuse. */
  readonly #reached = new WeakMap<ArrayBufferLike, number>();
  #credit = FIRST_SIGHT_CREDIT;

  /** Whether to cache the buffer, for a chunk at `start` in it. `size` is that of the application's view. */
  admits(buffer: ArrayBufferLike, start: number, size: number): boolean {
    const large = size > MAX_COPIED;
    const reached = this.#reached.get(buffer);
    if (reached === undefined) return large && this.#credit > 0 && this.#credit-- > 0;
    if (start >= reached) return false;
    if (large) this.#credit = FIRST_SIGHT_CREDIT;
    return true;
  }

  /** Notes a chunk that moved without the cache, and ended at `end` in its buffer. */
  used(buffer: ArrayBufferLike, end: number): void {
    this.#reached.set(buffer, end);
  }
}
