import { afterMicrotasks, type Clock } from '../../common/clock.js';
import { Ring } from '../../common/ring.js';

/** After handlers have had this many milliseconds, input is read, which may say that callers have given up. */
const SLICE = 2;
const RESOLVED = Promise.resolve();

/** Something that has a request ready. */
export interface TurnTaker {
  /** Starts one handler. If that has not returned yet, the result resolves once its reply has been taken. */
  takeTurn(): Promise<void> | undefined;
}

const shared = new WeakMap<Clock, HandlerTurns>();

/**
 * Starts the handlers of all connections, one at a time. An async handler's reply is seen only some microtasks after its
 * `return`. The next handler waits for that, or it could fill a reply buffer that they share.
 */
export class HandlerTurns {
  readonly #clock: Clock;
  readonly #waiting = new Ring<TurnTaker>();
  #running = false;
  #sliceEnd = 0;
  #resume: (() => void) | undefined;
  #watchingMicrotasks = false;

  private constructor(clock: Clock) {
    this.#clock = clock;
  }

  static of(clock: Clock): HandlerTurns {
    if (!shared.has(clock)) shared.set(clock, new HandlerTurns(clock));
    return shared.get(clock) as HandlerTurns;
  }

  /** `afterInput` says that the event loop has just read the request. */
  add(taker: TurnTaker, afterInput: boolean): void {
    this.#waiting.push(taker);
    if (this.#running) return;
    this.#running = true;
    // A handler may do anything, so it runs outside the protocol's own step.
    void RESOLVED.then(afterInput ? this.#beginSlice : this.#goOn);
  }

  readonly #beginSlice = (): void => {
    this.#sliceEnd = this.#clock.now() + SLICE;
    if (this.#takeTurn()) this.#goOn();
  };

  readonly #goOn = (): void => {
    while (this.#waiting.length > 0) {
      if (this.#clock.now() > this.#sliceEnd) return this.#clock.nextTurn(this.#beginSlice);
      if (!this.#takeTurn()) return;
    }
    this.#running = false;
  };

  /** Returns whether the next turn may follow at once. */
  #takeTurn(): boolean {
    const answered = this.#waiting.shift()?.takeTurn();
    if (answered !== undefined) void this.#answeredOrAsleep(answered).then(this.#goOn);
    return answered === undefined;
  }

  #answeredOrAsleep(answered: Promise<void>): Promise<void> {
    if (!this.#watchingMicrotasks) afterMicrotasks(this.#microtasksEnded);
    this.#watchingMicrotasks = true;
    return new Promise((resolve) => void answered.then((this.#resume = resolve)));
  }

  readonly #microtasksEnded = (): void => {
    this.#watchingMicrotasks = false;
    this.#resume?.();
  };
}
