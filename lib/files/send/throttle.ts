import { setTimeout as sleep } from 'node:timers/promises';

/** Milliseconds of sending that one burst takes, and that can be saved up. */
const BURST = 100;

/** Keeps a sender to a rate. */
export class Throttle {
  /** The most bytes to send at once. */
  readonly burst: number;
  readonly #bytesPerMillisecond: number;
  readonly #signal: AbortSignal;
  #due = performance.now();

  constructor(bytesPerSecond: number, signal: AbortSignal) {
    this.#bytesPerMillisecond = bytesPerSecond / 1000;
    this.burst = Math.ceil(this.#bytesPerMillisecond * BURST);
    this.#signal = signal;
  }

  /** Resolves when it is time to send this many bytes. */
  async admit(bytes: number): Promise<void> {
    const now = performance.now();
    this.#due = Math.max(this.#due, now - BURST) + bytes / this.#bytesPerMillisecond;
    if (this.#due > now) await sleep(this.#due - now, undefined, { signal: this.#signal });
  }
}
