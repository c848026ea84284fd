import { connect, type Socket } from 'node:net';
import { abortable, onAbort } from '../common/abort.js';
import { report } from '../common/diagnostics.js';
import { RdmaError, codeOf, messageOf } from '../api/errors.js';
import type { Settings } from '../api/options.js';
import type { Role } from '../wire/seal.js';
import { ControlSocket } from './control-socket.js';
import { Handshake, type Agreement } from './handshake.js';
import type { Peer } from './peer.js';

/** A name with several addresses fails with one error for each, and no message of its own. */
function handshakeFailure(cause: unknown): RdmaError {
  if (cause instanceof RdmaError) return cause;
  const why = cause instanceof AggregateError ? cause.errors.map(messageOf).join(', ') : messageOf(cause);
  return new RdmaError(
    'ERR_RDMA_CONNECT',
    cause === undefined ? 'the peer hung up during the handshake' : why,
    { cause },
  );
}

/** Resolves to the terms on which the two ends have agreed. */
export function shakeHands(control: ControlSocket, role: Role, settings: Settings, secret: Uint8Array) {
  return new Promise<Agreement>((resolve, reject) => {
    new Handshake(control, role, settings, secret, {
      agreed(agreement) {
        resolve(agreement);
        control.waitForMicrotasks();
      },
      failed(cause) {
        // A listener has last words for a dialer that it refuses.
        control.close(role === 'listener');
        reject(handshakeFailure(cause));
      },
    });
  });
}

/** Takes a socket that has passed its handshake into the context, and starts on its first link. */
type Adopt = (control: ControlSocket, agreement: Agreement) => Peer;

/** A connection on its way from a bare socket to a proved link. */
export class PendingConnection {
  /** An ERR_RDMA_CONNECT from here has only a clause for a message, which the dialer completes. */
  readonly result: Promise<Peer>;
  readonly #control: ControlSocket;
  readonly #cancellation = new AbortController();
  #peer: Peer | undefined;

  constructor(socket: Socket, role: Role, settings: Settings, secret: Uint8Array, adopt: Adopt) {
    this.#control = new ControlSocket(socket);
    this.result = this.#establish(role, settings, secret, adopt);
  }

  get authenticated(): boolean {
    return this.#peer !== undefined;
  }

  get stage(): string {
    const { connecting } = this.#control.socket;
    return this.#peer?.supervisor.stage ?? (connecting ? 'the TCP connection' : "the peer's handshake");
  }

  /** Does nothing once the result has settled. */
  cancel(reason: unknown): void {
    this.#cancellation.abort(reason);
  }

  async #establish(role: Role, settings: Settings, secret: Uint8Array, adopt: Adopt): Promise<Peer> {
    const [control, { signal }] = [this.#control, this.#cancellation];
    const { remoteAddress, remotePort } = control.socket;
    try {
      const agreement = await abortable(shakeHands(control, role, settings, secret), signal);
      signal.throwIfAborted();
      this.#peer = adopt(control, agreement);
      await abortable(this.#peer.established.promise, signal);
      signal.throwIfAborted();
      return this.#peer;
    } catch (error) {
      if (role === 'listener') report('refuse', { remoteAddress, remotePort }, error);
      this.#peer?.session.destroy();
      if (signal.aborted || control.listener !== undefined) control.close(false);
      await control.closed;
      throw error;
    }
  }
}

/** Tries once to reach a listener. `open` starts the handshake on the socket. */
export async function dial(
  { host, port }: { host: string; port: number },
  timeout: number,
  signal: AbortSignal | undefined,
  open: (socket: Socket) => PendingConnection,
): Promise<Peer> {
  const pending = open(connect({ host, port }));
  const timer = setTimeout(() => {
    pending.cancel(
      new RdmaError('ERR_RDMA_CONNECT', `timed out after ${timeout} ms, waiting for ${pending.stage}`),
    );
  }, timeout);
  const stop = onAbort(signal, (reason) => pending.cancel(reason));
  try {
    return await pending.result;
  } catch (error) {
    if (!(error instanceof RdmaError) || error === signal?.reason || error.code !== 'ERR_RDMA_CONNECT')
      throw error;
    const remedy = /^E[MN]FILE$/.test(codeOf(error.cause) ?? '')
      ? 'This process is out of file descriptors: close some, or raise `ulimit -n`.'
      : 'Check that pindown listens there, and run `pindown doctor` on both hosts.';
    const text = `Could not connect to ${host} port ${port}: ${error.message.replace(/\.$/, '')}. ${remedy}`;
    throw new RdmaError('ERR_RDMA_CONNECT', text, { cause: error.cause });
  } finally {
    clearTimeout(timer);
    stop();
  }
}
