import { onAbort } from '../common/abort.js';
import { report } from '../common/diagnostics.js';
import { List, type Linked } from '../common/list.js';
import { RdmaError } from '../errors.js';
import type { Connection } from '../types.js';
import { MESSAGE_OVERHEAD } from '../wire/frames.js';

const MOST_UNACCEPTED = 4096;
/** What the messages of departed dialers may take in all, as a multiple of one connection's `maxUnreceived`. */
const DEPARTED_WINDOWS = 4;
const LEAST_DEPARTED_BYTES = 64 * 2 ** 20;

interface Accept extends Linked<Accept> {
  resolve(connection: Connection): void;
  reject(reason: unknown): void;
}

interface Unaccepted extends Linked<Unaccepted> {
  readonly connection: Connection;
  /** What its messages take, once its dialer has gone. */
  left: number;
  /** Its place among the failed connections, if it is one. */
  failure: Failure | undefined;
}

interface Failure extends Linked<Failure> {
  readonly unaccepted: Unaccepted;
}

/**
 * Matches calls to `accept` with connections, both in order. A connection stays queued after its dialer has gone,
 * since its messages can still be received. When those take too much, the connections that failed are dropped. One
 * that closed cleanly never is, because its dialer was told of success: new dialers are refused instead.
 */
export class AcceptQueue {
  readonly #accepts = new List<Accept>();
  readonly #unaccepted = new List<Unaccepted>();
  readonly #failures = new List<Failure>();
  #mostLeft = LEAST_DEPARTED_BYTES;
  #count = 0;
  #left = 0;

  /** Says why a new dialer must be refused, if it must. */
  makeRoom(): string | undefined {
    while (this.#count >= MOST_UNACCEPTED && this.#dropOldestFailure());
    if (this.#count >= MOST_UNACCEPTED) return `${this.#count} connections are waiting for accept()`;
    if (this.#left > this.#mostLeft)
      return `${this.#left} bytes from departed dialers are waiting for accept()`;
    return undefined;
  }

  accept(signal: AbortSignal | undefined): Promise<Connection> {
    const ready = this.#unaccepted.first;
    if (ready !== undefined) return Promise.resolve(this.#remove(ready));
    let stop: (() => void) | undefined;
    return new Promise<Connection>((resolve, reject) => {
      const accept: Accept = { previous: undefined, next: undefined, resolve, reject };
      this.#accepts.add(accept);
      stop =
        signal &&
        onAbort(signal, () => {
          if (this.#accepts.has(accept)) this.#accepts.remove(accept);
          accept.reject(signal.reason);
        });
    }).finally(stop);
  }

  offer(connection: Connection, maxUnreceived: number): void {
    this.#mostLeft = Math.max(this.#mostLeft, DEPARTED_WINDOWS * maxUnreceived);
    const accept = this.#accepts.first;
    if (accept !== undefined) {
      this.#accepts.remove(accept);
      accept.resolve(connection);
      return;
    }
    const unaccepted = { previous: undefined, next: undefined, connection, left: 0, failure: undefined };
    this.#unaccepted.add(unaccepted);
    this.#count++;
    void connection.closed.then((error) => {
      if (this.#unaccepted.has(unaccepted)) this.#departed(unaccepted, error !== undefined);
    });
  }

  /** Rejects the waiting calls, and returns the connections that nobody has accepted. */
  close(reason: RdmaError): Connection[] {
    for (let accept = this.#accepts.first; accept !== undefined; accept = this.#accepts.first) {
      this.#accepts.remove(accept);
      accept.reject(reason);
    }
    const connections = [];
    while (this.#unaccepted.first !== undefined) connections.push(this.#remove(this.#unaccepted.first));
    return connections;
  }

  #departed(unaccepted: Unaccepted, failed: boolean): void {
    const { messages, bytes } = unaccepted.connection.stats().unreceived;
    unaccepted.left = messages * MESSAGE_OVERHEAD + bytes;
    this.#left += unaccepted.left;
    if (failed)
      this.#failures.add((unaccepted.failure = { previous: undefined, next: undefined, unaccepted }));
    while (this.#left > this.#mostLeft && this.#dropOldestFailure());
  }

  #dropOldestFailure(): boolean {
    const oldest = this.#failures.first;
    if (oldest === undefined) return false;
    const connection = this.#remove(oldest.unaccepted);
    connection.destroy();
    const why = 'it was lost before accept(), and its messages were dropped to make room';
    report('refuse', connection.info, new RdmaError('ERR_RDMA_CONNECT', why));
    return true;
  }

  #remove(unaccepted: Unaccepted): Connection {
    this.#unaccepted.remove(unaccepted);
    if (unaccepted.failure !== undefined) this.#failures.remove(unaccepted.failure);
    this.#count--;
    this.#left -= unaccepted.left;
    return unaccepted.connection;
  }
}
