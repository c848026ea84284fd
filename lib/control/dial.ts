import { connect, type Socket } from 'node:net';
import { onAbort } from '../common/abort.js';
import { RdmaError } from '../errors.js';
import type { Opening } from './opening.js';
import type { Supervisor } from './supervisor.js';

export interface DialOptions {
  readonly host: string;
  readonly port: number;
  readonly timeout: number;
  readonly signal: AbortSignal | undefined;
}

/** Tries once to reach a listener. `open` starts the handshake on the socket. */
export async function dial(
  { host, port, timeout, signal }: DialOptions,
  open: (socket: Socket) => Opening,
): Promise<Supervisor> {
  const opening = open(connect({ host, port }));
  const timer = setTimeout(() => {
    const why = `timed out after ${timeout} ms, waiting for ${opening.stage}`;
    opening.cancel(new RdmaError('ERR_RDMA_CONNECT', why));
  }, timeout);
  const stop =
    signal &&
    onAbort(signal, () => {
      opening.cancel(signal.reason);
    });
  try {
    return await opening.result;
  } catch (error) {
    if (!(error instanceof RdmaError) || error === signal?.reason || error.code !== 'ERR_RDMA_CONNECT')
      throw error;
    const remedy = 'Check that pindown listens there, and run `pindown doctor` on both hosts.';
    const text = `Could not connect to ${host} port ${port}: ${error.message.replace(/\.$/, '')}. ${remedy}`;
    throw new RdmaError('ERR_RDMA_CONNECT', text, { cause: error.cause });
  } finally {
    clearTimeout(timer);
    stop?.();
  }
}
