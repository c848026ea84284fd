import { setTimeout } from 'node:timers/promises';
import { Deferred } from '../common/deferred.js';
import { RdmaError, messageOf } from '../errors.js';
import type { Adapters } from '../carriers/rdma/adapters.js';
import type { Supervisor } from './supervisor.js';

/** Chunks that have not landed by then are simply moved again after `resume`. */
const LANDING_TIME = 500;
const LANDING_POLL = 5;

/** Takes all of a context's connections through `suspend` and `resume`, one call at a time. */
export class Suspension {
  readonly #supervisors: ReadonlySet<Supervisor>;
  readonly #adapters: Adapters;
  #state: { timeout: number; over: Deferred<void> } | undefined;
  #latest: Promise<unknown> = Promise.resolve();

  constructor(supervisors: ReadonlySet<Supervisor>, adapters: Adapters) {
    this.#supervisors = supervisors;
    this.#adapters = adapters;
  }

  /** While suspended, a promise of the end of that. */
  get over(): Promise<void> | undefined {
    return this.#state?.over.promise;
  }

  start(supervisor: Supervisor): void {
    if (this.#state === undefined) supervisor.resume();
    else supervisor.suspend(this.#state.timeout);
  }

  suspend(timeout: number, signal: AbortSignal | undefined): Promise<void> {
    return this.#inTurn(async () => {
      await this.#letChunksLand(signal);
      this.#state = { timeout, over: this.#state?.over ?? new Deferred() };
      for (const supervisor of this.#supervisors) supervisor.suspend(timeout);
      this.#adapters.close();
    });
  }

  resume(): Promise<void> {
    return this.#inTurn(() => {
      if (this.#state === undefined) return;
      this.#adapters.budget.refresh();
      try {
        for (const supervisor of this.#supervisors) supervisor.prepareResume();
      } catch (cause) {
        for (const supervisor of this.#supervisors) supervisor.releaseReserve();
        this.#adapters.close();
        if (cause instanceof RdmaError) throw cause;
        const text = `A device could not be opened again: ${messageOf(cause)}. Restore it, and call resume() again.`;
        throw new RdmaError('ERR_RDMA_NO_DEVICE', text, { cause });
      }
      this.end();
      for (const supervisor of this.#supervisors) supervisor.resume();
    });
  }

  /** Lets whatever waits for `resume` go on. */
  end(): void {
    this.#state?.over.resolve();
    this.#state = undefined;
  }

  #inTurn(step: () => Promise<void> | void): Promise<void> {
    const result = this.#latest.then(step);
    this.#latest = result.catch(() => undefined);
    return result;
  }

  async #letChunksLand(signal: AbortSignal | undefined): Promise<void> {
    const sessions = Array.from(this.#supervisors, ({ session }) => session);
    const deadline = performance.now() + LANDING_TIME;
    for (const session of sessions) session.paused = true;
    while (!signal?.aborted && performance.now() < deadline && sessions.some(({ quiet }) => !quiet)) {
      await setTimeout(LANDING_POLL);
    }
    for (const session of sessions) session.paused = false;
    if (!signal?.aborted) return;
    for (const session of sessions) session.advance();
    signal.throwIfAborted();
  }
}
