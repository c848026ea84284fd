import type { Connection, Context } from '../../index.js';
import { describeTransport, parseAddress, peerOf } from '../address.js';
import { type Command, type OptionName, type Options, UsageError } from '../command-line.js';
import { checkAllocation, isOneOfSeveral } from '../doctor/allocation.js';
import { serve, withContext } from '../endpoint.js';
import { ExitStatus, statusOfFailure } from '../exit-status.js';
import { formatBytes, formatNumber } from '../terminal/format.js';
import { describeError, print, printError, printJson } from '../terminal/output.js';
import { givenSecret } from '../secret.js';
import { type Measurement, measure } from './client.js';
import { LARGEST_SIZE } from './rounds.js';
import { answerRounds } from './server.js';

const SERVER_OPTIONS = ['host', 'port', 'once'] as const;
const CLIENT_OPTIONS = ['sizes', 'seconds'] as const;
const DEFAULT_SIZES = '64,1K,16K,256K,1M,16M';
const HEADINGS = ['size', 'latency p50', 'latency p99', 'messages/s', 'bandwidth', 'reads'];

function refuse(options: Options, names: readonly OptionName[], end: string): void {
  const name = names.find((each) => each in options);
  if (name) throw new UsageError(`--${name} is for the ${end}.`);
}

function parseSize(text: string): number {
  const [, digits, unit = ''] = /^(\d+)(?:([KM])(?:iB)?|B)?$/i.exec(text) ?? [];
  const size = Number(digits) * 1024 ** ['', 'K', 'M'].indexOf(unit.toUpperCase());
  if (size <= LARGEST_SIZE) return size;
  throw new UsageError(
    `--sizes takes sizes up to ${formatBytes(LARGEST_SIZE)}, such as 64,4K,1M, not "${text}".`,
  );
}

function parseSeconds(text: string): number {
  const seconds = Number(text);
  if (seconds > 0 && seconds <= 3600) return seconds;
  throw new UsageError(`--seconds must be above 0 and at most 3600, not "${text}".`);
}

function workloadOf({ sizes, seconds = '0.5' }: Options, defaultSizes: string) {
  return { sizes: (sizes ?? defaultSizes).split(',').map(parseSize), duration: 1000 * parseSeconds(seconds) };
}

const row = (cells: string[]) => cells.map((cell, column) => cell.padStart(column === 0 ? 9 : 15)).join('');

function rowOf({
  size,
  latencyMicroseconds: { p50, p99 },
  messagesPerSecond,
  bytesPerSecond,
  reads,
}: Measurement) {
  const latencies = [p50, p99].map((each) => `${formatNumber(each, 1)} µs`);
  return row([
    formatBytes(size),
    ...latencies,
    formatNumber(messagesPerSecond),
    `${formatBytes(bytesPerSecond)}/s`,
    reads === undefined ? '-' : `${reads.oneSided ? '' : '* '}${formatBytes(reads.bytesPerSecond)}/s`,
  ]);
}

/** Does `work` and closes, unless a signal ends it first. */
async function untilInterrupted(connection: Connection, signal: AbortSignal, work: () => Promise<void>) {
  const interrupt = () => connection.destroy();
  signal.addEventListener('abort', interrupt);
  try {
    await work();
    await connection.close();
  } catch (error) {
    throw signal.aborted ? signal.reason : error;
  } finally {
    signal.removeEventListener('abort', interrupt);
    connection.destroy();
  }
}

async function runClient(options: Options, target: string, signal: AbortSignal): Promise<number> {
  refuse(options, SERVER_OPTIONS, 'server; the client takes HOST[:PORT]');
  const address = parseAddress(target);
  const { sizes, duration } = workloadOf(options, DEFAULT_SIZES);
  const secret = await givenSecret(options);
  await withContext(options, async (context) => {
    const connection = await context.connect({ ...address, secret, signal });
    const peer = peerOf(connection);
    const { transport, device, mtu, verify } = connection.info;
    const results: Measurement[] = [];
    await untilInterrupted(connection, signal, async () => {
      for await (const result of measure(connection, sizes, duration)) {
        if (results.push(result) === 1 && !options.json) {
          print(
            `${peer} over ${describeTransport(connection)}, verified. Latency is half a round trip.\n${row(HEADINGS)}`,
          );
        }
        if (!options.json) print(rowOf(result));
      }
    });
    if (options.json) printJson({ ok: true, peer, transport, device, mtu, verify, results });
    else if (results.some(({ reads }) => reads?.oneSided === false))
      print("* The server's CPU served these reads, because this is TCP or too little memory can be pinned.");
  });
  return ExitStatus.success;
}

async function answerClient(
  connection: Connection,
  context: Context,
  { json }: Options,
  signal: AbortSignal,
): Promise<number> {
  const peer = peerOf(connection);
  try {
    await untilInterrupted(connection, signal, () => answerRounds(connection, context));
    if (json) printJson({ ok: true, peer });
    else print(`Served ${peer} over ${describeTransport(connection)}.`);
    return ExitStatus.success;
  } catch (error) {
    printError(error);
    if (json) printJson({ ok: false, peer, error: describeError(error) });
    return statusOfFailure(error);
  }
}

export const bench: Command = {
  name: 'bench',
  operands: '[HOST[:PORT]]',
  summary: 'measure latency and bandwidth between two hosts',
  details: `Without HOST it is the server. With HOST it is the client, and prints verified
latency and bandwidth by message size, and the bandwidth of one-sided reads.
Under srun, mpirun or torchrun, it prints the bandwidth between the job's hosts.
Both ends need the same secret.`,
  options: [...SERVER_OPTIONS, ...CLIENT_OPTIONS, 'secret-file'],

  async run(options, [target, ...extra], signal) {
    if (extra.length > 0) throw new UsageError('"pindown bench" takes one host at most.');
    if (target) return runClient(options, target.toString(), signal);
    if (!SERVER_OPTIONS.some((name) => name in options) && isOneOfSeveral())
      return checkAllocation(options, workloadOf(options, '1M'), ({ status }) => status !== 'ok', signal);
    refuse(options, CLIENT_OPTIONS, 'client, which also needs a HOST');
    const secret = await givenSecret(options);
    return serve(options, signal, {
      secret,
      // Two at once would measure each other.
      peersAtOnce: 1,
      invitation: (here) => `pindown bench ${here}`,
      handle: (connection, context) => answerClient(connection, context, options, signal),
    });
  },
};
