import { performance } from 'node:perf_hooks';
import { addon, type NativeStepper } from '../../../binding/addon.js';
import { betweenSteps } from '../../../common/clock.js';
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
  #stepper: NativeStepper | undefined;
  #running = false;
  #spin = MIN_SPIN;
  /** Whether the last wait for a chunk outlasted any spin. The adapter then has enough to do during a wake-up. */
  #chunksAreSlow = false;
  #sliceEnd = 0;
  #lastWork = 0;
  #worked = false;
  /** Whether the last yield let another thread run. If that is the peer, no answer can come during a spin. */
  #shared = false;
  /** Until then it sleeps and does not spin, since the scheduler favours a thread that wakes over one that yields. */
  #restUntil = 0;
  #rest = 0;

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
    if (this.#running) return;
    this.#running = true;
    (this.#stepper ??= new (addon().Stepper)(this.#step)).start();
  }

  remove(link: Pollable): void {
    this.#active.delete(link);
  }

  /** The application reacts to one batch before the next is polled, without the cost of a turn of the event loop. */
  readonly #step = (): boolean => {
    const { open: inSlice, due } = betweenSteps;
    betweenSteps.open = false;
    while (due.length > 0) due.pop()?.();
    let now = performance.now();
    const worked = this.#worked || !inSlice;
    this.#worked = false;
    if (worked) this.#lastWork = now;
    if (!inSlice) this.#sliceEnd = now + WORK_SLICE;
    if (this.#active.size === 0) {
      this.#running = false;
      this.#stepper?.stop();
      return false;
    }
    if (now - this.#lastWork > IDLE_SLICE || now > this.#sliceEnd) return false;
    betweenSteps.open = true;
    const alone = this.#active.size === 1;
    if (!worked && (alone || this.#shared || now - this.#lastWork > MIN_SPIN / 2)) now = this.#yield(now);
    for (const link of this.#active) {
      const spins =
        link.pollMode === 'busy' ||
        (link.pollMode === 'adaptive' && now > this.#restUntil && !(this.#chunksAreSlow && link.pipelined));
      const tries = alone && spins && !(worked && this.#shared) ? POLLS_PER_STEP : 1;
      if (link.poll(tries) || !(this.#keepsPolling(link, spins, now) || this.#retire(link))) {
        link.idle = false;
        this.#worked = true;
      }
    }
    return true;
  };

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
