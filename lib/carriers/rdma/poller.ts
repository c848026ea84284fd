import { performance } from 'node:perf_hooks';
import type { Settings } from '../../settings.js';
import { addon } from '../../binding/addon.js';

/** The shortest spin is a count, so that it grows with the cost of sleeping on a slow machine. */
const LEAST_POLLS = 768;
/** Reading the clock costs as much as a poll. */
const POLLS_PER_READING = 8;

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
  /** When it was first found empty, and how many polls the thread has made since. */
  idleSince: number;
  idlePolls: number;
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
    // Spin for longer only while that would have caught the next completion.
    if (link.pollMode === 'adaptive' && !link.pipelined) {
      const caught = performance.now() - link.idleSince < MOST_SPIN;
      this.#spin = caught ? Math.min(MOST_SPIN, this.#spin * 2) : Math.max(LEAST_SPIN, this.#spin / 2);
    }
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
    if (now > this.#sliceEnd) {
      setImmediate(this.#startSlice);
      return;
    }
    const until = now + IDLE_SLICE;
    for (let round = 1; this.#active.length > 0; round++) {
      if (this.#pollAll(now)) {
        void RESOLVED.then(this.#queueStep);
        return;
      }
      if (round % POLLS_PER_READING === 0 && (now = performance.now()) > until) {
        // What this thread waits for may need its processor, as soft-RoCE's workers and a local peer do.
        addon().yieldProcessor();
        setImmediate(this.#startSlice);
        return;
      }
    }
    this.#running = false;
  };

  #pollAll(now: number): boolean {
    let worked = false;
    for (const link of this.#active) {
      if (!link.poll() && (this.#keepsPolling(link, now) || this.#retire(link))) continue;
      link.idlePolls = 0;
      worked = true;
    }
    return worked;
  }

  #keepsPolling(link: Pollable, now: number): boolean {
    if (link.pollMode !== 'adaptive') return link.pollMode === 'busy';
    if (link.idlePolls === 0) link.idleSince = now;
    link.idlePolls += this.#active.length;
    return !link.pipelined && (link.idlePolls < LEAST_POLLS || now - link.idleSince < this.#spin);
  }

  /** Fails if a completion came first. Arming before this last poll lets none go unnoticed. */
  #retire(link: Pollable): boolean {
    link.arm();
    if (link.poll()) return false;
    this.remove(link);
    return true;
  }
}

const RESOLVED = Promise.resolve();

export const poller = new Poller();
