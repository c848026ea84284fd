import type { Transport, ProvedLink } from '../transport/transport.js';
import { TcpTransport } from '../transport/tcp/tcp-transport.js';
import { afterMicrotasks, type Clock } from '../common/clock.js';
import { Deferred } from '../common/deferred.js';
import { report } from '../common/diagnostics.js';
import { MAX_TEXT } from '../common/schema.js';
import { RdmaError, messageOf, protocolError } from '../api/errors.js';
import type { SessionHost, SessionServices } from '../protocol/session-state.js';
import { Session } from '../protocol/session.js';
import type { Settings } from '../api/options.js';
import type { Connection } from '../api/types.js';
import { isSetupMessage, type ControlMessage } from '../wire/messages.js';
import type { ControlListener, ControlSocket } from './control-socket.js';
import type { Agreement } from './handshake.js';
import type { HostWatch } from './liveness.js';
import { Supervisor, type SupervisedParts } from './supervisor.js';

/** What a connection needs of its context. The simulation supplies its own. */
export interface ContextServices extends SessionServices {
  readonly settings: Settings;
  rdmaTransport(control: ControlSocket, rebuild: () => void): Transport;
  liveness(control: ControlSocket, agreement: Agreement): HostWatch;
  fellBack(reason: string): void;
}

/** The other end of a connection, as its control socket tells of it: routes its messages, and says how it was lost. */
export class Peer implements ControlListener, SessionHost, SupervisedParts {
  readonly settings: Settings;
  readonly clock: Clock;
  readonly agreement: Agreement;
  readonly control: ControlSocket;
  readonly liveness: HostWatch;
  readonly transports: { rdma: Transport; tcp: TcpTransport };
  readonly session: Session;
  readonly supervisor: Supervisor;
  readonly info: Connection['info'];
  /** Resolves when the first link is up, and rejects if the connection ends before that. */
  readonly established = new Deferred<void>();
  /** Broken links that were rebuilt. */
  reconnects = 0;
  readonly #services: ContextServices;

  constructor(services: ContextServices, control: ControlSocket, agreement: Agreement) {
    const { remoteAddress = '', remotePort = 0 } = control.socket;
    this.#services = services;
    this.settings = services.settings;
    this.clock = services.clock;
    this.agreement = agreement;
    this.control = control;
    this.info = { transport: 'tcp', verify: agreement.verify, encrypted: true, remoteAddress, remotePort };
    this.liveness = services.liveness(control, agreement);
    this.transports = {
      rdma: services.rdmaTransport(control, () => this.supervisor.rebuild()),
      tcp: new TcpTransport(control.write.bind(control), services.platform),
    };
    this.session = new Session(this, agreement, services);
    this.supervisor = new Supervisor(this);
    control.listener = this;
    // Whoever waits for it may have been cancelled first.
    this.established.promise.catch(() => undefined);
  }

  send(message: ControlMessage): void {
    this.control.send(message);
  }

  message(message: ControlMessage): void {
    if (isSetupMessage(message)) {
      this.supervisor.messageArrived(message);
      // What follows may need the link that this message completes.
      this.control.waitForMicrotasks();
    } else if (message.type === 'suspend' || message.type === 'resume') {
      this.supervisor.drain();
      this.supervisor.setSuspended('peer', message.type === 'suspend' ? message.timeout : undefined);
    } else if (message.type === 'goodbye') {
      this.session.closing.goodbyeArrived(message.taken);
    } else if (message.type === 'abort') {
      this.#afterDraining(() => this.#aborted(message));
    } else {
      throw protocolError(`it sent ${message.type} out of turn`);
    }
  }

  data(kind: number, body: Buffer, rest: number): void {
    this.transports.tcp.link?.recordArrived(kind, body, rest);
  }

  dataEnded(): void {
    this.transports.tcp.link?.readEnded();
  }

  ended(cause: unknown): void {
    const how =
      cause === undefined ? 'it went away without closing' : `its socket failed (${messageOf(cause)})`;
    if (cause instanceof RdmaError) this.session.fail(cause);
    else this.#afterDraining(() => this.lose(how, cause));
  }

  linkUp({ info }: ProvedLink, obstacle: string, repaired: boolean): void {
    Object.assign(this.info, info, {
      encrypted: info.transport === 'tcp' || this.agreement.sealKey !== undefined,
    });
    const first = this.supervisor.transport === undefined;
    if (first && info.transport === 'tcp' && this.settings.transport === 'auto')
      this.#services.fellBack(obstacle);
    if (repaired) {
      this.reconnects++;
      this.#services.counters.reconnects++;
    }
    if (first) report('connect', this.info);
    report('link-up', this.info);
    this.established.resolve();
  }

  linkDown(reason: string): void {
    report('link-down', this.info, new RdmaError('ERR_RDMA_VERBS', `The link failed: ${reason}.`));
  }

  replaceLink(reason: string): void {
    this.supervisor.linkFailed(reason);
  }

  rebuildLink(): void {
    this.supervisor.rebuild();
  }

  sendGoodbye(): void {
    this.send({ type: 'goodbye', taken: this.session.closing.taken });
  }

  shutDown(error: RdmaError | undefined): void {
    this.supervisor.close();
    if (error !== undefined) {
      this.send({
        type: 'abort',
        code: error.code,
        reason: error.message.slice(0, MAX_TEXT),
        ...this.session.receipt(),
      });
    }
    this.control.close(error?.code !== 'ERR_RDMA_PEER_LOST' && error?.code !== 'ERR_RDMA_CLOSED');
    this.established.reject(error);
    if (this.supervisor.transport !== undefined) report('close', this.info, error);
  }

  lose(how: string, cause?: unknown): void {
    const { transport, stage, recovery } = this.supervisor;
    if (transport === undefined) {
      this.session.fail(new RdmaError('ERR_RDMA_CONNECT', `while waiting for ${stage}, ${how}`, { cause }));
      return;
    }
    const { device } = this.info;
    const text =
      `Lost the peer ${this.agreement.peer}, over ${device ?? 'TCP'}: ${how}. ` +
      (device === undefined ? '' : `Last completion status: ${recovery.failures || 'IBV_WC_SUCCESS'}. `) +
      'Messages that were not flushed may not have arrived.';
    this.session.fail(new RdmaError('ERR_RDMA_PEER_LOST', text, { cause }));
  }

  /** The socket can overtake the link, and even the probe that brings the link up. */
  #afterDraining(end: () => void): void {
    this.supervisor.drain();
    this.control.listener = undefined;
    afterMicrotasks(() => {
      try {
        end();
      } catch (cause) {
        this.session.crash(cause);
      }
    });
  }

  #aborted(message: ControlMessage<'abort'>): void {
    const { code, reason } = message;
    this.session.receiptArrived(message);
    if (code === 'ERR_RDMA_INTEGRITY' || code === 'ERR_RDMA_PROTOCOL') {
      this.session.fail(new RdmaError(code, `The peer ended the connection, and says: ${reason}`));
    } else {
      this.lose(
        code === 'ERR_RDMA_CLOSED' ? 'it destroyed the connection' : `it gave up, and says: ${reason}`,
      );
    }
  }
}
