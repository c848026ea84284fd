import type { Settings } from '../settings.js';

// All in milliseconds.
const LEAST_SPIN = 0.05;
const MOST_SPIN = 1;
/** The event loop gets its turn after this much work, or this much fruitless polling. */
const WORK_SLICE = 2;
const IDLE_SLICE = 0.2;

export interface Pollable {
  readonly pollMode: Settings['poll'];
  /** Whether enough is in flight to keep the adapter busy during a wake-up, so that spinning would gain nothing. */
  readonly pipelined: boolean;
  lastActive: number;
  /** Handles one batch of completions, and returns whether there were any. */
  poll(): boolean;
  /** Asks to be woken by the next completion. */
  arm(): void;
}

/** Polls the links of this thread that were recently active, and leaves the others to their interrupts. */
class Poller {
  #active: Pollable[] = [];
  #running = false;
  #spin = LEAST_SPIN;
  #sliceEnd = 0;

  /** For a link that has been woken, or is new. */
  wake(link: Pollable): void {
    if (this.#active.includes(link)) return;
    const now = performance.now();
    // Spin for longer only while that would have caught the next completion.
    if (link.pollMode === 'adaptive' && !link.pipelined) {
      const caught = now - link.lastActive < MOST_SPIN;
      this.#spin = caught ? Math.min(MOST_SPIN, this.#spin * 2) : Math.max(LEAST_SPIN, this.#spin / 2);
    }
    link.lastActive = now;
    this.#active.push(link);
    if (this.#running) return;
    this.#running = true;
    process.nextTick(this.#startSlice);
  }

  remove(link: Pollable): void {
    this.#active = this.#active.filter((other) => other !== link);
  }

  readonly #startSlice = (): void => {
    this.#sliceEnd = performance.now() + WORK_SLICE;
    this.#step();
  };

  // A tick that is queued from a microtask runs once all microtasks have, so the application has
  // reacted to one batch before the next is polled, without the cost of a turn of the event loop.
  readonly #queueStep = (): void => {
    process.nextTick(this.#step);
  };

  readonly #step = (): void => {
    let now = performance.now();
    const until = Math.min(this.#sliceEnd, now + IDLE_SLICE);
    for (; this.#active.length > 0; now = performance.now()) {
      if (now > until) {
        setImmediate(this.#startSlice);
        return;
      }
      if (this.#pollAll(now)) {
        void RESOLVED.then(this.#queueStep);
        return;
      }
    }
    this.#running = false;
  };

  #pollAll(now: number): boolean {
    let worked = false;
    for (const link of this.#active) {
      const { pollMode } = link;
      const retiring =
        pollMode === 'event' ||
        (pollMode === 'adaptive' && (link.pipelined || now - link.lastActive > this.#spin));
      // Arming before the last poll leaves no moment in which a completion could go unnoticed.
      if (retiring) link.arm();
      if (link.poll()) {
        link.lastActive = performance.now();
        worked = true;
      } else if (retiring) {
        this.remove(link);
      }
    }
    return worked;
  }
}

const RESOLVED = Promise.resolve();

export const poller = new Poller();
