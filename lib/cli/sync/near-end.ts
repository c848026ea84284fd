import { randomBytes } from 'node:crypto';
import { once, setMaxListeners } from 'node:events';
import { connect } from 'node:net';
import { setTimeout as sleep } from 'node:timers/promises';
import { addon } from '../../binding/addon.js';
import { codeOf, messageOf } from '../../api/errors.js';
import { type Connection, type Context, RdmaError } from '../../index.js';
import { formatAddress } from '../address.js';
import { type Options, transportOf } from '../command-line.js';
import { withCopyingContext } from '../endpoint.js';
import { version } from '../help.js';
import { BOOTSTRAP_VERSION, type SyncRequest, networkIdentity, readLine, requestLine } from './bootstrap.js';
import type { RemoteShell } from './remote-shell.js';

/** Milliseconds that each address is ahead of the next, and that it gets in all. */
const HEAD_START = 300;
const PROBE_TIMEOUT = 8000;
const WITHOUT_RDMA = 'To copy over TCP where RDMA cannot work, add --transport auto.';

/** The first address that takes a TCP connection. Finding it apart from RDMA tells a firewall from a fabric. */
async function findAddress(host: string, addresses: string[], port: number, signal: AbortSignal) {
  const ending = new AbortController();
  const end = () => ending.abort();
  setMaxListeners(0, ending.signal);
  signal.addEventListener('abort', end);
  const timer = setTimeout(end, PROBE_TIMEOUT + addresses.length * HEAD_START);
  const probe = async (address: string, index: number) => {
    if (index > 0) await sleep(index * HEAD_START, undefined, { signal: ending.signal });
    const socket = connect({ host: address, port });
    await once(socket, 'connect', { signal: ending.signal }).finally(() => socket.destroy());
    return address;
  };
  try {
    return await Promise.any(addresses.map(probe));
  } catch (cause) {
    signal.throwIfAborted();
    const tried = (cause as AggregateError).errors.map((error, index) => {
      const code = codeOf(error);
      return `${formatAddress(addresses[index] ?? '', port)} (${code === 'ABORT_ERR' ? 'no answer' : code})`;
    });
    throw new RdmaError(
      'ERR_RDMA_CONNECT',
      `ssh reached ${host}, but pindown's own TCP port there cannot be reached: tried ${tried.join(', ')}. A firewall may block it: open a port, and name it with --port. If ssh goes through a jump host, run this on a host that reaches ${host} directly.`,
    );
  } finally {
    end();
    clearTimeout(timer);
    signal.removeEventListener('abort', end);
  }
}

async function dial(context: Context, host: string, target: Parameters<Context['connect']>[0]) {
  try {
    return await context.connect(target);
  } catch (cause) {
    const isRdmaFault = cause instanceof RdmaError && /CONNECT|NO_DEVICE/.test(cause.code);
    if (!isRdmaFault) throw cause;
    const message = `There is no RDMA path to ${host}. ${messageOf(cause)} ${WITHOUT_RDMA}`;
    throw new RdmaError(cause.code, message, { cause });
  }
}

function checkVersion(host: string, line: string): void {
  const { versions, release } = readLine.hello(line);
  if (versions.includes(BOOTSTRAP_VERSION)) return;
  throw new Error(
    `${host} has version ${release} of pindown, which cannot sync with version ${version()} here. Install the same release at both ends.`,
  );
}

/** Gives the far end its task, connects to it, and does `work`. */
export async function withFarEnd<Result>(
  shell: RemoteShell,
  { host, role, paths, job }: { host: string } & Pick<SyncRequest, 'role' | 'paths' | 'job'>,
  options: Options,
  signal: AbortSignal,
  work: (connection: Connection, key: Buffer | undefined) => Promise<Result>,
): Promise<Result> {
  const secret = randomBytes(32).toString('hex');
  const key = options['no-encrypt'] ? undefined : randomBytes(32);
  const transport = transportOf(options);
  const request = requestLine({
    ...{ version: BOOTSTRAP_VERSION, role, paths, job },
    ...{ secret, key: key?.toString('hex'), network: networkIdentity() },
    // A device and its GIDs belong to one host. The rest describe the fabric.
    options: {
      ...{ host: options.host, port: options.port, transport, pkey: options.pkey },
      ...{ 'traffic-class': options['traffic-class'], 'service-level': options['service-level'] },
    },
  });
  return withCopyingContext(options, async (context) => {
    // It would load on first use, but now is while ssh logs in.
    addon();
    checkVersion(host, await shell.read(signal));
    shell.write(request);
    const { listening, error } = readLine.answer(await shell.read(signal));
    if (!listening) {
      const remedy = error?.code === 'ERR_RDMA_NO_DEVICE' ? ` ${WITHOUT_RDMA}` : '';
      throw Object.assign(new Error(`On ${host}: ${error?.message}${remedy}`), { code: error?.code });
    }
    const { addresses, port } = listening;
    const target = { host: await findAddress(host, addresses, port, signal), port, secret, signal };
    return work(await (transport === 'rdma' ? dial(context, host, target) : context.connect(target)), key);
  });
}
