import { performance } from 'node:perf_hooks';
import { addon } from '../../../binding/addon.js';
import { nextTick } from '../../../common/clock.js';
import type { Settings } from '../../../api/options.js';

/** Polls in one step: a few microseconds, so that a step usually spans a round trip and other callbacks wait little. */
const POLLS_PER_STEP = 128;
/** The shortest spin is also a count, so that it grows with the cost of sleeping on a slow machine. */
const MIN_POLLS = 16 * POLLS_PER_STEP;

// All in milliseconds.
const MIN_SPIN = 0.1;
const MAX_SPIN = 1;
/** The event loop gets its turn after this much work, or this much fruitless polling. */
const WORK_SLICE = 2;
const IDLE_SLICE = 0.2;

const RESOLVED = Promise.resolve();

/** Something with a completion queue. */
export interface Pollable {
  readonly pollMode: Settings['poll'];
  /** Whether several chunks are in flight. */
  readonly pipelined: boolean;
  /** When it was first found empty, and how many polls the thread has made since. */
  idleSince: number;
  idlePolls: number;
  /** Handles one batch of completions, and returns whether there were any. It may look up to `tries` times for one. */
  poll(tries?: number): boolean;
  /** Asks to be woken by the next completion. */
  arm(): void;
}

/** Polls the links of this thread that were recently active, and leaves the others to their interrupts. */
class Poller {
  readonly #active = new Set<Pollable>();
  #running = false;
  #spin = MIN_SPIN;
  /** Whether the last wait for a chunk outlasted any spin. The adapter then has enough to do during a wake-up. */
  #chunksAreSlow = false;
  #sliceEnd = 0;
  #lastWork = 0;
  #worked = false;

  /** For a link that has been woken, or is new. */
  wake(link: Pollable): void {
    if (this.#active.has(link)) return;
    if (link.pollMode === 'adaptive' && link.idlePolls > 0) {
      // Spin for longer only while that would have caught the next completion.
      const caught = performance.now() - link.idleSince < MAX_SPIN;
      if (link.pipelined) this.#chunksAreSlow = !caught;
      this.#spin = caught ? Math.min(MAX_SPIN, this.#spin * 2) : Math.max(MIN_SPIN, this.#spin / 2);
    }
    this.#active.add(link);
    if (this.#running) return;
    this.#running = true;
    nextTick(this.#startSlice);
  }

  remove(link: Pollable): void {
    this.#active.delete(link);
  }

  readonly #startSlice = (): void => {
    this.#lastWork = performance.now();
    this.#sliceEnd = this.#lastWork + WORK_SLICE;
    this.#queueStep();
  };

  // A step is a microtask, so that the promises that it settles are acted on straight after it. The next is queued
  // from a tick, which runs once all microtasks have. So the application reacts to one batch before the next is
  // polled, without the cost of a turn of the event loop.
  readonly #queueStep = (): void => {
    if (this.#active.size === 0) this.#running = false;
    else void RESOLVED.then(this.#step);
  };

  readonly #step = (): void => {
    const now = performance.now();
    if (this.#worked) this.#lastWork = now;
    this.#worked = false;
    const idle = now - this.#lastWork > IDLE_SLICE;
    if (idle || now > this.#sliceEnd) {
      // What this thread waits for may need its processor, as a peer on the same host does.
      if (idle) addon().yieldProcessor();
      setImmediate(this.#startSlice);
      return;
    }
    nextTick(this.#queueStep);
    const alone = this.#active.size === 1;
    for (const link of this.#active) {
      const spins =
        link.pollMode === 'busy' ||
        (link.pollMode === 'adaptive' && !(this.#chunksAreSlow && link.pipelined));
      const tries = alone && spins ? POLLS_PER_STEP : 1;
      if (link.poll(tries) || !(this.#keepsPolling(link, spins, now) || this.#retire(link))) {
        link.idlePolls = 0;
        this.#worked = true;
      }
    }
  };

  #keepsPolling(link: Pollable, spins: boolean, now: number): boolean {
    if (link.idlePolls === 0) link.idleSince = now;
    link.idlePolls = Math.min(MIN_POLLS, link.idlePolls + POLLS_PER_STEP);
    return (
      spins && (link.pollMode === 'busy' || link.idlePolls < MIN_POLLS || now - link.idleSince < this.#spin)
    );
  }

  /** Fails if a completion came first. Arming before this last poll lets none go unnoticed. */
  #retire(link: Pollable): boolean {
    link.arm();
    if (link.poll()) return false;
    this.remove(link);
    return true;
  }
}

/** The one poller of this thread. */
export const poller = new Poller();
