import { greet } from '../../files/protocol/greeting.js';
import { type Connection, RdmaError } from '../../index.js';
import { BENCH_PROTOCOL, PAGES_NAME, type Round, buffersFor, keepOutstanding } from './rounds.js';

export interface Measurement {
  size: number;
  /** Half a round trip. */
  latencyMicroseconds: { p50: number; p99: number };
  messagesPerSecond: number;
  bytesPerSecond: number;
  /** Absent for size 0. */
  reads?: { bytesPerSecond: number; oneSided: boolean };
}

/** Bounds the latency samples that are held. */
const LONGEST_ROUND = 1_000_000;

async function begin(connection: Connection, round: Round): Promise<void> {
  await connection.send(Buffer.from(JSON.stringify(round)));
  await connection.receive();
}

/** Lengthens a round until it fills most of `duration`, and returns the last. The shorter ones warm up. */
async function longEnough<Timing extends { elapsed: number }>(
  duration: number,
  play: (count: number) => Promise<Timing>,
): Promise<Timing & { count: number }> {
  await play(2);
  for (let count = 2; ;) {
    const timing = await play(count);
    if (timing.elapsed >= duration / 2 || count === LONGEST_ROUND) return { ...timing, count };
    count = Math.min(LONGEST_ROUND, Math.ceil(count * Math.min(10, duration / timing.elapsed)));
  }
}

async function echo(connection: Connection, sent: Buffer, into: Buffer, count: number) {
  await begin(connection, { kind: 'echo', size: sent.length, count });
  into.fill(0);
  const roundTrips = new Float64Array(count);
  for (let index = 0; index < count; index++) {
    const start = performance.now();
    await Promise.all([connection.receive({ into }), connection.send(sent)]);
    roundTrips[index] = performance.now() - start;
  }
  if (!into.equals(sent)) {
    throw new RdmaError(
      'ERR_RDMA_INTEGRITY',
      `The server's echo of ${sent.length} bytes is not what was sent.`,
    );
  }
  return { roundTrips, elapsed: roundTrips.reduce((sum, each) => sum + each) };
}

async function stream(connection: Connection, buffers: Buffer[], size: number, count: number) {
  await begin(connection, { kind: 'stream', size, count });
  const start = performance.now();
  await keepOutstanding(buffers, count, (buffer) => connection.send(buffer));
  await connection.receive();
  return { elapsed: performance.now() - start };
}

/** Each call reads one page into each buffer. */
async function read(connection: Connection, buffers: Buffer[], size: number, duration: number) {
  await begin(connection, { kind: 'expose', size, count: 0 });
  const remote = await connection.open(PAGES_NAME);
  const ranges = buffers.map((into, page) => ({ offset: page * size, into }));
  const { count, elapsed } = await longEnough(duration, async (calls) => {
    const start = performance.now();
    for (let call = 0; call < calls; call++) await remote.read(ranges);
    return { elapsed: performance.now() - start };
  });
  return { bytesPerSecond: (count * ranges.length * size * 1000) / elapsed, oneSided: remote.oneSided };
}

/** Bytes a second for each size, one way. */
export async function measureBandwidth(
  connection: Connection,
  sizes: readonly number[],
  duration: number,
): Promise<number[]> {
  await greet(connection, { ...BENCH_PROTOCOL, counterpart: 'pindown bench' });
  const rates = [];
  for (const size of sizes) {
    const buffers = buffersFor(size);
    const { count, elapsed } = await longEnough(duration, (count) =>
      stream(connection, buffers, size, count),
    );
    rates.push((count * size * 1000) / elapsed);
  }
  return rates;
}

/** Measures each size in turn, for about `duration` milliseconds each of latency, bandwidth and reads. */
export async function* measure(
  connection: Connection,
  sizes: readonly number[],
  duration: number,
): AsyncGenerator<Measurement> {
  await greet(connection, { ...BENCH_PROTOCOL, counterpart: 'pindown bench' });
  for (const size of sizes) {
    const buffers = buffersFor(size);
    const { roundTrips } = await longEnough(duration, (count) =>
      echo(connection, buffers[0], buffers[1], count),
    );
    roundTrips.sort();
    const percentile = (share: number) => (roundTrips[Math.ceil(share * roundTrips.length) - 1] ?? NaN) * 500;
    const { count, elapsed } = await longEnough(duration, (count) =>
      stream(connection, buffers, size, count),
    );
    const messagesPerSecond = (count * 1000) / elapsed;
    yield {
      size,
      latencyMicroseconds: { p50: percentile(0.5), p99: percentile(0.99) },
      messagesPerSecond,
      bytesPerSecond: messagesPerSecond * size,
      ...(size > 0 && { reads: await read(connection, buffers, size, duration) }),
    };
  }
}
