import type { Counters } from '../common/counters.js';
import { Deferred } from '../common/deferred.js';
import { RdmaError, messageOf, protocolError } from '../errors.js';
import { ConnectionBuffers } from '../memory/connection-buffers.js';
import type { Link } from '../protocol/link.js';
import { Session, type SessionHost } from '../protocol/session.js';
import type { Settings } from '../settings.js';
import type { Connection } from '../types.js';
import { addon } from '../binding/addon.js';
import type { Adapters } from '../carriers/rdma/adapters.js';
import { Attempt, type AttemptOwner, type Carrier } from './link-setup.js';
import type { Agreement } from './handshake.js';
import { Liveness } from './liveness.js';
import { MAX_TEXT } from '../common/schema.js';
import { type ControlMessage } from '../wire/messages.js';
import type { Path } from '../carriers/rdma/paths.js';
import { Recovery } from './recovery.js';
import type { ControlSocket, SideListener } from './control-socket.js';

const RETRY_PAUSE = 250;

/** What a supervisor needs of its context. */
export interface Surroundings {
  readonly settings: Settings;
  readonly counters: Counters;
  readonly adapters: Adapters;
  fellBack(reason: string): void;
}

/** Keeps a session supplied with a link, through failures and checkpoints, until the peer is lost. */
export class Supervisor implements SessionHost, SideListener, AttemptOwner {
  readonly settings: Settings;
  readonly adapters: Adapters;
  readonly agreement: Agreement;
  readonly channel: ControlSocket;
  readonly listener: Session;
  readonly info: Connection['info'];
  /** Resolves when the first link is up. If the session ends first, it never does. */
  readonly established = new Deferred<void>();
  carrier: Carrier | undefined;

  readonly #surroundings: Surroundings;
  readonly #liveness: Liveness;
  readonly #recovery: Recovery;
  #attempt: Attempt | undefined;
  #epoch = 0;
  /** How long each end has asked the other to wait, while it is suspended. */
  #suspension: { local?: number | undefined; peer?: number | undefined } = {};
  #reserve: ConnectionBuffers | undefined;
  #retry: NodeJS.Timeout | undefined;
  #over = false;

  constructor(surroundings: Surroundings, channel: ControlSocket, agreement: Agreement) {
    const { settings, adapters, counters } = surroundings;
    const { remoteAddress = '', remotePort = 0 } = channel.socket;
    this.#surroundings = surroundings;
    this.settings = settings;
    this.adapters = adapters;
    this.agreement = agreement;
    this.channel = channel;
    this.info = { transport: 'tcp', verify: agreement.verify, remoteAddress, remotePort };
    this.listener = new Session(this, agreement, addon(), counters);
    this.#liveness = new Liveness(channel.socket, Math.min(settings.peerTimeout, agreement.peerTimeout));
    this.#recovery = new Recovery(settings.peerTimeout, (how) => {
      this.#lose(how);
    });
    channel.listener = this;
  }

  get session(): Session {
    return this.listener;
  }

  /** What connecting is waiting for. */
  get stage(): string {
    const stage = this.#suspended ? 'a suspended end to resume' : (this.#attempt?.stage ?? 'another try');
    const { lastFailure } = this.#recovery;
    return lastFailure === '' ? stage : `${stage}, after ${lastFailure}`;
  }

  get #suspended(): boolean {
    return this.#suspension.local !== undefined || this.#suspension.peer !== undefined;
  }

  suspend(timeout: number): void {
    this.#suspension.local = timeout;
    // The last `resume` may have set one aside for a link that the peer has not yet agreed to.
    this.releaseReserve();
    this.channel.send({ type: 'suspend', timeout });
    this.#suspensionChanged();
  }

  /** Pins what the next link needs, so that a shortage shows in `resume`. */
  prepareResume(): void {
    const { device } = this.info;
    if (device === undefined || this.#over) return;
    this.#reserve = ConnectionBuffers.take(this.adapters.get(device).memory.registrar);
  }

  releaseReserve(): void {
    this.#reserve?.close();
    this.#reserve = undefined;
  }

  takeReserve(device: string): ConnectionBuffers | undefined {
    if (device !== this.info.device) this.releaseReserve();
    const reserve = this.#reserve;
    this.#reserve = undefined;
    return reserve;
  }

  /** Also starts a new connection. */
  resume(): void {
    if (this.#suspension.local !== undefined) this.channel.send({ type: 'resume' });
    this.#suspension.local = undefined;
    this.#suspensionChanged();
  }

  message(message: ControlMessage): void {
    switch (message.type) {
      case 'offer':
      case 'queues':
      case 'ready':
        this.#negotiate(message);
        break;
      case 'suspend':
      case 'resume':
        if (message.type === 'resume' && this.#suspension.peer === undefined)
          throw protocolError('it sent resume out of turn');
        this.#suspension.peer = message.type === 'suspend' ? message.timeout : undefined;
        this.#drain();
        this.#suspensionChanged();
        break;
      case 'goodbye':
        this.session.goodbyeArrived();
        break;
      case 'abort':
        this.#aborted(message);
        break;
      default:
        throw protocolError(`it sent ${message.type} out of turn`);
    }
  }

  data(kind: number, body: Buffer): void {
    // Without a link, these are the last records of an epoch that this end has left.
    this.#attempt?.tcpLink?.recordArrived(kind, body);
  }

  dataEnded(): void {
    if (this.#attempt?.tcpLink !== undefined) this.session.batchEnded();
  }

  ended(cause: unknown): void {
    if (cause instanceof RdmaError) {
      this.session.fail(cause);
      return;
    }
    this.#drain();
    this.#lose(
      cause === undefined ? 'it went away without closing' : `its socket failed (${messageOf(cause)})`,
      cause,
    );
  }

  linkUp(link: Link, peerReceived: number, path: Path | undefined, obstacle: string): void {
    const first = this.carrier === undefined;
    this.carrier = this.info.transport = path === undefined ? 'tcp' : 'rdma';
    if (path !== undefined) Object.assign(this.info, { device: path.local.port.device, mtu: path.mtu });
    else if (first && this.settings.transport === 'auto') this.#surroundings.fellBack(obstacle);
    if (this.#recovery.linkUp()) this.#surroundings.counters.reconnects++;
    this.#watchHost(false);
    this.established.resolve();
    this.session.attach(link, peerReceived);
  }

  linkFailed(reason: string): void {
    const wasUp = this.session.link !== undefined;
    this.#fault(reason);
    this.#beginAfter(wasUp || this.carrier === undefined ? 0 : RETRY_PAUSE);
  }

  giveUp(error: RdmaError): void {
    this.session.fail(error);
  }

  replaceLink(reason: string): void {
    this.linkFailed(reason);
  }

  sayGoodbye(): void {
    this.channel.send({ type: 'goodbye' });
  }

  shutDown(error: RdmaError | undefined): void {
    this.#over = true;
    this.#abandon();
    this.releaseReserve();
    this.#recovery.stopWaiting();
    this.#liveness.stop();
    if (error !== undefined) {
      const { received } = this.session.channel;
      this.channel.send({
        type: 'abort',
        code: error.code,
        reason: error.message.slice(0, MAX_TEXT),
        received,
      });
    }
    this.channel.close(error?.code !== 'ERR_RDMA_PEER_LOST' && error?.code !== 'ERR_RDMA_CLOSED');
  }

  #negotiate(message: ControlMessage<'offer' | 'queues' | 'ready'>): void {
    if (this.#suspended || message.epoch < this.#epoch) return;
    if (message.type === 'offer' && (message.epoch > this.#epoch || this.#attempt === undefined)) {
      // Without a reason, nothing failed: suspensions that crossed have left the peer an epoch ahead.
      if (message.reason === '') this.#abandon();
      else if (this.#attempt !== undefined) this.#fault(`the peer reported: ${message.reason}`);
      this.#epoch = message.epoch;
      this.#begin();
    }
    if (this.#over) return;
    if (this.#attempt === undefined || message.epoch !== this.#epoch)
      throw protocolError(`it sent ${message.type} out of turn`);
    this.#attempt.message(message);
  }

  #aborted({ code, reason, received }: ControlMessage<'abort'>): void {
    this.#drain();
    const { outbox } = this.session.channel;
    if (received > outbox.acknowledged) outbox.acknowledge(received);
    if (code === 'ERR_RDMA_INTEGRITY' || code === 'ERR_RDMA_PROTOCOL') {
      this.session.fail(new RdmaError(code, `The peer ended the connection, and says: ${reason}`));
    } else {
      this.#lose(
        code === 'ERR_RDMA_CLOSED' ? 'it destroyed the connection' : `it gave up, and says: ${reason}`,
      );
    }
  }

  #drain(): void {
    this.#attempt?.drain();
  }

  /** Leaves the present epoch. */
  #abandon(): void {
    clearTimeout(this.#retry);
    if (this.#attempt === undefined) return;
    this.#attempt.close();
    this.#attempt = undefined;
    this.#epoch++;
    this.session.detach();
  }

  #fault(reason: string): void {
    const wasUp = this.session.link !== undefined;
    this.#abandon();
    if (wasUp) this.#recovery.linkBroke(reason, this.session.progress, this.#liveness.silence);
    else this.#recovery.attemptFailed(reason, this.carrier !== undefined);
  }

  #beginAfter(pause: number): void {
    if (this.#over) return;
    this.#retry = setTimeout(() => {
      // TCP would back off from a write to a silent host, and so notice its return long after keepalive does.
      if (this.#liveness.silence > 0) this.#beginAfter(RETRY_PAUSE);
      else this.#begin();
    }, pause);
  }

  #begin(): void {
    clearTimeout(this.#retry);
    if (this.#over) return;
    const { received } = this.session.channel;
    const { tries, lastFailure: reason } = this.#recovery;
    this.#attempt = new Attempt(this, { epoch: this.#epoch, tries, received, reason });
  }

  #suspensionChanged(): void {
    if (this.#over) return;
    this.#abandon();
    this.#recovery.stopWaiting();
    this.#watchHost(this.carrier !== undefined);
    const { local, peer } = this.#suspension;
    if (local !== undefined) return;
    if (peer === undefined) this.#begin();
    else this.#recovery.expectResume(peer);
  }

  #watchHost(resuming: boolean): void {
    const { local = 0, peer = 0 } = this.#suspension;
    const { peerTimeout } = this.settings;
    if (this.#suspended) {
      // A checkpointed process's socket answers nothing.
      this.#liveness.expectWithin(Math.max(local, peer, peerTimeout));
    } else if (this.carrier === 'tcp' || resuming) {
      // The kernel's timeout would count a full window, or what went unanswered during a checkpoint, as silence.
      this.#liveness.watchWithin(peerTimeout, () => {
        this.#lose(`its host was silent for ${peerTimeout} ms (peerTimeout)`);
      });
    } else {
      this.#liveness.expectWithin(peerTimeout);
    }
  }

  #lose(how: string, cause?: unknown): void {
    const { remoteAddress, remotePort, device } = this.info;
    if (this.carrier === undefined) {
      this.session.fail(
        new RdmaError('ERR_RDMA_CONNECT', `while waiting for ${this.stage}, ${how}`, { cause }),
      );
      return;
    }
    const { failures } = this.#recovery;
    const text =
      `Lost the peer ${remoteAddress} port ${remotePort}, over ${device ?? 'TCP'}: ${how}. ` +
      (device === undefined ? '' : `Last completion status: ${failures || 'IBV_WC_SUCCESS'}. `) +
      'Messages that were not flushed may not have arrived.';
    this.session.fail(new RdmaError('ERR_RDMA_PEER_LOST', text, { cause }));
  }
}
