import { setImmediate as nextTurn } from 'node:timers/promises';
import { type RdmaError, codeOf } from '../api/errors.js';
import type { Connection } from '../api/types.js';
import { type Fault, awaitBriefly, errorOf, faultOf, faultShape, receiveJson, sendJson } from './messages.js';
import type { Switchboard } from './switchboard.js';

/** The ring takes one tag for each of its pipelines, from `ring` up. */
export const GroupTag = { fault: 0, doubling: 1, ring: 2 } as const;
const MAX_FAULT = 16 * 1024;

/** The greatest power of two that is at most `size`. */
export const coreOf = (size: number) => 2 ** (31 - Math.clz32(size));

/** The ranks that collectives talk to: those that differ from `rank` in one bit, and the two beside it in the ring. */
export function neighboursOf(rank: number, size: number): number[] {
  const core = coreOf(size);
  const partners = [rank ^ core, (rank + 1) % size, (rank + size - 1) % size];
  for (let bit = 1; rank < core && bit < core; bit *= 2) partners.push(rank ^ bit);
  return [...new Set(partners)].filter((partner) => partner < size && partner !== rank);
}

/**
 * The connections that collectives use, and the group's fate. The first fault that a rank meets or hears of ends the
 * group there, and is passed to all its neighbours. So it reaches every rank, whether or not that is in a call.
 */
export class Links {
  readonly rank: number;
  readonly size: number;
  failure: RdmaError | undefined;
  readonly #switchboard: Switchboard;
  readonly #connections: ReadonlyMap<number, Connection>;
  /** Each settles once that neighbour knows of a fault, or has gone. */
  readonly #watches: Promise<void>[];
  #ended: Promise<unknown> | undefined;

  constructor(switchboard: Switchboard, connections: ReadonlyMap<number, Connection>) {
    this.rank = switchboard.rank;
    this.size = switchboard.size;
    this.#switchboard = switchboard;
    this.#connections = connections;
    this.#watches = Array.from(connections, ([rank, connection]) => this.#watch(rank, connection));
  }

  to(rank: number): Connection {
    return this.#connections.get(rank) as Connection;
  }

  nameOf(rank: number): string {
    return rank === this.rank ? this.#switchboard.name : this.#switchboard.nameOf(rank);
  }

  /** Returns the group's failure, which is an earlier one if there was any. */
  fail(fault: Fault, cause?: unknown): RdmaError {
    if (this.failure !== undefined) return this.failure;
    this.failure = errorOf('The group has failed', fault, cause);
    this.#switchboard.stopDialling(this.failure);
    const connections = [...this.#connections.values()];
    for (const connection of connections) sendJson(connection, fault, GroupTag.fault).catch(() => undefined);
    // A neighbour that lost its connection before it had heard would blame this rank.
    this.#ended = awaitBriefly(Promise.all(this.#watches)).then(() =>
      Promise.all(connections.map((connection) => connection[Symbol.asyncDispose]())),
    );
    return this.failure;
  }

  /** Fails the group for an error in `call`. Resolves to its failure, once no transfer can touch a buffer. */
  async explain(call: string, error: unknown): Promise<RdmaError> {
    // The watches know more about a lost connection.
    await nextTurn();
    const [gone] = [...this.#connections].find(([, each]) => /^clos/.test(each.stats().state)) ?? [];
    const failure = this.fail(
      gone !== undefined && codeOf(error) === 'ERR_RDMA_CLOSED'
        ? {
            code: 'ERR_RDMA_PEER_LOST',
            clause: `${this.nameOf(gone)} has left it, and the others called ${call}.`,
          }
        : faultOf(`${this.nameOf(this.rank)} failed in ${call}`, error),
      error,
    );
    await this.#ended;
    return failure;
  }

  /** Delivers what this rank has sent. Its neighbours can then finish the calls that it has finished, but no more. */
  async close(): Promise<void> {
    await (this.#ended ?? Promise.allSettled(Array.from(this.#connections.values(), (each) => each.close())));
  }

  async #watch(rank: number, connection: Connection): Promise<void> {
    try {
      this.fail(
        await receiveJson(connection, faultShape, { tag: GroupTag.fault, into: Buffer.alloc(MAX_FAULT) }),
      );
    } catch (error) {
      if (codeOf(error) !== 'ERR_RDMA_CLOSED')
        this.fail(faultOf(`${this.nameOf(rank)} was lost`, error), error);
    }
  }
}
