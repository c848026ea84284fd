import { randomBytes } from 'node:crypto';
import { RdmaError, codeOf, protocolError } from '../errors.js';
import type { Terms } from '../protocol/link.js';
import type { Settings } from '../settings.js';
import { addon } from '../binding/addon.js';
import type { ControlMessage } from '../wire/messages.js';
import { Seal, type Role } from '../wire/seal.js';
import type { ControlSocket, SideListener } from './control-socket.js';

/** Every wire version that this release speaks. */
const VERSIONS = [1];

export interface Agreement extends Terms {
  readonly role: Role;
  readonly peerTransport: Settings['transport'];
  /** The peer's own `peerTimeout`. */
  readonly peerTimeout: number;
}

export interface HandshakeOutcome {
  agreed(agreement: Agreement): void;
  failed(cause: unknown): void;
}

/** Agrees on the wire version and the limits, and proves to each end that the other has the secret. */
export class Handshake implements SideListener {
  readonly #channel: ControlSocket;
  readonly #role: Role;
  readonly #settings: Settings;
  readonly #secret: Uint8Array;
  readonly #outcome: HandshakeOutcome;
  readonly #greetings: Record<Role, Buffer[]> = { dialer: [], listener: [] };
  #expected: ControlMessage['type'] = 'versions';
  #hello: ControlMessage<'hello'> | undefined;

  constructor(
    channel: ControlSocket,
    role: Role,
    settings: Settings,
    secret: Uint8Array,
    outcome: HandshakeOutcome,
  ) {
    this.#channel = channel;
    this.#role = role;
    this.#settings = settings;
    this.#secret = secret;
    this.#outcome = outcome;
    channel.listener = this;
    if (role === 'dialer') this.#greet({ type: 'versions', versions: VERSIONS });
  }

  message(message: ControlMessage, body: Buffer): void {
    if (message.type !== this.#expected)
      throw protocolError(`it sent ${message.type} where ${this.#expected} was due`);
    this.#greetings[this.#role === 'dialer' ? 'listener' : 'dialer'].push(Buffer.from(body));
    if (message.type === 'versions') this.#versionsArrived(message.versions);
    else if (message.type === 'hello') this.#helloArrived(message);
    else if (this.#hello !== undefined) this.#proofArrived(this.#hello);
  }

  ended(cause: unknown): void {
    // A proof under an unrelated key tells the dialer that the secrets differ, and gives it nothing to guess against.
    if (this.#role === 'listener' && codeOf(cause) === 'ERR_RDMA_AUTH') {
      this.#channel.seal = new Seal(randomBytes(32), [], this.#role);
      this.#channel.send({ type: 'proof' });
    }
    this.#outcome.failed(cause);
  }

  #greet(message: ControlMessage): void {
    this.#greetings[this.#role].push(this.#channel.send(message));
  }

  #versionsArrived(versions: number[]): void {
    if (this.#role === 'listener') this.#greet({ type: 'versions', versions: VERSIONS });
    if (!VERSIONS.some((version) => versions.includes(version))) {
      throw new RdmaError(
        'ERR_RDMA_PROTOCOL',
        `The peer speaks wire versions [${versions.join()}], and this end [${VERSIONS.join()}]. Upgrade the older pindown.`,
      );
    }
    const { transport, verify, eagerLimit, maxUnreceived: window, peerTimeout } = this.#settings;
    const [nonce, { pageSize }] = [randomBytes(16).toString('hex'), addon()];
    this.#greet({
      type: 'hello',
      role: this.#role,
      nonce,
      transport,
      verify,
      eagerLimit,
      window,
      peerTimeout,
      pageSize,
    });
    this.#expected = 'hello';
  }

  #helloArrived(hello: ControlMessage<'hello'>): void {
    if (hello.role === this.#role) throw protocolError('it echoes what it is sent');
    this.#hello = hello;
    this.#channel.seal = new Seal(
      this.#secret,
      [...this.#greetings.dialer, ...this.#greetings.listener],
      this.#role,
    );
    if (this.#role === 'dialer') this.#channel.send({ type: 'proof' });
    this.#expected = 'proof';
  }

  #proofArrived(hello: ControlMessage<'hello'>): void {
    if (this.#role === 'listener') this.#channel.send({ type: 'proof' });
    const settings = this.#settings;
    this.#outcome.agreed({
      role: this.#role,
      verify: settings.verify || hello.verify,
      eagerLimit: Math.min(settings.eagerLimit, hello.eagerLimit),
      window: settings.maxUnreceived,
      peerWindow: hello.window,
      peerPageSize: hello.pageSize,
      peerTransport: hello.transport,
      peerTimeout: hello.peerTimeout,
    });
  }
}
