import type { Socket } from 'node:net';
import { RdmaError, codeOf, messageOf, protocolError } from '../api/errors.js';
import type { Settings } from '../api/options.js';
import { addon } from '../binding/addon.js';
import { checkRelease, greeting, parseGreeting } from '../wire/greeting.js';
import type { ControlMessage } from '../wire/messages.js';
import type { Role, Terms } from '../wire/terms.js';
import type { ControlSocket } from './control-socket.js';
import { startTls, type SharedKey } from './tls.js';

export interface Agreement extends Terms {
  readonly role: Role;
  readonly peerTransport: Settings['transport'];
  /** The peer's own `peerTimeout`. */
  readonly peerTimeout: number;
}

/** What one end brings to a handshake. */
export interface Introduction {
  readonly role: Role;
  readonly key: SharedKey;
  /** The other end, as errors name it. */
  readonly peer: string;
  /** Why a listener must turn away a dialer that has the secret, if it must. */
  readonly obstacle?: () => string | undefined;
}

const hungUp = (cause?: unknown) =>
  new RdmaError('ERR_RDMA_CONNECT', 'the peer hung up during the handshake', { cause });

/** A name with several addresses fails with one error for each, and no message of its own. */
function handshakeFailure(cause: unknown): RdmaError {
  if (cause instanceof RdmaError) return cause;
  if (codeOf(cause) === 'ECONNRESET') return hungUp(cause);
  const why = cause instanceof AggregateError ? cause.errors.map(messageOf).join(', ') : messageOf(cause);
  return new RdmaError('ERR_RDMA_CONNECT', why, { cause });
}

/** Resolves to the peer's release. */
function readGreeting(socket: Socket): Promise<string> {
  let bytes = Buffer.alloc(0);
  return new Promise((resolve, reject) => {
    const read = (data: Buffer) => {
      try {
        const release = parseGreeting((bytes = Buffer.concat([bytes, data])));
        if (release === undefined) return;
        resolve(release);
      } catch (error) {
        reject(error);
      }
      socket.off('data', read);
    };
    socket.on('data', read).on('error', reject);
    socket.once('close', () => reject(hungUp()));
  });
}

function helloOf({
  transport,
  verify,
  encrypt,
  eagerLimit,
  maxUnreceived,
  peerTimeout,
}: Settings): ControlMessage<'hello'> {
  const { pageSize } = addon();
  return {
    type: 'hello',
    transport,
    verify,
    encrypt,
    eagerLimit,
    window: maxUnreceived,
    peerTimeout,
    pageSize,
  };
}

function readHello(control: ControlSocket): Promise<ControlMessage<'hello'>> {
  return new Promise((resolve, reject) => {
    control.listener = {
      message(message) {
        if (message.type === 'refusal')
          throw new RdmaError('ERR_RDMA_CONNECT', `it refused, because ${message.reason}`);
        if (message.type !== 'hello') throw protocolError(`it sent ${message.type} where hello was due`);
        resolve(message);
        // What follows is for whoever takes the socket over.
        control.waitForMicrotasks();
      },
      ended: (cause) => reject(cause ?? hungUp()),
    };
  });
}

/** The dialer speaks first in each of the three steps: the greetings, TLS, and the hellos. */
async function exchange(control: ControlSocket, settings: Settings, { role, key, obstacle }: Introduction) {
  const { socket } = control;
  if (role === 'dialer') socket.write(greeting());
  const release = await readGreeting(socket);
  if (role === 'listener') socket.write(greeting());
  checkRelease(release);

  await startTls(socket, role, key, (stream) => control.attach(stream));

  if (role === 'dialer') control.send(helloOf(settings));
  const hello = await readHello(control);
  const reason = obstacle?.();
  if (reason !== undefined) {
    control.send({ type: 'refusal', reason });
    throw new RdmaError('ERR_RDMA_CONNECT', reason);
  }
  if (role === 'listener') control.send(helloOf(settings));
  return hello;
}

/** Checks that both ends run one release and have one secret, and agrees on the limits. A failure closes the socket. */
export async function shakeHands(
  control: ControlSocket,
  settings: Settings,
  introduction: Introduction,
): Promise<Agreement> {
  const { role, peer } = introduction;
  try {
    const hello = await exchange(control, settings, introduction);
    return {
      role,
      peer,
      verify: settings.verify || hello.verify,
      eagerLimit: Math.min(settings.eagerLimit, hello.eagerLimit),
      window: settings.maxUnreceived,
      peerWindow: hello.window,
      peerPageSize: hello.pageSize,
      peerTransport: hello.transport,
      peerTimeout: hello.peerTimeout,
      sealKey: settings.encrypt || hello.encrypt ? control.exportKey() : undefined,
    };
  } catch (cause) {
    // A listener has last words for a dialer that it refuses.
    control.close(role === 'listener');
    throw handshakeFailure(cause);
  }
}
