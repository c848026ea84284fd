import { messageOf } from '../../api/errors.js';
import { onAbort } from '../../common/abort.js';
import {
  type Check,
  anyText,
  integer,
  listOf,
  numberWithin,
  optional,
  parseJson,
  shape,
} from '../../common/schema.js';
import type { Connection, Context, Group, Server } from '../../index.js';
import { measureBandwidth } from '../bench/client.js';
import { answerRounds } from '../bench/server.js';
import { makeSecret } from '../secret.js';

/** Up to one more than this many ranks, every pair is measured. Beyond that, the time taken stays the same. */
export const MAX_PARTNERS = 7;
const CONNECT_TIMEOUT = 20_000;

const endpointShape = shape({ port: optional(integer(1, 65535)), secret: anyText, error: optional(anyText) });
const pairShape = shape({
  from: integer(0),
  to: integer(0),
  /** One for each size. */
  bytesPerSecond: optional(listOf(numberWithin(Infinity), Infinity)),
  error: optional(anyText),
});
/** What one rank measured towards another, or why it could not. */
export type Pair = ReturnType<typeof pairShape>;

export interface Workload {
  sizes: readonly number[];
  /** Milliseconds for each size. */
  duration: number;
}

/** Every rank's `value`, by rank. */
export async function gatherJson<Value>(group: Group, value: Value, check: Check<Value>): Promise<Value[]> {
  const parts = await group.allGather(Buffer.from(JSON.stringify(value)));
  return parts.map((part) => check(parseJson(part), 'report'));
}

/** A round-robin tournament: whom `rank` meets in each round. With an odd number, one of them sits each round out. */
function partnersOf(rank: number, ranks: readonly number[]): (number | undefined)[] {
  const seat = ranks.indexOf(rank);
  const last = ranks.length - 1 + (ranks.length % 2);
  return Array.from({ length: Math.min(last, MAX_PARTNERS) }, (_, round) => {
    if (seat < 0) return undefined;
    return ranks[seat === last ? round : seat === round ? last : (2 * round - seat + last) % last];
  });
}

async function answer(server: Server, context: Context): Promise<void> {
  // The other end reports whatever fails.
  for await (const connection of server) answerRounds(connection, context).catch(() => connection.destroy());
}

/**
 * Measures between `ranks`, through `context`, each way by itself. `group` keeps them in step, and is on TCP so that
 * it works where the context does not. Every rank of it calls this, and gets all the results.
 */
export async function measurePairs(
  group: Group,
  context: Context,
  ranks: readonly number[],
  { sizes, duration }: Workload,
  signal: AbortSignal,
): Promise<Pair[]> {
  const { rank } = group;
  const own: ReturnType<typeof endpointShape> = { secret: makeSecret() };
  try {
    const server = ranks.includes(rank) ? await context.listen({ port: 0, secret: own.secret }) : undefined;
    if (server !== undefined) own.port = server.address().port;
    if (server !== undefined) void answer(server, context);
  } catch (error) {
    own.error = messageOf(error);
  }
  const endpoints = await gatherJson(group, own, endpointShape);

  async function visit(pair: Pair, work?: (connection: Connection) => Promise<number[]>): Promise<void> {
    let connection: Connection | undefined;
    const stop = onAbort(signal, () => connection?.destroy());
    try {
      const { port, secret, error } = endpoints[pair.to] ?? own;
      if (port === undefined) throw new Error(error);
      const { info } = await group.peer(pair.to, { signal: AbortSignal.timeout(CONNECT_TIMEOUT) });
      connection = await context.connect({
        host: info.remoteAddress,
        port,
        secret,
        timeout: CONNECT_TIMEOUT,
        signal,
      });
      if (work !== undefined) pair.bytesPerSecond = await work(connection);
    } catch (error) {
      signal.throwIfAborted();
      pair.error = messageOf(error);
    } finally {
      stop();
      await connection?.[Symbol.asyncDispose]();
    }
  }

  const rounds = partnersOf(rank, ranks).map((to): Pair | undefined =>
    to === undefined ? to : { from: rank, to },
  );
  const pairs = rounds.filter((pair) => pair !== undefined);
  // All at once first, so that a host which does not answer costs one wait, and not one in each round.
  await Promise.all(pairs.map((pair) => visit(pair)));
  for (const pair of rounds) {
    for (const upwards of [true, false]) {
      await group.barrier({ signal });
      if (pair !== undefined && pair.error === undefined && pair.to > rank === upwards)
        await visit(pair, (connection) => measureBandwidth(connection, sizes, duration));
    }
  }
  return (await gatherJson(group, pairs, listOf(pairShape, MAX_PARTNERS))).flat();
}
