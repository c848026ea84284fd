import type { Socket } from 'node:net';
import { addon } from '../binding/addon.js';
import { List, type Linked } from '../common/list.js';
import { RdmaError } from '../api/errors.js';
import type { PendingConnection } from './connect.js';
import type { Peer } from './peer.js';

const AUTHENTICATION_TIMEOUT = 10_000;
const HANDSHAKE_TIMEOUT = 30_000;
/** With more handshakes than this, each new one gives the oldest silent socket only a short time to speak. */
const CROWD = 512;
const CROWDED_TIMEOUT = 3000;
/** With this many, or with this part of the process's descriptors, a stranger gives way at once. */
const MAX_HANDSHAKES = 4096;
const PART_OF_DESCRIPTORS = 3 / 4;

/** A socket's place in a queue of those that have not authenticated. */
interface Place extends Linked<Place> {
  readonly dialer: Dialer;
}

class Dialer {
  readonly socket: Socket;
  readonly pending: PendingConnection;
  readonly timers: NodeJS.Timeout[] = [];
  queue: List<Place> | undefined;
  readonly #place: Place = { previous: undefined, next: undefined, dialer: this };

  constructor(socket: Socket, pending: PendingConnection) {
    this.socket = socket;
    this.pending = pending;
  }

  get silent(): boolean {
    return this.socket.bytesRead === 0;
  }

  moveTo(queue: List<Place> | undefined): void {
    this.queue?.remove(this.#place);
    this.queue = queue;
    queue?.add(this.#place);
  }

  /** Refuses it after `delay`, if it is still `late` then. */
  limit(delay: number, why: string, late: () => boolean): void {
    // Timers run before sockets are read, and this process may be the one that was slow.
    const check = () => {
      if (late()) this.refuse(why);
    };
    this.timers.push(setTimeout(() => setImmediate(check), delay));
  }

  refuse(why: string): void {
    this.pending.cancel(new RdmaError('ERR_RDMA_CONNECT', why));
  }
}

/** A server's handshakes. A herd of honest dialers all get through, and silent sockets cannot lock one out. */
export class Admission {
  readonly #dialers = new Set<Dialer>();
  // Each queue has the oldest first. A dialer that has moved on leaves one only when it comes to the front.
  readonly #new = new List<Place>();
  readonly #warned = new List<Place>();
  readonly #speaking = new List<Place>();

  /** Whether there is room for one more, after closing a stranger's socket if need be. */
  makeRoom(): boolean {
    const most = Math.min(MAX_HANDSHAKES, addon().descriptorLimit() * PART_OF_DESCRIPTORS);
    if (this.#dialers.size < most) return true;
    const victim =
      this.#oldestSilent(this.#warned) ?? this.#oldestSilent(this.#new) ?? this.#oldestSpeaking();
    if (victim === undefined) return false;
    this.#forget(victim);
    victim.refuse(`it had not authenticated, and ${Math.ceil(most)} handshakes were under way`);
    return true;
  }

  /** Watches over a handshake, and calls `admitted` if it succeeds. */
  add(socket: Socket, pending: PendingConnection, admitted: (peer: Peer) => void): void {
    const suspect = this.#dialers.size >= CROWD ? this.#oldestSilent(this.#new) : undefined;
    suspect?.moveTo(this.#warned);
    suspect?.limit(CROWDED_TIMEOUT, 'it sent nothing while the server was crowded', () => suspect.silent);

    const dialer = new Dialer(socket, pending);
    this.#dialers.add(dialer);
    dialer.moveTo(this.#new);
    dialer.limit(AUTHENTICATION_TIMEOUT, 'it did not authenticate within 10 s', () => !pending.authenticated);
    dialer.limit(HANDSHAKE_TIMEOUT, 'its handshake took over 30 s', () => this.#dialers.has(dialer));
    pending.result.then(
      (peer) => {
        this.#forget(dialer);
        admitted(peer);
      },
      () => this.#forget(dialer),
    );
  }

  /** Ends every handshake. The results settle when their sockets have closed. */
  cancel(reason: RdmaError): Promise<Peer>[] {
    return Array.from(this.#dialers, ({ pending }) => {
      pending.cancel(reason);
      return pending.result;
    });
  }

  #oldestSilent(queue: List<Place>): Dialer | undefined {
    while (queue.first?.dialer.silent === false) queue.first.dialer.moveTo(this.#speaking);
    return queue.first?.dialer;
  }

  #oldestSpeaking(): Dialer | undefined {
    const queue = this.#speaking;
    while (queue.first?.dialer.pending.authenticated === true) queue.first.dialer.moveTo(undefined);
    return queue.first?.dialer;
  }

  #forget(dialer: Dialer): void {
    dialer.timers.forEach(clearTimeout);
    dialer.moveTo(undefined);
    this.#dialers.delete(dialer);
  }
}
