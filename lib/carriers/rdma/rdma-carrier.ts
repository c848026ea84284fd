import { codeOf, messageOf, protocolError } from '../../errors.js';
import { ConnectionBuffers } from '../../memory/connection-buffers.js';
import type { Settings } from '../../settings.js';
import type { OfferedPort } from '../../wire/messages.js';
import type { Carrier, Negotiation, Offers, ProvedLink } from '../carrier.js';
import type { Adapters } from './adapters.js';
import { choosePaths, describeEnd, type Path, type PathEnd } from './paths.js';
import { RdmaLink } from './rdma-link.js';

/** A probe gets long enough for two retransmissions when there is something else to try, and otherwise for all. */
const PROBE_TIMEOUT = { withAlternative: 2500, alone: 7000 };
/** Chunks in flight, other threads' caches and connections that are shrinking can hold memory for a moment. */
const SHORTAGE_RETRIES = 20;
const SHORTAGE_PAUSE = 50;

function describePath({ local, remote }: Path): string {
  return `from ${describeEnd(local)} to ${describeEnd(remote)}`;
}

function explainNoPath({ own, peer }: Offers, tried: boolean): string {
  if (own.ports.length === 0) return own.reason;
  if (peer.ports.length === 0) return `the peer has no RDMA port to offer: ${peer.reason}`;
  if (tried) return own.reason || `the peer says: ${peer.reason}`;
  const list = (offered: OfferedPort[]) =>
    offered
      .flatMap((port) => port.gids.map((gid) => `${gid.type} ${describeEnd({ port, gid })}`))
      .slice(0, 8)
      .join(', ');
  return `no port here can reach one of the peer's. Here: ${list(own.ports)}. There: ${list(peer.ports)}`;
}

/** In version 2 the dialer names the path, by each end's place in its offer. In version 1 both ends rank alike. */
async function agreeOnPath(negotiation: Negotiation, { own, peer }: Offers, ranked: Path | undefined) {
  const { version, role, epoch } = negotiation;
  if (version < 2 || own.ports.length === 0 || peer.ports.length === 0) return ranked;
  if (role === 'dialer') {
    const name = (ports: OfferedPort[], { port, gid }: PathEnd) => ({
      port: ports.indexOf(port),
      gid: port.gids.indexOf(gid),
    });
    const ends = ranked && {
      dialer: name(own.ports, ranked.local),
      listener: name(peer.ports, ranked.remote),
    };
    negotiation.send({ type: 'path', epoch, ends });
    return ranked;
  }
  const find = (ports: OfferedPort[], name: { port: number; gid: number }): PathEnd => {
    const port = ports[name.port];
    const gid = port?.gids[name.gid];
    if (port === undefined || gid === undefined) throw protocolError('it named a path that was not offered');
    return { port, gid };
  };
  const { ends } = await negotiation.next('path');
  if (ends === undefined) return undefined;
  const [local, remote] = [find(own.ports, ends.listener), find(peer.ports, ends.dialer)];
  const least = (limit: 'mtu' | 'maxMessageSize') => Math.min(local.port[limit], remote.port[limit]);
  return { local, remote, mtu: least('mtu'), maxMessageSize: least('maxMessageSize') };
}

/** Builds one connection's RDMA links: agrees on a path, connects queue pairs on it, and proves them. */
export class RdmaCarrier implements Carrier {
  readonly #adapters: Adapters;
  readonly #settings: Settings;
  readonly #socketAddress: string | undefined;
  readonly #rebuild: () => void;
  /** The device of the latest link. */
  #device: string | undefined;
  /** Buffers that outlive their link, or were set aside for the next. */
  #kept: { device: string; buffers: ConnectionBuffers } | undefined;

  /** `rebuild` closes the present link and starts on another, without counting a failure. */
  constructor(
    adapters: Adapters,
    settings: Settings,
    socketAddress: string | undefined,
    rebuild: () => void,
  ) {
    this.#adapters = adapters;
    this.#settings = settings;
    this.#socketAddress = socketAddress;
    this.#rebuild = rebuild;
  }

  ports(): OfferedPort[] {
    return this.#adapters.ports(this.#socketAddress);
  }

  async build(negotiation: Negotiation, offers: Offers): Promise<ProvedLink | string> {
    const { role, rebuilding, mayFallBack, epoch } = negotiation;
    const { tries } = role === 'dialer' ? offers.own : offers.peer;
    const paths = choosePaths(offers.own.ports, offers.peer.ports, role);
    // A first connection tries each path once. A broken one goes round them until its time is up.
    const path = await agreeOnPath(negotiation, offers, paths[rebuilding ? tries % paths.length : tries]);
    if (path === undefined) return explainNoPath(offers, paths.length > 0);

    negotiation.stage = `queue pairs ${describePath(path)}`;
    const link = await this.#createLink(negotiation, path);
    negotiation.send(link.description);
    const queues = await negotiation.next('queues');
    try {
      link.connect(queues);
    } catch (cause) {
      throw new Error(`${negotiation.stage} could not be connected (${messageOf(cause)})`, { cause });
    }
    negotiation.send({ type: 'ready', epoch });
    await negotiation.next('ready');

    negotiation.stage = `a packet of the path's MTU, ${path.mtu} bytes, ${describePath(path)}`;
    const timeout = PROBE_TIMEOUT[paths.length > 1 || mayFallBack ? 'withAlternative' : 'alone'];
    void negotiation.sleep(timeout).then(() => {
      link.drain();
      if (link.probing) link.break('no answer; check the MTU of every interface and switch on the way');
    });
    await link.probe();
    this.#device = path.local.port.device;
    return link;
  }

  reserve(): void {
    const device = this.#device;
    if (device !== undefined) this.#kept = { device, buffers: this.#takeBuffers(device) };
  }

  release(): void {
    this.#kept?.buffers.close();
    this.#kept = undefined;
  }

  async #createLink(negotiation: Negotiation, path: Path): Promise<RdmaLink> {
    const { device } = path.local.port;
    let buffers: ConnectionBuffers | undefined;
    const held = { close: () => void (this.#kept?.buffers === buffers || buffers?.close()) };
    negotiation.own(() => held);
    for (let retries = SHORTAGE_RETRIES; ; retries--) {
      try {
        const link: RdmaLink = negotiation.own(
          () =>
            new RdmaLink({
              epoch: negotiation.epoch,
              settings: this.#settings,
              path,
              adapter: this.#adapters.get(device),
              buffers: (buffers ??= this.#takeBuffers(device)),
              broken(reason) {
                const lost = link.probing ? `${negotiation.stage} did not get through (${reason})` : reason;
                negotiation.fail(lost);
              },
            }),
        );
        return link;
      } catch (cause) {
        const shortage = codeOf(cause) === 'ERR_RDMA_PIN_LIMIT';
        if (shortage && retries > 0) await negotiation.sleep(SHORTAGE_PAUSE);
        else if (shortage && !negotiation.rebuilding && !negotiation.mayFallBack) throw cause;
        else throw new Error(messageOf(cause), { cause });
      }
    }
  }

  #takeBuffers(device: string): ConnectionBuffers {
    if (device !== this.#kept?.device) this.release();
    const buffers: ConnectionBuffers =
      this.#kept?.buffers ??
      ConnectionBuffers.take(this.#adapters.get(device).memory.registrar, () => {
        this.#kept = { device, buffers };
        this.#rebuild();
        buffers.shrink();
      });
    this.#kept = undefined;
    return buffers;
  }
}
