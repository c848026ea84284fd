import { once } from 'node:events';
import { createServer, type AddressInfo, type Socket } from 'node:net';
import { checkOptions, checkSignal } from '../common/arguments.js';
import { report } from '../common/diagnostics.js';
import { SessionConnection } from './connection.js';
import { RdmaError, codeOf, messageOf } from './errors.js';
import { iterate } from '../common/iterate.js';
import { AcceptQueue } from '../control/accept-queue.js';
import { Admission } from '../control/admission.js';
import type { PendingConnection } from '../control/connect.js';
import type { Catalog } from '../protocol/reads/owner.js';
import type { Connection, Server } from './types.js';

/** The kernel's queue of new sockets. With Node's 511, the rest of a herd must send its first packet again. */
const BACKLOG = 4096;

function explain(cause: unknown, remedy: string): string {
  const code = codeOf(cause);
  if (code === 'EMFILE') remedy = 'Close some files or connections, or raise the limit with `ulimit -n`.';
  if (code === 'ENFILE') remedy = "Raise the host's limit on open files, fs.file-max.";
  return `${messageOf(cause)}. ${remedy}`;
}

/** Starts the handshake on a new socket. `obstacle` is asked once the dialer has proved the secret. */
type Open = (socket: Socket, obstacle: () => string | undefined) => PendingConnection;

/** Listens on TCP, and hands out the connections whose handshakes succeed. */
export class ListeningServer implements Server {
  readonly #open: Open;
  readonly #catalog: Catalog;
  readonly #onClose: () => void;
  readonly #listener = createServer((socket) => this.#greet(socket));
  readonly #admission = new Admission();
  readonly #queue = new AcceptQueue();
  #address: AddressInfo = { address: '', family: '', port: 0 };
  #end: { error: RdmaError; closed: Promise<unknown> } | undefined;

  /** `open` starts the handshake on a new socket. A connection can read what is in `catalog` once it is accepted. */
  constructor(open: Open, catalog: Catalog, onClose: () => void) {
    this.#catalog = catalog;
    this.#open = open;
    this.#onClose = onClose;
  }

  async listen(host: string | undefined, port: number): Promise<void> {
    try {
      await once(this.#listener.listen({ host, port, backlog: BACKLOG }), 'listening');
    } catch (cause) {
      const why = explain(cause, 'Choose a free port, and an address of this host.');
      throw new RdmaError('ERR_RDMA_CONNECT', `Could not listen on port ${port}: ${why}`, { cause });
    }
    this.#address = this.#listener.address() as AddressInfo;
    // A failed accept, as when descriptors run out, costs one dialer its try and leaves the server listening.
    this.#listener.on('error', (cause) => {
      const error = new RdmaError('ERR_RDMA_CONNECT', explain(cause, 'The dialer may try again.'), { cause });
      report('refuse', { remoteAddress: undefined, remotePort: undefined }, error);
    });
  }

  address(): AddressInfo {
    return { ...this.#address };
  }

  async accept(options?: unknown): Promise<Connection> {
    const signal = checkSignal(checkOptions(options, ['signal']).signal);
    if (this.#end !== undefined) throw this.#end.error;
    return SessionConnection.share(await this.#queue.accept(signal), this.#catalog);
  }

  close(): Promise<void> {
    return this.stop((connection) => connection[Symbol.asyncDispose]());
  }

  /** Stops listening. `dismiss` ends a connection that nobody has accepted. */
  async stop(dismiss: (connection: Connection) => PromiseLike<void>): Promise<void> {
    if (this.#end === undefined) {
      const error = new RdmaError('ERR_RDMA_CLOSED', 'The server is closed. Call listen() for a new one.');
      // Its callback would wait for the accepted connections, which live on.
      this.#listener.close();
      this.#onClose();
      const leftovers = [...this.#admission.cancel(error), ...this.#queue.close(error).map(dismiss)];
      this.#end = { error, closed: Promise.allSettled(leftovers) };
    }
    await this.#end.closed;
  }

  [Symbol.asyncDispose](): Promise<void> {
    return this.close();
  }

  [Symbol.asyncIterator](): AsyncIterableIterator<Connection> {
    return iterate(
      () => this.accept(),
      (error) => error === this.#end?.error,
    );
  }

  #greet(socket: Socket): void {
    if (!this.#admission.makeRoom()) {
      report('refuse', socket, new RdmaError('ERR_RDMA_CONNECT', 'too many handshakes are under way'));
      socket.destroy();
      return;
    }
    const pending = this.#open(socket, () => this.#queue.makeRoom());
    this.#admission.add(socket, pending, (peer) => {
      const connection = new SessionConnection(peer);
      if (this.#end === undefined) this.#queue.offer(connection, peer.settings.maxUnreceived);
      else connection.destroy();
    });
  }
}
