import { once, setMaxListeners } from 'node:events';
import { connect } from 'node:net';
import { setTimeout as sleep } from 'node:timers/promises';
import { codeOf, messageOf } from '../../api/errors.js';
import { onAbort } from '../../common/abort.js';
import { type Connection, type Context, RdmaError } from '../../index.js';
import { formatAddress } from '../../common/address.js';
import { type Options, transportOf } from '../command-line.js';
import { type Contact, networkIdentity } from './bootstrap.js';

/** Milliseconds that each address is ahead of the next, and that it gets in all. */
const HEAD_START = 300;
const PROBE_TIMEOUT = 8000;
/** As long as a listener allows. The far end is known to be there, and its host may be busy. */
const CONNECT_TIMEOUT = 30_000;

/** The remedy where RDMA fails. */
export const WITHOUT_RDMA = 'To copy over TCP where RDMA cannot work, add --transport auto.';

/** The first address that takes a TCP connection. Finding it apart from RDMA tells a firewall from a fabric. */
async function findAddress(host: string, addresses: string[], port: number, signal: AbortSignal) {
  const ending = new AbortController();
  const end = () => ending.abort();
  setMaxListeners(0, ending.signal);
  const stopWatching = onAbort(signal, end);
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
      `pindown runs on ${host}, but its own TCP port there cannot be reached: tried ${tried.join(', ')}. A firewall may block it: open a port, and name it with --port. If ${host} is behind NAT, forward that port too. If ssh goes through a jump host, run this on a host that reaches ${host} directly.`,
    );
  } finally {
    end();
    clearTimeout(timer);
    stopWatching();
  }
}

function addressesOf({ host, listening: { addresses, network } }: Contact, options: Options): string[] {
  if (network === networkIdentity()) return ['127.0.0.1'];
  // A host behind NAT does not know the address that leads to it, which takes a port that has been forwarded.
  return options.port === undefined || addresses.includes(host) ? addresses : [...addresses, host];
}

/** Connects to a far end. */
export async function dialFarEnd(
  context: Context,
  contact: Contact,
  options: Options,
  signal: AbortSignal,
): Promise<Connection> {
  const { host, listening, secret } = contact;
  const { port } = listening;
  const address = await findAddress(host, addressesOf(contact, options), port, signal);
  try {
    return await context.connect({ host: address, port, secret, signal, timeout: CONNECT_TIMEOUT });
  } catch (cause) {
    const isRdmaFault = cause instanceof RdmaError && /CONNECT|NO_DEVICE/.test(cause.code);
    if (!isRdmaFault || transportOf(options) !== 'rdma') throw cause;
    const message = `There is no RDMA path to ${host}. ${messageOf(cause)} ${WITHOUT_RDMA}`;
    throw new RdmaError(cause.code, message, { cause });
  }
}
