import { setImmediate, setTimeout } from 'node:timers/promises';
import { Deferred } from '../common/deferred.js';
import { RdmaError } from '../api/errors.js';
import type { Adapters } from '../transport/rdma/device/adapters.js';
import type { Peer } from './peer.js';

/** Chunks that have not landed by then are simply moved again after `resume`. */
const LANDING_TIME = 500;
const LANDING_POLL = 5;

/** Takes all of a context's connections through `suspend` and `resume`, one call at a time. */
export class Suspension {
  readonly #peers: ReadonlySet<Peer>;
  readonly #adapters: Adapters;
  #state: { timeout: number; resumed: Deferred<void> } | undefined;
  #latest: Promise<unknown> = Promise.resolve();

  constructor(peers: ReadonlySet<Peer>, adapters: Adapters) {
    this.#peers = peers;
    this.#adapters = adapters;
  }

  /** Resolves at the next `resume`. Undefined unless the context is suspended. */
  get resumed(): Promise<void> | undefined {
    return this.#state?.resumed.promise;
  }

  /** Starts a new connection, which waits like the others if the context is suspended. */
  start({ supervisor }: Peer): void {
    supervisor.setSuspended('local', this.#state?.timeout);
  }

  suspend(timeout: number, signal: AbortSignal | undefined): Promise<void> {
    return this.#inTurn(async () => {
      await this.#letChunksLand(signal);
      this.#state = { timeout, resumed: this.#state?.resumed ?? new Deferred() };
      for (const { supervisor } of this.#peers) supervisor.setSuspended('local', timeout);
      this.#adapters.close();
      await this.#adapters.closed();
      // TLS passes on one write in each turn of the event loop, and the peers must hear before this process stops.
      await setImmediate();
    });
  }

  resume(): Promise<void> {
    return this.#inTurn(() => {
      if (this.#state === undefined) return;
      this.#adapters.budget.refresh();
      try {
        for (const { session, transports } of this.#peers) if (!session.over) transports.rdma.reserve?.();
      } catch (cause) {
        this.#adapters.close();
        if (!(cause instanceof RdmaError) || cause.code !== 'ERR_RDMA_NO_DEVICE') throw cause;
        const text = `A device could not be opened again. ${cause.message} Restore it, and call resume() again.`;
        throw new RdmaError('ERR_RDMA_NO_DEVICE', text, { cause: cause.cause });
      }
      this.end();
      for (const peer of this.#peers) this.start(peer);
    });
  }

  /** Lets whatever waits for `resume` go on. */
  end(): void {
    this.#state?.resumed.resolve();
    this.#state = undefined;
  }

  #inTurn(step: () => Promise<void> | void): Promise<void> {
    const result = this.#latest.then(step);
    this.#latest = result.catch(() => undefined);
    return result;
  }

  async #letChunksLand(signal: AbortSignal | undefined): Promise<void> {
    const sessions = Array.from(this.#peers, ({ session }) => session);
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
