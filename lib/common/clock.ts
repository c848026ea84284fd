import { performance } from 'node:perf_hooks';
import { setImmediate as realImmediate } from 'node:timers';

// The global `process` is behind a slow getter, and importing node:process would open the standard streams.
export const nextTick = process.nextTick.bind(process);

/** Time, as recovery and aborts see it. The simulation supplies its own. */
export interface Clock {
  /** Milliseconds since some moment in the past. */
  now(): number;
  /** Calls back once, `delay` milliseconds from now. The result cancels that. */
  after(delay: number, callback: () => void): () => void;
  /** Calls back once the event loop has looked for input. */
  nextTurn(callback: () => void): void;
}

export const systemClock: Clock = {
  now: () => performance.now(),
  after(delay, callback) {
    let immediate: NodeJS.Immediate | undefined;
    // After a pause of this process, timers run before what arrived meanwhile is read.
    const timer = setTimeout(() => (immediate = setImmediate(callback)), delay);
    return () => {
      clearTimeout(timer);
      clearImmediate(immediate);
    };
  },
  nextTurn: (callback) => void realImmediate(callback),
};

const RESOLVED = Promise.resolve();

/** Calls back once the application has reacted to what has settled, without the cost of a turn of the event loop. */
export function afterMicrotasks(callback: () => void): void {
  // A tick that is queued from a microtask runs once all microtasks have.
  void RESOLVED.then(() => nextTick(callback));
}

/** What is to be done before the poller's next step. It is `open` while one is sure to follow the microtasks. */
export const betweenSteps = { open: false, due: [] as (() => void)[] };

export function finishBetweenSteps(): void {
  betweenSteps.open = false;
  for (const { due } = betweenSteps; due.length > 0;) due.pop()?.();
}

/** As `otherwise`, which costs a tick where this is free. The callback must not settle anything urgent. */
export function beforeNextStep(callback: () => void, otherwise: (callback: () => void) => void): void {
  if (betweenSteps.open) betweenSteps.due.push(callback);
  else otherwise(callback);
}
