import type { Transport, EpochResource, Negotiation, ProvedLink } from '../transport/transport.js';
import { SealedLink } from '../transport/sealed-link.js';
import { addon } from '../binding/addon.js';
import type { Clock } from '../common/clock.js';
import { MAX_TEXT } from '../common/schema.js';
import { RdmaError, messageOf, protocolError } from '../api/errors.js';
import type { Settings } from '../api/options.js';
import type { ControlMessage, SetupType } from '../wire/messages.js';
import type { Role } from '../wire/terms.js';
import type { Agreement } from './handshake.js';

/** Far more messages than an honest peer sends ahead. */
const MAX_UNREAD = 64;

/** What building a link needs of its connection. */
export interface SetupParts {
  readonly settings: Settings;
  readonly agreement: Agreement;
  readonly clock: Clock;
  readonly transports: { readonly rdma: Transport; readonly tcp: Pick<Transport, 'build'> };
  send(message: ControlMessage): void;
}

const outOfTurn = ({ type }: ControlMessage) => protocolError(`it sent ${type} out of turn`);

/** One epoch of a connection: exchanges offers with the peer, has a transport build the link, and closes it in the end. */
export class LinkSetup implements Negotiation {
  readonly epoch: number;
  readonly role: Role;
  readonly rebuilding: boolean;
  readonly mayFallBack: boolean;
  readonly fail: (reason: string) => void;
  stage = "the peer's list of ports";
  readonly #parts: SetupParts;
  readonly #mayUseRdma: boolean;
  readonly #resources: EpochResource[] = [];
  readonly #unread: ControlMessage<SetupType>[] = [];
  #wake: (() => void) | undefined;
  #state: 'building' | 'built' | 'left' = 'building';

  /** `transport` is that of the connection's earlier links, which it keeps to. */
  constructor(
    parts: SetupParts,
    epoch: number,
    transport: 'rdma' | 'tcp' | undefined,
    fail: (reason: string) => void,
  ) {
    const { settings, agreement } = parts;
    const choices = [transport, settings.transport, agreement.peerTransport];
    this.#parts = parts;
    this.epoch = epoch;
    this.role = agreement.role;
    this.rebuilding = transport !== undefined;
    this.mayFallBack = !choices.includes('rdma');
    this.#mayUseRdma = !choices.includes('tcp');
    this.fail = fail;
  }

  /** `offer.reason` says why the last epoch failed. `obstacle` says why a link is not RDMA. */
  async build(offer: Omit<ControlMessage<'offer'>, 'type' | 'epoch' | 'ports'>) {
    const { transports, settings, agreement } = this.#parts;
    const own = this.#offer(offer);
    this.send(own);
    const offers = { own, peer: await this.next('offer') };

    const [here, there] = [settings.transport, agreement.peerTransport];
    let link: ProvedLink | string = this.#mayUseRdma
      ? await transports.rdma.build(this, offers)
      : `the peer's transport is '${there}' and this end's is '${here}'; give both ends the same, or 'auto'`;
    if (typeof link !== 'string' && agreement.sealKey !== undefined)
      link = new SealedLink(link, addon(), agreement.sealKey, this.role);
    const obstacle = typeof link === 'string' ? link : '';
    if (typeof link === 'string' && this.mayFallBack) link = await transports.tcp.build(this, offers);
    if (typeof link === 'string')
      throw this.rebuilding ? new Error(link) : new RdmaError('ERR_RDMA_CONNECT', link);

    if (this.#unread[0] !== undefined) throw outOfTurn(this.#unread[0]);
    if (this.#state === 'building') this.#state = 'built';
    return { link, peerOffer: offers.peer, obstacle };
  }

  messageArrived(message: ControlMessage<SetupType>): void {
    if (this.#state === 'built' || this.#unread.push(message) > MAX_UNREAD) throw outOfTurn(message);
    this.#wake?.();
  }

  send(message: ControlMessage<SetupType>): void {
    if (this.#state !== 'left') this.#parts.send(message);
  }

  async next<Type extends SetupType>(...types: Type[]): Promise<ControlMessage<Type>> {
    let message;
    while (this.#state === 'left' || (message = this.#unread.shift()) === undefined)
      await new Promise<void>((resolve) => (this.#wake = resolve));
    if (!(types as SetupType[]).includes(message.type)) throw outOfTurn(message);
    return message as ControlMessage<Type>;
  }

  sleep(milliseconds: number): Promise<void> {
    return new Promise((resolve) => {
      if (this.#state !== 'left')
        this.#resources.push({ close: this.#parts.clock.after(milliseconds, resolve) });
    });
  }

  own<Resource extends EpochResource>(make: () => Resource): Resource {
    if (this.#state === 'left') throw new Error('the epoch has been left');
    const resource = make();
    this.#resources.push(resource);
    return resource;
  }

  drain(): void {
    for (const resource of this.#resources) resource.drain?.();
  }

  /** Closes the latest first, so that a link goes before the memory that it uses. */
  close(): void {
    this.#state = 'left';
    for (const resource of this.#resources.splice(0).reverse()) resource.close();
  }

  #offer(fields: Parameters<LinkSetup['build']>[0]): ControlMessage<'offer'> {
    const offer = { ...fields, type: 'offer' as const, epoch: this.epoch };
    try {
      const ports = this.#mayUseRdma ? this.#parts.transports.rdma.ports() : [];
      return { ...offer, ports, reason: offer.reason.slice(0, MAX_TEXT) };
    } catch (error) {
      return { ...offer, ports: [], reason: messageOf(error).slice(0, MAX_TEXT) };
    }
  }
}
