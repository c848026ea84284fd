import { RdmaError, codeOf, messageOf, protocolError } from '../errors.js';
import { ConnectionBuffers } from '../memory/connection-buffers.js';
import type { Link, LinkListener } from '../protocol/link.js';
import type { Settings } from '../settings.js';
import type { Adapters } from '../carriers/rdma/adapters.js';
import type { Agreement } from './handshake.js';
import { MAX_TEXT } from '../common/schema.js';
import { type OfferedPort, type ControlMessage } from '../wire/messages.js';
import { choosePaths, describeEnd, type Path } from '../carriers/rdma/paths.js';
import type { ControlSocket } from './control-socket.js';
import { TcpLink } from '../carriers/tcp/tcp-link.js';
import { RdmaLink, type VerbsLinkOwner } from '../carriers/rdma/rdma-link.js';

/** A probe gets long enough for two retransmissions when there is something else to try, and otherwise for all. */
const PROBE_TIMEOUT = { withAlternative: 2500, alone: 7000 };
/** Chunks in flight and other threads' caches can hold memory for a moment. */
const SHORTAGE_RETRIES = 20;
const SHORTAGE_PAUSE = 50;

export type Carrier = 'rdma' | 'tcp';

export interface AttemptOwner {
  readonly settings: Settings;
  readonly agreement: Agreement;
  readonly channel: ControlSocket;
  readonly adapters: Adapters;
  readonly listener: LinkListener;
  /** Fixed by the first link. */
  readonly carrier: Carrier | undefined;
  /** Memory that `resume` has set aside on this device, which the caller now owns. */
  takeReserve(device: string): ConnectionBuffers | undefined;
  /** Without a path the link is TCP, and `obstacle` says why it is not RDMA. */
  linkUp(link: Link, peerReceived: number, path: Path | undefined, obstacle: string): void;
  /** Another attempt may do better. */
  linkFailed(reason: string): void;
  giveUp(error: RdmaError): void;
}

/** One epoch of a connection: agrees on a path with the peer, builds a link on it, proves it, and owns it. */
export class Attempt implements VerbsLinkOwner {
  readonly listener: LinkListener;
  /** What it is waiting for, for the message of a timeout. */
  stage = "the peer's list of ports";
  tcpLink: TcpLink | undefined;
  readonly #owner: AttemptOwner;
  readonly #offer: ControlMessage<'offer'>;
  #expected: 'offer' | 'queues' | 'ready' | undefined = 'offer';
  #peerReceived = 0;
  #peerQueues: ControlMessage<'queues'> | undefined;
  #path: Path | undefined;
  #probeTimeout = PROBE_TIMEOUT.alone;
  #reserve: ConnectionBuffers | undefined;
  #verbsLink: RdmaLink | undefined;
  #timer: NodeJS.Timeout | undefined;
  #closed = false;

  /** `offer.reason` says why the last attempt failed. */
  constructor(owner: AttemptOwner, offer: Omit<ControlMessage<'offer'>, 'type' | 'ports'>) {
    this.#owner = owner;
    this.listener = owner.listener;
    let ports: OfferedPort[] = [];
    let { reason } = offer;
    if (![owner.carrier, owner.settings.transport, owner.agreement.peerTransport].includes('tcp')) {
      try {
        ports = owner.adapters.ports(owner.channel.socket.localAddress);
      } catch (error) {
        reason = messageOf(error);
      }
    }
    this.#offer = { ...offer, type: 'offer', ports, reason: reason.slice(0, MAX_TEXT) };
    owner.channel.send(this.#offer);
  }

  message(message: ControlMessage<'offer' | 'queues' | 'ready'>): void {
    if (message.type !== this.#expected || (message.type === 'ready' && this.#verbsLink === undefined)) {
      throw protocolError(`it sent ${message.type} out of turn`);
    }
    if (message.type === 'offer') {
      this.#offerArrived(message);
    } else if (message.type === 'queues') {
      this.#expected = 'ready';
      this.#peerQueues = message;
      this.#connect();
    } else {
      this.#expected = undefined;
      this.#probe();
    }
  }

  /** Handles what has already arrived, which the end of the socket may have overtaken. */
  drain(): void {
    while (this.#verbsLink?.poll());
  }

  proved(): void {
    clearTimeout(this.#timer);
    if (this.#verbsLink !== undefined)
      this.#owner.linkUp(this.#verbsLink, this.#peerReceived, this.#path, '');
  }

  broken(reason: string): void {
    if (this.#closed) return;
    const probing = this.#expected === undefined && this.#verbsLink?.probeDelivered === false;
    this.#owner.linkFailed(probing ? `${this.stage} did not get through (${reason})` : reason);
  }

  close(): void {
    this.#closed = true;
    clearTimeout(this.#timer);
    this.tcpLink?.close();
    this.#verbsLink?.close();
    this.#reserve?.close();
  }

  #offerArrived(peer: ControlMessage<'offer'>): void {
    const { settings, agreement, carrier, channel } = this.#owner;
    const { epoch, ports } = this.#offer;
    const { tries } = agreement.role === 'dialer' ? this.#offer : peer;
    const paths = choosePaths(ports, peer.ports, agreement.role);
    const mayUseTcp =
      carrier !== 'rdma' && settings.transport !== 'rdma' && agreement.peerTransport !== 'rdma';
    this.#peerReceived = peer.received;
    // A first connection tries each path once. A broken one goes round them until its time is up.
    this.#path = paths[carrier === undefined ? tries : tries % paths.length];
    if (this.#path !== undefined) {
      if (paths.length > 1 || mayUseTcp) this.#probeTimeout = PROBE_TIMEOUT.withAlternative;
      this.#expected = 'queues';
      this.stage = `queue pairs ${describePath(this.#path)}`;
      this.#build(this.#path, SHORTAGE_RETRIES, carrier !== undefined || mayUseTcp);
      return;
    }
    this.#expected = undefined;
    const obstacle = this.#obstacle(peer, paths.length);
    if (mayUseTcp) {
      this.tcpLink = new TcpLink(epoch, channel, this.listener);
      this.#owner.linkUp(this.tcpLink, peer.received, undefined, obstacle);
    } else if (carrier === undefined) {
      this.#owner.giveUp(new RdmaError('ERR_RDMA_CONNECT', obstacle));
    } else {
      this.#owner.linkFailed(obstacle);
    }
  }

  #obstacle(peer: ControlMessage<'offer'>, paths: number): string {
    const { ports, reason } = this.#offer;
    const [here, there] = [this.#owner.settings.transport, this.#owner.agreement.peerTransport];
    if (here === 'tcp' || there === 'tcp')
      return `the peer's transport is '${there}' and this end's is '${here}'; give both ends the same, or 'auto'`;
    if (ports.length === 0) return reason;
    if (peer.ports.length === 0) return `the peer has no RDMA port to offer: ${peer.reason}`;
    if (paths > 0) return reason || `the peer says: ${peer.reason}`;
    const list = (offered: OfferedPort[]) =>
      offered
        .flatMap((port) => port.gids.map((gid) => `${gid.type} ${describeEnd({ port, gid })}`))
        .slice(0, 8)
        .join(', ');
    return `no port here can reach one of the peer's. Here: ${list(ports)}. There: ${list(peer.ports)}`;
  }

  #build(path: Path, retries: number, hasAlternative: boolean): void {
    const owner = this.#owner;
    try {
      const { device } = path.local.port;
      const adapter = owner.adapters.get(device);
      this.#reserve ??= owner.takeReserve(device) ?? ConnectionBuffers.take(adapter.memory.registrar);
      this.#verbsLink = new RdmaLink(this, this.#offer.epoch, owner.settings, path, adapter, this.#reserve);
    } catch (error) {
      if (!(error instanceof RdmaError) || codeOf(error) !== 'ERR_RDMA_PIN_LIMIT')
        owner.linkFailed(messageOf(error));
      else if (retries > 0)
        this.#timer = setTimeout(() => {
          this.#build(path, retries - 1, hasAlternative);
        }, SHORTAGE_PAUSE);
      else if (hasAlternative) owner.linkFailed(error.message);
      else owner.giveUp(error);
      return;
    }
    owner.channel.send(this.#verbsLink.description);
    this.#connect();
  }

  #connect(): void {
    if (this.#verbsLink === undefined || this.#peerQueues === undefined) return;
    try {
      this.#verbsLink.connect(this.#peerQueues);
    } catch (error) {
      this.#owner.linkFailed(`${this.stage} could not be connected (${messageOf(error)})`);
      return;
    }
    this.#owner.channel.send({ type: 'ready', epoch: this.#offer.epoch });
  }

  #probe(): void {
    const [link, path] = [this.#verbsLink, this.#path];
    if (link === undefined || path === undefined) return;
    this.stage = `a packet of the path's MTU, ${path.mtu} bytes, ${describePath(path)}`;
    this.#timer = setTimeout(() => {
      this.drain();
      if (!link.probeDelivered)
        this.broken('no answer; check the MTU of every interface and switch on the way');
    }, this.#probeTimeout);
    link.probe();
  }
}

function describePath({ local, remote }: Path): string {
  return `from ${describeEnd(local)} to ${describeEnd(remote)}`;
}
