import { randomBytes } from 'node:crypto';
import { RdmaError, codeOf, protocolError } from '../api/errors.js';
import type { Settings } from '../api/options.js';
import { addon } from '../binding/addon.js';
import type { ControlMessage } from '../wire/messages.js';
import { Seal, type Role } from '../wire/seal.js';
import { FEATURES, VERSIONS, type Terms } from '../wire/terms.js';
import type { ControlSocket, ControlListener } from './control-socket.js';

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
export class Handshake implements ControlListener {
  readonly #control: ControlSocket;
  readonly #role: Role;
  readonly #settings: Settings;
  readonly #secret: Uint8Array;
  readonly #outcome: HandshakeOutcome;
  readonly #greetings: Record<Role, Buffer[]> = { dialer: [], listener: [] };
  #expected: ControlMessage['type'] = 'versions';
  #version = 0;
  #hello: ControlMessage<'hello'> | undefined;

  constructor(
    control: ControlSocket,
    role: Role,
    settings: Settings,
    secret: Uint8Array,
    outcome: HandshakeOutcome,
  ) {
    this.#control = control;
    this.#role = role;
    this.#settings = settings;
    this.#secret = secret;
    this.#outcome = outcome;
    control.listener = this;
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
      this.#control.seal = new Seal(randomBytes(32), [], this.#role);
      this.#control.send({ type: 'proof' });
    }
    this.#outcome.failed(cause);
  }

  #greet(message: ControlMessage): void {
    this.#greetings[this.#role].push(this.#control.send(message));
  }

  #versionsArrived(versions: number[]): void {
    if (this.#role === 'listener') this.#greet({ type: 'versions', versions: VERSIONS });
    this.#version = Math.max(0, ...VERSIONS.filter((version) => versions.includes(version)));
    if (this.#version === 0) {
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
      features: [...FEATURES],
    });
    this.#expected = 'hello';
  }

  #helloArrived(hello: ControlMessage<'hello'>): void {
    if (hello.role === this.#role) throw protocolError('it echoes what it is sent');
    this.#hello = hello;
    this.#control.seal = new Seal(
      this.#secret,
      [...this.#greetings.dialer, ...this.#greetings.listener],
      this.#role,
    );
    if (this.#role === 'dialer') this.#control.send({ type: 'proof' });
    this.#expected = 'proof';
  }

  #proofArrived(hello: ControlMessage<'hello'>): void {
    if (this.#role === 'listener') this.#control.send({ type: 'proof' });
    const settings = this.#settings;
    this.#outcome.agreed({
      role: this.#role,
      version: this.#version,
      features: new Set(FEATURES.filter((name) => this.#version > 1 && hello.features?.includes(name))),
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
