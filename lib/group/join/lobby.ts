import { isIPv4 } from 'node:net';
import { MAX_TIMEOUT } from '../../api/options.js';
import type { Connection, Context, JoinOptions, Server } from '../../api/types.js';
import { abortable } from '../../common/abort.js';
import { Deferred } from '../../common/deferred.js';
import { integer, optional, printableText, shape } from '../../common/schema.js';
import {
  type Fault,
  type Member,
  awaitBriefly,
  faultShape,
  memberShape,
  receiveJson,
  sendJson,
} from '../messages.js';

/** After a fault, ranks that are still starting have this many milliseconds to come and hear of it. */
const LINGER = 3000;
const MAX_NAMED = 16;

const guestShape = shape({
  job: printableText,
  rank: integer(0),
  size: integer(1),
  name: printableText,
  /** The address by which it reached the lobby. */
  reached: printableText,
  timeout: integer(1, MAX_TIMEOUT),
  /** How much of that is left. */
  patience: integer(0, MAX_TIMEOUT),
});
/** What a rank says on arrival. */
export type Guest = ReturnType<typeof guestShape>;

const reportShape = shape({ member: optional(memberShape), fault: optional(faultShape) });

export const isLoopback = (host: string) =>
  host === 'localhost' || host === '::1' || (isIPv4(host) && host.startsWith('127.'));

/** Ends when every rank has reported. */
class Round extends Deferred<void> {
  readonly reported = new Set<number>();
}

/**
 * Rank 0's listener, where every rank checks in, rank 0 too. Each reports twice: that it listens, and that it has its
 * links. When all have, each hears where the others are, and then that the group stands. Or all hear the first fault.
 */
export class Lobby {
  /** Why it has no port, if it has none. */
  obstacle: unknown;
  readonly #context: Context;
  readonly #job: string;
  readonly #size: number;
  readonly #failure = new AbortController();
  readonly #guests = new Map<number, Guest>();
  readonly #members: Member[] = [];
  readonly #rounds = [new Round(), new Round()] as const;
  readonly #allCame = new Deferred<void>();
  readonly #visits = new Set<Promise<void>>();
  readonly #timers: NodeJS.Timeout[] = [];
  #roster: Buffer | undefined;

  /** It takes `context` for its own. */
  constructor(context: Context, job: string, size: number) {
    this.#context = context;
    this.#job = job;
    this.#size = size;
  }

  /** Aborts with the first Fault. A process that comes too late, with a rank that is taken, is one too. */
  get failed(): AbortSignal {
    return this.#failure.signal;
  }

  async open(
    host: string | undefined,
    ports: readonly number[],
    secret: JoinOptions['secret'],
  ): Promise<void> {
    const obstacles = [];
    for (const port of ports) {
      try {
        void this.#serve(await this.#context.listen({ host, port, secret }));
      } catch (error) {
        obstacles.push(error);
      }
    }
    if (obstacles.length === ports.length) [this.obstacle] = obstacles;
  }

  /** Resolves once the guests have their answers. */
  async emptied(): Promise<void> {
    await awaitBriefly(Promise.all(this.#visits));
  }

  async linger(): Promise<void> {
    if (this.failed.aborted) await awaitBriefly(this.#allCame.promise, LINGER);
  }

  closeAfter(delay: number): void {
    this.#timers.push(setTimeout(() => void this.close(), delay).unref());
  }

  async close(): Promise<void> {
    await this.emptied();
    await this.#context[Symbol.asyncDispose]();
    this.#timers.forEach(clearTimeout);
  }

  async #serve(server: Server): Promise<void> {
    for await (const connection of server) {
      const visit: Promise<void> = this.#attend(connection)
        .catch(() => connection.destroy())
        .finally(() => this.#visits.delete(visit));
      this.#visits.add(visit);
    }
  }

  async #attend(connection: Connection): Promise<void> {
    const guest = await receiveJson(connection, guestShape);
    const foreign = guest.job !== this.#job;
    await sendJson(connection, { foreign });
    if (!foreign) await this.#accompany(guest, connection);
    // The guest hangs up when it has read its last answer.
    await connection.closed;
  }

  async #accompany(guest: Guest, connection: Connection): Promise<void> {
    const signal = this.failed;
    const [listening, linked] = this.#rounds;
    const left = () => {
      if (linked.reported.size < this.#size)
        this.#fail({
          code: 'ERR_RDMA_PEER_LOST',
          clause: `${guest.name} left before the others were ready.`,
        });
    };
    try {
      this.#admit(guest);
      void connection.closed.then(left);
      for (const round of this.#rounds) {
        const { member, fault } = await receiveJson(connection, reportShape, { signal });
        if (fault !== undefined) this.#fail(fault);
        signal.throwIfAborted();
        if (member !== undefined) this.#locate(guest, member, connection.info.remoteAddress);
        if (round.reported.add(guest.rank).size === this.#size) round.resolve();
        await abortable(round.promise, signal);
        if (round === linked) await sendJson(connection, {});
        else
          await connection.send((this.#roster ??= Buffer.from(JSON.stringify({ members: this.#members }))));
        if (round === listening) this.#expect(linked, guest.timeout, guest, 'did not finish connecting');
      }
    } catch {
      left();
      await sendJson(connection, { fault: signal.reason as Fault });
    }
  }

  #admit(guest: Guest): void {
    const twin = this.#guests.get(guest.rank);
    const mismatch = (clause: string) => this.#fail({ code: 'ERR_RDMA_MISMATCH', clause });
    if (guest.size !== this.#size || guest.rank >= this.#size) {
      mismatch(
        `the size is ${guest.size} for ${guest.name}, and ${this.#size} for rank 0. Give all ranks the same.`,
      );
    } else if (twin !== undefined) {
      mismatch(
        `two processes have one rank: ${twin.name}, and ${guest.name}. Give each its own, and each job a port.`,
      );
    }
    if (guest.rank < this.#size) this.#guests.set(guest.rank, guest);
    if (this.#guests.size === this.#size) this.#allCame.resolve();
    this.#expect(this.#rounds[0], guest.patience, guest, 'did not join');
  }

  #locate({ rank, reached }: Guest, member: Member, address: string): void {
    const host = address.replace(/^::ffff:(?=\d+\.)/, '');
    this.#members[rank] = host === reached || isLoopback(host) ? member : { ...member, host };
  }

  /** The guest whose time runs out first ends the wait for all, so that it too learns who is missing. */
  #expect(round: Round, patience: number, { timeout }: Guest, complaint: string): void {
    const check = () => {
      if (this.failed.aborted || round.reported.size === this.#size) return;
      const ranks = Array.from({ length: this.#size }, (_, rank) => rank).filter(
        (rank) => !round.reported.has(rank),
      );
      const names = ranks.slice(0, MAX_NAMED).map((rank) => this.#guests.get(rank)?.name ?? `rank ${rank}`);
      const more = ranks.length > MAX_NAMED ? ` and ${ranks.length - MAX_NAMED} more` : '';
      this.#allCame.resolve();
      this.#fail({
        code: 'ERR_RDMA_CONNECT',
        clause: `${names.join(', ')}${more} ${complaint} within ${timeout} ms. Look for an error in the output there, or raise "timeout".`,
      });
    };
    this.#timers.push(setTimeout(check, patience).unref());
  }

  #fail(fault: Fault): void {
    this.#failure.abort(fault);
  }
}
