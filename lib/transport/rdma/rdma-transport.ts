import type { Socket } from 'node:net';
import { codeOf, messageOf } from '../../api/errors.js';
import type { ConnectionBuffers } from '../../memory/connection-buffers.js';
import type { OfferedPort } from '../../wire/ports.js';
import type { Transport, Negotiation, Offers, ProvedLink } from '../transport.js';
import type { Adapter } from './device/adapter.js';
import type { Adapters } from './device/adapters.js';
import { Room } from './device/room.js';
import { PathSearch } from './path/path-search.js';
import { describePath, type Path } from './path/paths.js';
import { RdmaLink } from './link/rdma-link.js';

/** Chunks in flight, other threads' caches and connections that are shrinking can hold memory for a moment. */
const SHORTAGE_RETRIES = 20;
const SHORTAGE_PAUSE = 50;

/** Builds one connection's RDMA links: agrees on a path, connects queue pairs on it, and proves them. */
export class RdmaTransport implements Transport {
  readonly #adapters: Adapters;
  readonly #socketAddress: string | undefined;
  readonly #search: PathSearch;
  readonly #room: Room;

  /** `rebuild` closes the present link and starts on another, without counting a failure. */
  constructor(
    adapters: Adapters,
    { localAddress, remoteAddress = '', remotePort = 0 }: Socket,
    rebuild: () => void,
  ) {
    this.#adapters = adapters;
    this.#socketAddress = localAddress;
    this.#search = new PathSearch(`${remoteAddress} ${remotePort}`);
    this.#room = new Room(adapters, rebuild);
  }

  ports(): OfferedPort[] {
    return this.#adapters.ports(this.#socketAddress);
  }

  async build(negotiation: Negotiation, offers: Offers): Promise<ProvedLink | string> {
    const { epoch } = negotiation;
    const adapters = this.#adapters;
    let proved = false;
    // The fault may be a port that changed without an event.
    negotiation.own(() => ({ close: () => void (proved || adapters.refresh()) }));
    const agreed = await this.#search.agree({ negotiation, offers, adapters });
    if (typeof agreed === 'string') return agreed;
    const { path, patience } = agreed;

    negotiation.stage = `queue pairs ${describePath(path)}`;
    const link = await this.#createLink(negotiation, path);
    negotiation.send(link.description);
    const queues = await negotiation.next('queues');
    try {
      await link.connect(queues);
    } catch (cause) {
      throw new Error(`${negotiation.stage} could not be connected (${messageOf(cause)})`, { cause });
    }
    negotiation.send({ type: 'ready', epoch });
    await negotiation.next('ready');

    negotiation.stage = `a packet of the path's MTU, ${path.mtu} bytes, ${describePath(path)}`;
    void negotiation.sleep(patience).then(() => {
      link.drain();
      if (link.probing) link.onFailure('no answer; check the MTU of every interface and switch on the way');
    });
    await link.probe();
    proved = true;
    this.#search.proved = path;
    this.#room.settle();
    return link;
  }

  reserve(): void {
    this.#room.reserve();
  }

  release(): void {
    this.#room.close();
  }

  async #createLink(negotiation: Negotiation, path: Path): Promise<RdmaLink> {
    const { device } = path.local.port;
    let adapter: Adapter | undefined;
    let buffers: ConnectionBuffers | undefined;
    negotiation.own(() => ({ close: () => buffers && this.#room.vacate() }));
    for (let retries = SHORTAGE_RETRIES; ; retries--) {
      try {
        const link: RdmaLink = negotiation.own(
          () =>
            new RdmaLink({
              epoch: negotiation.epoch,
              settings: this.#adapters.settings,
              path,
              adapter: (adapter ??= this.#adapters.get(device)),
              buffers: (buffers ??= this.#room.take(adapter)),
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
}
