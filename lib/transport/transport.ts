import type { Link, LinkListener } from '../protocol/link.js';
import type { ControlMessage, SetupType } from '../wire/messages.js';
import type { OfferedPort } from '../wire/ports.js';
import type { Role } from '../wire/terms.js';

/** A link that is ready for use. It holds back what arrives until it is started. */
export interface ProvedLink extends Link {
  readonly info: { transport: 'rdma' | 'tcp'; device?: string; mtu?: number };
  start(listener: LinkListener): void;
}

/** Something that is closed when its epoch is left. */
export interface EpochResource {
  close(): void;
  /** Handles what has already arrived, which a message on the control socket may have overtaken. */
  drain?(): void;
}

/** A transport's means of building one epoch's link with the peer. Once the epoch is left, no wait resolves. */
export interface Negotiation {
  readonly epoch: number;
  readonly role: Role;
  /** Whether the connection has had a link before. */
  readonly rebuilding: boolean;
  /** Whether TCP may be used if RDMA cannot. */
  readonly mayFallBack: boolean;
  /** What it is waiting for, for the message of a timeout. */
  stage: string;
  send(message: ControlMessage<SetupType>): void;
  /** The peer's next message, which must be of one of these types. */
  next<Type extends SetupType>(...types: Type[]): Promise<ControlMessage<Type>>;
  sleep(milliseconds: number): Promise<void>;
  /** Makes a resource for this epoch. Throws if the epoch has been left. */
  own<Resource extends EpochResource>(make: () => Resource): Resource;
  /** Leaves the epoch because its link has failed, during the building or at any later time. */
  fail(reason: string): void;
}

/** The two `offer` messages of an epoch. */
export interface Offers {
  readonly own: ControlMessage<'offer'>;
  readonly peer: ControlMessage<'offer'>;
}

/** One way of carrying a connection's links. */
export interface Transport {
  /** What to offer the peer. Throws the reason if there is nothing. */
  ports(): OfferedPort[];
  /**
   * Resolves to a link, or to the reason why no try is left. It rejects with an RdmaError if the connection
   * cannot go on, and with any other error if a later epoch may do better.
   */
  build(negotiation: Negotiation, offers: Offers): Promise<ProvedLink | string>;
  /** Sets aside what the next link needs, so that a shortage shows now. */
  reserve?(): void;
  /** Gives back what was set aside. */
  release?(): void;
}
