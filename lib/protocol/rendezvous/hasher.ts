import type { ChecksumThreads, Platform } from '../../common/platform.js';

/** One chunk to be hashed: `bytes[start, end)`, which lies at `offset` in the message with this number. */
export interface HashJob {
  readonly bytes: Uint8Array;
  readonly start: number;
  readonly end: number;
  readonly number: number;
  readonly offset: number;
}

/**
 * What each thread hashes in a step. Hashing clears the processor's nearest caches, so the code between steps is
 * slow, and the wait for the slowest thread should be a small part of a step too.
 */
const STEP_FOR_EACH_THREAD = 2 * 2 ** 20;
/** With one thread, a step of small chunks ends sooner, so that the two ends take turns at short intervals. */
const CHUNKS_ALONE = 8;
/** A step may always take this part of the chunks under way. The rest keep the link and the other end busy. */
const SHARE = 1 / 4;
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

  /** Whether a step with these jobs, which come to `size` bytes, should take another of the `chunks` under way. */
  hasRoom(jobs: readonly HashJob[], size: number, chunks: number): boolean {
    if (jobs.length < chunks * SHARE) return true;
    return size < this.step && (this.#count > 0 || jobs.length < CHUNKS_ALONE);
  }

  /** The checksums of jobs that come to `size` bytes. */
  run(jobs: readonly HashJob[], size: number): ArrayLike<bigint> {
    const platform = this.#platform();
    if (this.#count === 0 || jobs.length < 2 || size < MIN_SHARED) {
      const checksums = [];
      for (const { bytes, start, end, number, offset } of jobs)
        checksums.push(platform.checksum(bytes, start, end, number, offset));
      return checksums;
    }
    const cells = new Float64Array(jobs.length * 4);
    for (const [at, { start, end, number, offset }] of jobs.entries())
      cells.set([start, end, number, offset], at * 4);
    this.#threads ??= new platform.ChecksumThreads(this.#count);
    return this.#threads.checksums(
      jobs.map(({ bytes }) => bytes),
      cells,
    );
  }

  /** Ends the threads. They start again if they are needed. */
  close(): void {
    this.#threads?.close();
    this.#threads = undefined;
  }
}
