import { once } from 'node:events';
import { createServer, type AddressInfo, type Socket } from 'node:net';
import { onAbort } from './common/abort.js';
import { checkOptions, checkSignal } from './common/arguments.js';
import { Deferred } from './common/deferred.js';
import { RdmaError, messageOf } from './errors.js';
import { iterate } from './common/iterate.js';
import type { PendingConnection } from './control/connect.js';
import type { Peer } from './control/peer.js';
import type { Connection, Server } from './types.js';

const AUTHENTICATION_TIMEOUT = 10_000;
const HANDSHAKE_TIMEOUT = 30_000;
const MAX_PENDING_HANDSHAKES = 512;
const MAX_UNACCEPTED = 4096;

export interface ServerOwner {
  open(socket: Socket): PendingConnection;
  connectionOf(peer: Peer): Connection;
  closed(): void;
}

/** Listens on TCP, and hands out the connections whose handshakes succeed. */
export class ListeningServer implements Server {
  readonly #owner: ServerOwner;
  readonly #listener = createServer((socket) => {
    this.#greet(socket);
  });
  readonly #pending = new Set<PendingConnection>();
  readonly #unaccepted: Connection[] = [];
  readonly #accepts = new Set<Deferred<Connection>>();
  #address: AddressInfo = { address: '', family: '', port: 0 };
  #end: { error: RdmaError; closed: Promise<unknown> } | undefined;

  constructor(owner: ServerOwner) {
    this.#owner = owner;
  }

  async listen(host: string | undefined, port: number): Promise<void> {
    try {
      await once(this.#listener.listen({ host, port }), 'listening');
    } catch (cause) {
      const text = `Could not listen on port ${port}: ${messageOf(cause)}. Choose a free port, and an address of this host.`;
      throw new RdmaError('ERR_RDMA_CONNECT', text, { cause });
    }
    this.#address = this.#listener.address() as AddressInfo;
    // A failed accept, as when descriptors run out, costs one dialer its try and leaves the server listening.
    this.#listener.on('error', () => undefined);
  }

  address(): AddressInfo {
    return { ...this.#address };
  }

  async accept(options?: unknown): Promise<Connection> {
    const signal = checkSignal(checkOptions(options, ['signal']).signal);
    if (this.#end !== undefined) throw this.#end.error;
    const ready = this.#unaccepted.shift();
    if (ready !== undefined) return ready;
    const accept = new Deferred<Connection>();
    this.#accepts.add(accept);
    const stop =
      signal &&
      onAbort(signal, () => {
        if (this.#accepts.delete(accept)) accept.reject(signal.reason);
      });
    return accept.promise.finally(stop);
  }

  async close(): Promise<void> {
    if (this.#end === undefined) {
      const error = new RdmaError('ERR_RDMA_CLOSED', 'The server is closed. Call listen() for a new one.');
      // Its callback would wait for the accepted connections, which live on.
      this.#listener.close();
      this.#owner.closed();
      for (const accept of this.#accepts) accept.reject(error);
      for (const pending of this.#pending) pending.cancel(error);
      const leftovers = [
        ...Array.from(this.#pending, ({ result }) => result),
        ...this.#unaccepted.splice(0).map((connection) => connection[Symbol.asyncDispose]()),
      ];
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
    if (this.#unaccepted.length >= MAX_UNACCEPTED || !this.#makeRoom()) {
      socket.destroy();
      return;
    }
    const pending = this.#owner.open(socket);
    this.#pending.add(pending);
    const timers = [
      setTimeout(() => {
        if (!pending.authenticated) pending.cancel(undefined);
      }, AUTHENTICATION_TIMEOUT),
      setTimeout(() => {
        pending.cancel(undefined);
      }, HANDSHAKE_TIMEOUT),
    ];
    const forget = () => {
      timers.forEach(clearTimeout);
      this.#pending.delete(pending);
    };
    pending.result.then((peer) => {
      forget();
      this.#offer(this.#owner.connectionOf(peer));
    }, forget);
  }

  /** The oldest stranger gives way, so that idle sockets cannot lock out a dialer who has the secret. */
  #makeRoom(): boolean {
    if (this.#pending.size < MAX_PENDING_HANDSHAKES) return true;
    for (const pending of this.#pending) {
      if (pending.authenticated) continue;
      pending.cancel(undefined);
      return this.#pending.delete(pending);
    }
    return false;
  }

  #offer(connection: Connection): void {
    const [accept] = this.#accepts;
    if (this.#end !== undefined) {
      connection.destroy();
    } else if (accept === undefined) {
      this.#unaccepted.push(connection);
    } else {
      this.#accepts.delete(accept);
      accept.resolve(connection);
    }
  }
}
