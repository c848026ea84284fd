import { Deferred } from '../common/deferred.js';

/** Lets one task sleep until another has changed something, or `signal` aborts. */
class Condition {
  readonly #signal: AbortSignal;
  #sleeper: Deferred<void> | undefined;

  constructor(signal: AbortSignal) {
    this.#signal = signal;
    signal.addEventListener('abort', () => this.notify());
  }

  async until(holds: () => boolean): Promise<void> {
    for (this.#signal.throwIfAborted(); !holds(); this.#signal.throwIfAborted()) {
      await (this.#sleeper ??= new Deferred()).promise;
    }
  }

  notify(): void {
    this.#sleeper?.resolve();
    this.#sleeper = undefined;
  }
}

/** Bounds how many of something are held. A wait rejects once `signal` aborts. For one taker at a time. */
export class Semaphore {
  readonly #changed: Condition;
  #free: number;

  constructor(limit: number, signal: AbortSignal) {
    this.#free = limit;
    this.#changed = new Condition(signal);
  }

  async take(count = 1): Promise<void> {
    if (this.#free < count) await this.#changed.until(() => this.#free >= count);
    this.#free -= count;
  }

  give(count = 1): void {
    this.#free += count;
    this.#changed.notify();
  }
}

/** Hands items from one task to another. A wait rejects once `signal` aborts. */
export class Handoff<Item> {
  readonly #changed: Condition;
  readonly #items: Item[] = [];
  #isEnded = false;

  constructor(signal: AbortSignal) {
    this.#changed = new Condition(signal);
  }

  push(item: Item): void {
    this.#items.push(item);
    this.#changed.notify();
  }

  end(): void {
    this.#isEnded = true;
    this.#changed.notify();
  }

  /** Up to `most` items, as soon as there is one. None means that the queue has ended. */
  async take(most: number): Promise<Item[]> {
    await this.#changed.until(() => this.#items.length > 0 || this.#isEnded);
    return this.#items.splice(0, most);
  }
}

/** Runs a bounded number of tasks at once. */
export class Tasks {
  readonly #limit: number;
  readonly #onFailure: (error: unknown) => void;
  // No abort ends these waits: a task may still be using a descriptor that the waiter would close.
  readonly #changed = new Condition(new AbortController().signal);
  #running = 0;

  constructor(limit: number, onFailure: (error: unknown) => void) {
    this.#limit = limit;
    this.#onFailure = onFailure;
  }

  /** Adds `task`, which is under way. The result resolves when it has ended, and never rejects. */
  async add(task: Promise<void>): Promise<void> {
    this.#running++;
    try {
      await task;
    } catch (error) {
      this.#onFailure(error);
    }
    this.#running--;
    this.#changed.notify();
  }

  get isFull(): boolean {
    return this.#running >= this.#limit;
  }

  /** Waits until there is room for another. */
  async vacancy(): Promise<void> {
    if (this.isFull) await this.#changed.until(() => !this.isFull);
  }

  settle(): Promise<void> {
    return this.#changed.until(() => this.#running === 0);
  }
}
