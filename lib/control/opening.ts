import type { Socket } from 'node:net';
import { Deferred } from '../common/deferred.js';
import { RdmaError, messageOf } from '../errors.js';
import type { Settings } from '../settings.js';
import { Handshake, type Agreement } from './handshake.js';
import type { Role } from '../wire/seal.js';
import { ControlSocket } from './control-socket.js';
import type { Supervisor } from './supervisor.js';

export interface Opener {
  readonly settings: Settings;
  supervise(channel: ControlSocket, agreement: Agreement): Supervisor;
}

/** A name with several addresses fails with one error for each, and no message of its own. */
function describe(cause: unknown): string {
  return cause instanceof AggregateError ? cause.errors.map(messageOf).join(', ') : messageOf(cause);
}

/** A connection on its way from a bare socket to a proved link. */
export class Opening {
  readonly #result = new Deferred<Supervisor>();
  readonly #channel: ControlSocket;
  #supervisor: Supervisor | undefined;
  #settled = false;

  constructor(opener: Opener, socket: Socket, role: Role, secret: Uint8Array) {
    const channel = (this.#channel = new ControlSocket(socket));
    new Handshake(channel, role, opener.settings, secret, {
      agreed: (agreement) => {
        const supervisor = (this.#supervisor = opener.supervise(channel, agreement));
        void Promise.race([supervisor.established.promise, supervisor.session.closed]).then((error) => {
          if (this.#settled) return;
          this.#settled = true;
          if (supervisor.carrier === undefined) this.#rejectOnceClosed(error);
          else this.#result.resolve(supervisor);
        });
      },
      failed: (cause) => {
        const why = cause === undefined ? 'the peer hung up during the handshake' : describe(cause);
        // A listener has last words for a dialer that it refuses.
        this.#fail(
          cause instanceof RdmaError ? cause : new RdmaError('ERR_RDMA_CONNECT', why, { cause }),
          role === 'listener',
        );
      },
    });
  }

  /** An ERR_RDMA_CONNECT from here has only a clause for a message, which the dialer completes. */
  get result(): Promise<Supervisor> {
    return this.#result.promise;
  }

  get authenticated(): boolean {
    return this.#supervisor !== undefined;
  }

  get stage(): string {
    return (
      this.#supervisor?.stage ??
      (this.#channel.socket.connecting ? 'the TCP connection' : "the peer's handshake")
    );
  }

  cancel(reason: unknown): void {
    if (this.#settled) return;
    this.#supervisor?.session.destroy();
    this.#fail(reason, false);
  }

  #fail(reason: unknown, linger: boolean): void {
    this.#settled = true;
    this.#channel.close(linger);
    this.#rejectOnceClosed(reason);
  }

  #rejectOnceClosed(reason: unknown): void {
    void this.#channel.closed.then(() => {
      this.#result.reject(reason);
    });
  }
}
