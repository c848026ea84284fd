import { connect, type Socket } from 'node:net';
import { onAbort } from '../common/abort.js';
import { formatAddress } from '../common/address.js';
import { RdmaError, codeOf, concerning } from '../api/errors.js';
import type { PendingConnection } from './connect.js';
import type { Peer } from './peer.js';

/** The pause before another try doubles from the first of these to the second, in milliseconds. */
const MIN_PAUSE = 10;
const MAX_PAUSE = 500;

export interface Target {
  readonly host: string;
  readonly port: number;
}

interface DialOptions {
  readonly timeout: number;
  /** Whether to dial again until the timeout, while nobody answers. */
  readonly retry: boolean;
  /** The caller's. */
  readonly signal: AbortSignal | undefined;
  /** Aborted when the context closes. */
  readonly closing: AbortSignal;
}

/** Linux joins a socket to itself if it picks the very port that is dialled, and nobody listens there. */
export function openSocket({ host, port }: Target): Socket {
  const socket = connect({ host, port });
  return socket.once('connect', () => {
    if (socket.localPort !== socket.remotePort || socket.localAddress !== socket.remoteAddress) return;
    const refused = new Error(`connect ECONNREFUSED ${formatAddress(host, port)}`);
    // An orderly close would keep the port from its server for a minute.
    socket.resetAndDestroy().emit('error', Object.assign(refused, { code: 'ECONNREFUSED' }));
  });
}

const isConnectError = (error: unknown): error is RdmaError =>
  error instanceof RdmaError && error.code === 'ERR_RDMA_CONNECT';
const lacksDescriptors = ({ cause }: RdmaError) => /^E[MN]FILE$/.test(codeOf(cause) ?? '');

function explain({ host, port }: Target, error: RdmaError, answered: boolean): RdmaError {
  let remedy = 'Check that pindown listens there, and run `pindown doctor` on both hosts.';
  if (answered) remedy = 'Check the program that listens there, and run `pindown doctor` on both hosts.';
  if (lacksDescriptors(error))
    remedy = 'This process is out of file descriptors: close some, or raise `ulimit -n`.';
  const text = `Could not connect to ${host} port ${port}: ${error.message.replace(/\.$/, '')}. ${remedy}`;
  return new RdmaError('ERR_RDMA_CONNECT', text, { cause: error.cause });
}

function pause(milliseconds: number, signal: AbortSignal): Promise<void> {
  return new Promise((resolve) => {
    const end = () => {
      clearTimeout(timer);
      stop();
      resolve();
    };
    const timer = setTimeout(end, milliseconds);
    const stop = onAbort(signal, end);
  });
}

/** Reaches a listener. `open` starts the handshake on a socket. */
export async function dial(
  target: Target,
  { timeout, retry, signal, closing }: DialOptions,
  open: (socket: Socket) => PendingConnection,
): Promise<Peer> {
  const ending = new AbortController();
  let socket: Socket | undefined;
  let pending: PendingConnection | undefined;
  let unanswered: RdmaError | undefined;
  const end = (reason: unknown) => {
    ending.abort(reason);
    pending?.cancel(reason);
  };
  const answered = () => socket !== undefined && socket.bytesRead > 0;
  const timer = setTimeout(() => {
    const last = answered() ? undefined : unanswered;
    const why = last ? `a listener; the last try gave: ${last.message}` : pending?.stage;
    end(
      new RdmaError('ERR_RDMA_CONNECT', `timed out after ${timeout} ms, waiting for ${why}`, {
        cause: last?.cause,
      }),
    );
  }, timeout);
  const stops = [onAbort(signal, end), onAbort(closing, end)];
  try {
    for (let delay = MIN_PAUSE; ; delay = Math.min(2 * delay, MAX_PAUSE)) {
      try {
        return await (pending = open((socket = openSocket(target)))).result;
      } catch (error) {
        // Silence includes a name that does not resolve yet, and a proxy that hangs up for want of a server.
        if (!retry || answered() || !isConnectError(error) || lacksDescriptors(error)) throw error;
        unanswered = error;
      }
      // The ranks of a job start together, and should not all knock at once.
      if (!ending.signal.aborted) await pause(delay * (0.5 + Math.random() / 2), ending.signal);
      ending.signal.throwIfAborted();
    }
  } catch (error) {
    if (error === signal?.reason) throw error;
    const explained = isConnectError(error) ? explain(target, error, answered()) : error;
    throw concerning(formatAddress(target.host, target.port), explained);
  } finally {
    clearTimeout(timer);
    for (const stop of stops) stop();
  }
}
