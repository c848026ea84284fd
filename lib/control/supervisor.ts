import type { ProvedLink } from '../transport/transport.js';
import { RdmaError, messageOf, protocolError } from '../api/errors.js';
import type { Session } from '../protocol/session.js';
import type { ControlMessage, SetupType } from '../wire/messages.js';
import { LinkSetup, type SetupParts } from './link-setup.js';
import type { HostWatch } from './liveness.js';
import { Recovery } from './recovery.js';

const RETRY_PAUSE = 250;

/** Whether a connection has a link, and if not, why. */
export type LinkState =
  /** The first link is being built. */
  | 'connecting'
  | 'open'
  /** A later link is being built. */
  | 'recovering'
  /** One end or both have let go of their devices. */
  | 'suspended'
  | 'closed';

/** What a supervisor needs of its connection. */
export interface SupervisedParts extends SetupParts {
  readonly session: Session;
  readonly liveness: HostWatch;
  /** `obstacle` says why the link is not RDMA, and `repaired` whether it replaces a broken one. */
  linkUp(link: ProvedLink, obstacle: string, repaired: boolean): void;
  /** A link has broken, or could not be built. */
  linkDown(reason: string): void;
  /** Ends the connection. */
  lose(how: string): void;
}

/** Keeps a session supplied with a link, epoch after epoch, through failures and suspensions. */
export class Supervisor {
  state: LinkState = 'connecting';
  /** Fixed by the first link. */
  transport: 'rdma' | 'tcp' | undefined;
  readonly recovery: Recovery;

  readonly #parts: SupervisedParts;
  /** How long each end has asked the other to wait, while it is suspended. */
  readonly #suspension: { local?: number | undefined; peer?: number | undefined } = {};
  #setup: LinkSetup | undefined;
  #epoch = 0;
  #cancelRetry: (() => void) | undefined;

  constructor(parts: SupervisedParts) {
    this.#parts = parts;
    this.recovery = new Recovery(parts.clock, parts.settings.peerTimeout, (how) => parts.lose(how));
  }

  /** What connecting is waiting for. */
  get stage(): string {
    const stage =
      this.state === 'suspended' ? 'a suspended end to resume' : (this.#setup?.stage ?? 'another try');
    const { lastFailure } = this.recovery;
    return lastFailure === '' ? stage : `${stage}, after ${lastFailure}`;
  }

  /** Notes that an end is suspended for at most `timeout`, or without one that it runs, and builds a link if both do. */
  setSuspended(end: 'local' | 'peer', timeout: number | undefined): void {
    if (this.state === 'closed') return;
    if (end === 'peer' && (timeout ?? this.#suspension.peer) === undefined)
      throw protocolError('it sent resume out of turn');
    if (end === 'local' && (timeout ?? this.#suspension.local) !== undefined)
      this.#parts.send(timeout === undefined ? { type: 'resume' } : { type: 'suspend', timeout });
    this.#suspension[end] = timeout;
    const { local, peer } = this.#suspension;
    this.#leaveEpoch();
    this.recovery.stopWaiting();
    if ((local ?? peer) !== undefined) this.state = 'suspended';
    else this.state = this.transport === undefined ? 'connecting' : 'recovering';
    this.#watchHost(this.transport !== undefined);
    if (this.state !== 'suspended') this.#begin();
    else if (local === undefined && peer !== undefined) this.recovery.expectResume(peer);
  }

  messageArrived(message: ControlMessage<SetupType>): void {
    if (this.state === 'suspended' || message.epoch < this.#epoch) return;
    if (message.type === 'offer' && (message.epoch > this.#epoch || this.#setup === undefined)) {
      // Without a reason, nothing failed: the peer wants new queues, or suspensions crossed on the wire.
      if (message.reason === '') this.#leaveEpoch();
      else if (this.#setup !== undefined) this.#countFailure(`the peer reported: ${message.reason}`);
      this.#epoch = message.epoch;
      this.#begin();
    }
    if (this.state === 'closed') return;
    if (this.#setup === undefined || message.epoch !== this.#epoch)
      throw protocolError(`it sent ${message.type} out of turn`);
    this.#setup.messageArrived(message);
  }

  linkFailed(reason: string): void {
    const pause = this.state === 'recovering' && this.recovery.tries > 0 ? RETRY_PAUSE : 0;
    this.#countFailure(reason);
    this.#beginAfter(pause);
  }

  /** Replaces the link although nothing has failed. */
  rebuild(): void {
    if (this.#setup === undefined) return;
    this.#leaveEpoch();
    this.#begin();
  }

  /** Handles what has already arrived on the link, which a message on the control socket may have overtaken. */
  drain(): void {
    this.#setup?.drain();
  }

  close(): void {
    this.state = 'closed';
    this.#leaveEpoch();
    this.#parts.transports.rdma.release?.();
    this.recovery.stopWaiting();
    this.#parts.liveness.stop();
  }

  #begin(): void {
    this.#cancelRetry?.();
    if (this.state === 'closed') return;
    const { session } = this.#parts;
    const fail = (reason: string) => {
      if (this.#setup === setup) this.linkFailed(reason);
    };
    const setup: LinkSetup = (this.#setup = new LinkSetup(this.#parts, this.#epoch, this.transport, fail));
    const { tries, lastFailure: reason } = this.recovery;
    setup
      .build({ tries, ...session.receipt(), reason })
      .then(
        ({ link, peerOffer, obstacle }) => {
          if (this.#setup === setup) this.#linkUp(link, peerOffer, obstacle);
        },
        (error: unknown) => {
          if (this.#setup === setup && error instanceof RdmaError) session.fail(error);
          else fail(messageOf(error));
        },
      )
      .catch((cause: unknown) => session.crash(cause));
  }

  #linkUp(link: ProvedLink, peerOffer: ControlMessage<'offer'>, obstacle: string): void {
    const { session } = this.#parts;
    this.state = 'open';
    this.#parts.linkUp(link, obstacle, this.recovery.linkUp());
    this.transport = link.info.transport;
    this.#watchHost(false);
    session.attach(link, peerOffer);
    link.start(session.dispatcher);
  }

  #leaveEpoch(): void {
    this.#cancelRetry?.();
    if (this.#setup === undefined) return;
    this.#setup.close();
    this.#setup = undefined;
    this.#epoch++;
    if (this.state === 'open') this.state = 'recovering';
    this.#parts.session.detach();
  }

  #countFailure(reason: string): void {
    const wasUp = this.state === 'open';
    this.#leaveEpoch();
    this.#parts.linkDown(reason);
    if (wasUp) this.recovery.linkBroke(reason, this.#parts.session.progress, this.#parts.liveness.silence);
    else this.recovery.attemptFailed(reason, this.transport !== undefined);
  }

  #beginAfter(pause: number): void {
    if (this.state === 'closed') return;
    this.#cancelRetry = this.#parts.clock.after(pause, () => {
      // TCP would back off from a write to a silent host, and so notice its return long after keepalive does.
      if (this.#parts.liveness.silence > 0) this.#beginAfter(RETRY_PAUSE);
      else this.#begin();
    });
  }

  #watchHost(resuming: boolean): void {
    const { local = 0, peer = 0 } = this.#suspension;
    const { liveness, settings } = this.#parts;
    const { peerTimeout } = settings;
    if (this.state === 'suspended') {
      // A checkpointed process's socket answers nothing.
      liveness.expectWithin(Math.max(local, peer, peerTimeout));
    } else if (this.transport === 'tcp' || resuming) {
      // The kernel's timeout would count a full window, or what went unanswered during a checkpoint, as silence.
      liveness.watchWithin(peerTimeout, () => {
        this.#parts.lose(`its host was silent for ${peerTimeout} ms (peerTimeout)`);
      });
    } else {
      liveness.expectWithin(peerTimeout);
    }
  }
}
