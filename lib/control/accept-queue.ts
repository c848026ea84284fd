import { onAbort } from '../common/abort.js';
import { report } from '../common/diagnostics.js';
import { List, type Linked } from '../common/list.js';
import { RdmaError } from '../api/errors.js';
import type { Connection } from '../api/types.js';
import { MESSAGE_OVERHEAD } from '../wire/frames.js';

const MAX_UNACCEPTED = 4096;
/** What the messages of departed dialers may take in all, as a multiple of one connection's `maxUnreceived`. */
const DEPARTED_WINDOWS = 4;
const MIN_DEPARTED_BYTES = 64 * 2 ** 20;

interface Accept extends Linked<Accept> {
  resolve(connection: Connection): void;
  reject(reason: unknown): void;
}

/**
 * Matches calls to `accept` with connections, both in order. A connection stays queued after its dialer has gone,
 * since its messages can still be received. When those take too much, the connections that failed are dropped. One
 * that closed cleanly never is, because its dialer was told of success: new dialers are refused instead.
 */
export class AcceptQueue {
  readonly #accepts = new List<Accept>();
  /** Each has what its messages take, once its dialer has gone. */
  readonly #unaccepted = new Map<Connection, number>();
  /** Those of them that have failed, the oldest failure first. */
  readonly #failures = new Set<Connection>();
  #maxLeft = MIN_DEPARTED_BYTES;
  #left = 0;

  /** Says why a new dialer must be refused, if it must. */
  makeRoom(): string | undefined {
    while (this.#unaccepted.size >= MAX_UNACCEPTED && this.#dropOldestFailure());
    if (this.#unaccepted.size >= MAX_UNACCEPTED)
      return `${this.#unaccepted.size} connections are waiting for accept()`;
    if (this.#left > this.#maxLeft)
      return `${this.#left} bytes from departed dialers are waiting for accept()`;
    return undefined;
  }

  accept(signal: AbortSignal | undefined): Promise<Connection> {
    const [ready] = this.#unaccepted.keys();
    if (ready !== undefined) return Promise.resolve(this.#remove(ready));
    let stop: (() => void) | undefined;
    return new Promise<Connection>((resolve, reject) => {
      const accept: Accept = { previous: undefined, next: undefined, resolve, reject };
      this.#accepts.add(accept);
      stop = onAbort(signal, (reason) => {
        if (this.#accepts.has(accept)) this.#accepts.remove(accept);
        reject(reason);
      });
    }).finally(stop);
  }

  offer(connection: Connection, maxUnreceived: number): void {
    this.#maxLeft = Math.max(this.#maxLeft, DEPARTED_WINDOWS * maxUnreceived);
    const accept = this.#accepts.first;
    if (accept !== undefined) {
      this.#accepts.remove(accept);
      accept.resolve(connection);
      return;
    }
    this.#unaccepted.set(connection, 0);
    void connection.closed.then((error) => {
      if (this.#unaccepted.has(connection)) this.#departed(connection, error !== undefined);
    });
  }

  /** Rejects the waiting calls, and returns the connections that nobody has accepted. */
  close(reason: RdmaError): Connection[] {
    for (let accept = this.#accepts.first; accept !== undefined; accept = this.#accepts.first) {
      this.#accepts.remove(accept);
      accept.reject(reason);
    }
    return Array.from(this.#unaccepted.keys(), (connection) => this.#remove(connection));
  }

  #departed(connection: Connection, failed: boolean): void {
    const { messages, bytes } = connection.stats().unreceived;
    const left = messages * MESSAGE_OVERHEAD + bytes;
    this.#unaccepted.set(connection, left);
    this.#left += left;
    if (failed) this.#failures.add(connection);
    while (this.#left > this.#maxLeft && this.#dropOldestFailure());
  }

  #dropOldestFailure(): boolean {
    const [oldest] = this.#failures;
    if (oldest === undefined) return false;
    this.#remove(oldest).destroy();
    const why = 'it was lost before accept(), and its messages were dropped to make room';
    report('refuse', oldest.info, new RdmaError('ERR_RDMA_CONNECT', why));
    return true;
  }

  #remove(connection: Connection): Connection {
    this.#left -= this.#unaccepted.get(connection) ?? 0;
    this.#unaccepted.delete(connection);
    this.#failures.delete(connection);
    return connection;
  }
}
