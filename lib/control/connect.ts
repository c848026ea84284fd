import type { Socket } from 'node:net';
import { abortable } from '../common/abort.js';
import { report } from '../common/diagnostics.js';
import { concerning } from '../api/errors.js';
import type { Settings } from '../api/options.js';
import { ControlSocket } from './control-socket.js';
import { shakeHands, type Agreement, type Introduction } from './handshake.js';
import type { Peer } from './peer.js';

/** Takes a socket that has passed its handshake into the context, and starts on its first link. */
type Adopt = (control: ControlSocket, agreement: Agreement) => Peer;

/** A connection on its way from a bare socket to a proved link. */
export class PendingConnection {
  /** An ERR_RDMA_CONNECT from here has only a clause for a message, which the dialer completes. */
  readonly result: Promise<Peer>;
  readonly #control: ControlSocket;
  readonly #cancellation = new AbortController();
  #peer: Peer | undefined;

  constructor(socket: Socket, settings: Settings, introduction: Introduction, adopt: Adopt) {
    this.#control = new ControlSocket(socket);
    this.result = this.#establish(settings, introduction, adopt);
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

  async #establish(settings: Settings, introduction: Introduction, adopt: Adopt): Promise<Peer> {
    const [control, { signal }] = [this.#control, this.#cancellation];
    const { remoteAddress, remotePort } = control.socket;
    try {
      const agreement = await abortable(shakeHands(control, settings, introduction), signal);
      signal.throwIfAborted();
      this.#peer = adopt(control, agreement);
      await abortable(this.#peer.established.promise, signal);
      signal.throwIfAborted();
      return this.#peer;
    } catch (error) {
      if (introduction.role === 'listener')
        report('refuse', { remoteAddress, remotePort }, concerning(introduction.peer, error));
      this.#peer?.session.destroy();
      if (signal.aborted || control.listener !== undefined) control.close(false);
      await control.closed;
      throw error;
    }
  }
}
