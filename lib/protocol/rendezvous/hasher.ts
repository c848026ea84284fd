import type { ChecksumThreads, Platform } from '../../common/platform.js';
import { stillHas } from '../../common/watched-bytes.js';
import type { Chunk, Chunks } from './chunks.js';

/**
 * What each thread hashes in a step. Hashing clears the processor's nearest caches, so the code between steps is
 * slow, and the wait for the slowest thread should be a small part of a step too.
 */
const STEP_FOR_EACH_THREAD = 2 * 2 ** 20;
/** A step may always take this part of the chunks under way. The rest keep the link and the other end busy. */
export const SHARE = 1 / 4;
/** Below this, waking a thread costs more than it saves. */
const MIN_SHARED = 2 ** 20;

/** Computes the checksums of a context's chunks, a step at a time. No JavaScript runs during a step, so no buffer can go. */
export class ChunkHasher {
  /** How many bytes one step should take, unless many chunks are waiting. */
  readonly step: number;
  readonly #platform: () => Platform;
  readonly #count: number;
  #threads: ChecksumThreads | undefined;

  /** `threads` counts those beside the caller's. */
  constructor(platform: () => Platform, threads: number) {
    this.#platform = platform;
    this.#count = threads;
    this.step = STEP_FOR_EACH_THREAD * (threads + 1);
  }

  /**
   * Takes a step through the `ready` chunks from index `first`, and returns how many it took. It skips a buffer that
   * has gone, so the caller checks each afterwards.
   */
  run(chunks: Chunks<unknown>, first: number, ready: number): number {
    const least = (chunks.length - first) * SHARE;
    let count = 0;
    let size = 0;
    while (count < ready && (count < least || size < this.step)) size += chunks.at(first + count++).moved;

    const shared: Chunk<unknown>[] | undefined =
      this.#count > 0 && count > 1 && size >= MIN_SHARED ? [] : undefined;
    for (let index = 0; index < count; index++) {
      const chunk = chunks.at(first + index);
      const { bytes, start, moved, number, offset } = chunk;
      if (bytes === undefined || !stillHas(bytes, start + moved)) continue;
      if (shared !== undefined) shared.push(chunk);
      else chunk.checksum = this.#platform().checksum(bytes, start, start + moved, number, offset);
    }
    if (shared?.[0] !== undefined) this.#share(shared);
    return count;
  }

  /** Ends the threads. They start again if they are needed. */
  close(): void {
    this.#threads?.close();
    this.#threads = undefined;
  }

  #share(chunks: readonly Chunk<unknown>[]): void {
    const cells = new Float64Array(chunks.length * 4);
    for (const [at, { start, moved, number, offset }] of chunks.entries())
      cells.set([start, start + moved, number, offset], at * 4);
    this.#threads ??= new (this.#platform().ChecksumThreads)(this.#count);
    const checksums = this.#threads.checksums(
      chunks.map(({ bytes }) => bytes as Uint8Array),
      cells,
    );
    for (const [at, chunk] of chunks.entries()) chunk.checksum = checksums[at] as bigint;
  }
}
