import { randomBytes } from 'node:crypto';
import { type RdmaError, codeOf } from '../api/errors.js';
import { MAX_TIMEOUT } from '../api/options.js';
import type { Connection, Context, Server } from '../api/types.js';
import { Deferred } from '../common/deferred.js';
import { integer, oneOf, shape } from '../common/schema.js';
import { type Member, errorOf, faultOf, receiveJson, sendJson } from './messages.js';

/** Milliseconds that a listener allows a handshake at least. */
const MIN_STALL = 10_000;
const MAX_TRIES = 4;
const MAX_HELLO = 256;
const WELCOME = new Uint8Array();

/** Collectives have connections of their own, so that they cannot meet the application's messages. */
type Use = 'collectives' | 'application';

/** The one connection with a rank, for one use. */
class Line extends Deferred<Connection> {
  connection: Connection | undefined;
  /** Settles when this end's own try has ended. */
  dialled: Promise<void> | undefined;
}

/** A rank's listener, and its connections to other ranks. */
export class Switchboard {
  readonly rank: number;
  readonly size: number;
  readonly name: string;
  members: readonly Member[] = [];
  readonly #context: Context;
  readonly #lines = { collectives: new Map<number, Line>(), application: new Map<number, Line>() };
  readonly #dialling = new AbortController();
  #server: Server | undefined;
  #closingPeers = false;
  #destroyed = false;

  constructor(context: Context, rank: number, size: number, name: string) {
    this.#context = context;
    this.rank = rank;
    this.size = size;
    this.name = name;
  }

  nameOf(rank: number): string {
    return this.members[rank]?.name ?? `rank ${rank}`;
  }

  /** Only this group learns the secret, so no other job can connect, even to a port that was once its own. */
  async listen(host: string | undefined): Promise<Member> {
    const secret = randomBytes(16).toString('hex');
    const server = (this.#server = await this.#context.listen({ host, port: 0, secret }));
    if (this.#destroyed) await server.close();
    void this.#answer(server);
    return { name: this.name, port: server.address().port, secret };
  }

  /** Each of the `neighbours` does the same. The higher rank of a pair dials. */
  async link(neighbours: readonly number[], timeout: number): Promise<Map<number, Connection>> {
    const linkWith = async (rank: number) => {
      const line = this.#line('collectives', rank);
      if (rank < this.rank) this.#dial('collectives', rank, timeout);
      return [rank, await line.promise] as const;
    };
    return new Map(await Promise.all(neighbours.map(linkWith)));
  }

  /** Either end may dial, so neither waits for a call that the other never makes. The other may be busy for hours. */
  peer(rank: number): Promise<Connection> {
    if (!this.#lines.application.has(rank)) this.#dial('application', rank, MAX_TIMEOUT);
    return this.#line('application', rank).promise;
  }

  /** Rejects the calls to `peer` that still wait. */
  stopDialling(reason: RdmaError): void {
    this.#dialling.abort(reason);
  }

  /** Closes the application's connections, and any that come later. */
  async closePeers(): Promise<void> {
    this.#closingPeers = true;
    const open = this.#connections('application').filter((each) => each.stats().state !== 'closed');
    const results = await Promise.allSettled(open.map((each) => each.close()));
    for (const result of results) if (result.status === 'rejected') throw result.reason;
  }

  /** Delivers what the application has sent, without the clean end that would say that nothing more was meant to. */
  async flushPeers(): Promise<void> {
    await Promise.allSettled(this.#connections('application').map((each) => each.flush()));
  }

  async destroy(): Promise<void> {
    this.#destroyed = true;
    this.#dialling.abort();
    const connections = [...this.#connections('collectives'), ...this.#connections('application')];
    await Promise.all([this.#server?.close(), ...connections.map((each) => each[Symbol.asyncDispose]())]);
  }

  #connections(use: Use): Connection[] {
    return [...this.#lines[use].values()].flatMap(({ connection }) => connection ?? []);
  }

  #line(use: Use, rank: number): Line {
    const line = this.#lines[use].get(rank) ?? new Line();
    this.#lines[use].set(rank, line);
    return line;
  }

  #dial(use: Use, rank: number, timeout: number): void {
    const line = this.#line(use, rank);
    const { signal } = this.#dialling;
    let connection: Connection | undefined;
    const call = async () => {
      connection = await this.#connect(this.members[rank] as Member, timeout);
      await sendJson(connection, { use, rank: this.rank });
      await connection.receive({ signal });
      signal.throwIfAborted();
      line.resolve((line.connection = connection));
    };
    line.dialled = call().catch((cause: unknown) => {
      connection?.destroy();
      if (line.connection !== undefined) return;
      this.#lines[use].delete(rank);
      const fault = faultOf(`${this.nameOf(rank)} could not be reached`, cause);
      line.reject(signal.aborted ? signal.reason : errorOf('No connection', fault, cause));
    });
  }

  /** A listener hangs up on a handshake that stalls, as one does when either rank starts to compute. */
  async #connect({ host = '', port, secret }: Member, timeout: number): Promise<Connection> {
    const { signal } = this.#dialling;
    for (let tries = 1; ; tries++) {
      const began = performance.now();
      try {
        return await this.#context.connect({ host, port, secret, timeout, allowReads: true, signal });
      } catch (error) {
        const took = performance.now() - began;
        const stalled = codeOf(error) === 'ERR_RDMA_CONNECT' && took >= MIN_STALL && took < timeout;
        if (!stalled || tries === MAX_TRIES) throw error;
      }
    }
  }

  async #answer(server: Server): Promise<void> {
    for await (const connection of server) this.#greet(connection).catch(() => connection.destroy());
  }

  async #greet(connection: Connection): Promise<void> {
    const hello = shape({ use: oneOf('collectives', 'application'), rank: integer(0, this.size - 1) });
    const { use, rank } = await receiveJson(connection, hello, { into: Buffer.alloc(MAX_HELLO) });
    // When both dial at once, the higher rank's connection is kept. It hangs up on the other once that is settled.
    if (rank < this.rank) await this.#lines[use].get(rank)?.dialled;
    const line = this.#line(use, rank);
    if (line.connection !== undefined || this.#destroyed) return connection.destroy();
    const welcomed = connection.send(WELCOME);
    line.resolve((line.connection = connection));
    await welcomed;
    if (this.#closingPeers) await connection.close();
  }
}
