import { performance } from 'node:perf_hooks';
import { addon, type NativeStepper } from '../../../binding/addon.js';
import { betweenSteps, finishBetweenSteps } from '../../../common/clock.js';
import type { Settings } from '../../../api/options.js';

/** Polls in one step, which span a round trip. They run in the addon, so that waiting gives V8 nothing to compile. */
const POLLS_PER_STEP = 8192;

// All in milliseconds.
const MIN_SPIN = 0.1;
const MAX_SPIN = 1;
/** The event loop gets its turn after this much work, or this much fruitless polling. */
const WORK_SLICE = 2;
const IDLE_SLICE = 0.2;

/** A yield that takes longer has let another thread run. */
const QUICK_YIELD = 0.003;
/** One that takes longer than this has met a thread that keeps the processor for as long as it may. */
const SLOW_YIELD = 1;
const MAX_REST = 256;

/** V8 takes it for a double. With 0, the first fraction would have the poller compiled again. */
const ZERO = -0;
const RESOLVED = Promise.resolve();

/** Something with a completion queue. */
export interface Pollable {
  readonly pollMode: Settings['poll'];
  /** Whether several chunks are in flight. */
  readonly pipelined: boolean;
  /** When it was first found empty, and whether it has been ever since. */
  idleSince: number;
  idle: boolean;
  /** Handles one batch of completions, and returns whether there were any. It may look up to `tries` times for one. */
  poll(tries?: number): boolean;
  /** Asks to be woken by the next completion. */
  arm(): void;
}

/** Polls the links of this thread that were recently active, and leaves the others to their interrupts. */
class Poller {
  readonly #active = new Set<Pollable>();
  /** The active link, while there is just one. */
  #only: Pollable | undefined;
  #stepper: NativeStepper | undefined;
  #running = false;
  #spin = MIN_SPIN;
  /** Whether the last wait for a chunk outlasted any spin. The adapter then has enough to do during a wake-up. */
  #chunksAreSlow = false;
  /** When the step began. */
  #now = ZERO;
  #sliceEnd = ZERO;
  #lastWork = ZERO;
  #worked = false;
  /** Whether the last yield let another thread run. If that is the peer, no answer can come during a spin. */
  #shared = false;
  /** Until then it sleeps and does not spin, since the scheduler favours a thread that wakes over one that yields. */
  #restUntil = ZERO;
  #rest = ZERO;

  /** For a link that has been woken, or is new. */
  wake(link: Pollable): void {
    if (this.#active.has(link)) return;
    if (link.pollMode === 'adaptive' && link.idle) {
      // Spin for longer only while that would have caught the next completion.
      const caught = performance.now() - link.idleSince < MAX_SPIN;
      if (link.pipelined) this.#chunksAreSlow = !caught;
      this.#spin = caught ? Math.min(MAX_SPIN, this.#spin * 2) : Math.max(MIN_SPIN, this.#spin / 2);
    }
    this.#active.add(link);
    this.#only = this.#active.size === 1 ? link : undefined;
    if (this.#running) return;
    this.#running = true;
    (this.#stepper ??= new (addon().Stepper)(this.#step)).start();
  }

  remove(link: Pollable): void {
    this.#active.delete(link);
    this.#only = this.#active.size === 1 ? this.#active.values().next().value : undefined;
  }

  /** The application reacts to one batch before the next is polled, without the cost of a turn of the event loop. */
  readonly #step = (): boolean => {
    const inSlice = betweenSteps.open;
    finishBetweenSteps();
    const now = (this.#now = performance.now());
    this.#worked ||= !inSlice;
    if (this.#worked) this.#lastWork = now;
    if (!inSlice) this.#sliceEnd = now + WORK_SLICE;
    // As a microtask, so that the promises that it settles are acted on straight after it.
    if ((betweenSteps.open = this.#goesOn(now))) void RESOLVED.then(this.#pollActive);
    return betweenSteps.open;
  };

  readonly #pollActive = (): void => {
    const worked = this.#worked;
    this.#worked = false;
    if (this.#only === undefined) this.#pollAll(worked, this.#now);
    else this.#pollOnly(this.#only, worked, this.#now);
  };

  #goesOn(now: number): boolean {
    if (this.#active.size > 0) return now - this.#lastWork <= IDLE_SLICE && now <= this.#sliceEnd;
    this.#running = false;
    this.#stepper?.stop();
    return false;
  }

  #pollOnly(link: Pollable, worked: boolean, began: number): void {
    const now = worked ? began : this.#yield(began);
    const spins = this.#spinsFor(link, now);
    this.#poll(link, spins && !(worked && this.#shared) ? POLLS_PER_STEP : 1, spins, now);
  }

  #pollAll(worked: boolean, began: number): void {
    const yields = !worked && (this.#shared || began - this.#lastWork > MIN_SPIN / 2);
    const now = yields ? this.#yield(began) : began;
    for (const link of this.#active) this.#poll(link, 1, this.#spinsFor(link, now), now);
  }

  #spinsFor(link: Pollable, now: number): boolean {
    if (link.pollMode !== 'adaptive') return link.pollMode === 'busy';
    return now > this.#restUntil && !(this.#chunksAreSlow && link.pipelined);
  }

  #poll(link: Pollable, tries: number, spins: boolean, now: number): void {
    if (!link.poll(tries) && (this.#keepsPolling(link, spins, now) || this.#retire(link))) return;
    link.idle = false;
    this.#worked = true;
  }

  /** Lets whatever shares the processor go first, and gives the time afterwards. */
  #yield(before: number): number {
    addon().yieldProcessor();
    const now = performance.now();
    this.#shared = now - before > QUICK_YIELD;
    // A compiler's thread soon finishes, so the rests grow only while yields keep being slow.
    if (now - before > SLOW_YIELD) {
      this.#restUntil = now + this.#rest;
      this.#rest = Math.min(MAX_REST, 2 * this.#rest + SLOW_YIELD);
    } else {
      this.#rest *= 0.75;
    }
    return now;
  }

  #keepsPolling(link: Pollable, spins: boolean, now: number): boolean {
    if (!link.idle) link.idleSince = now;
    link.idle = true;
    return spins && (link.pollMode === 'busy' || now - link.idleSince < this.#spin);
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
