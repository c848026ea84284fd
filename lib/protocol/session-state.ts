import type { Clock } from '../common/clock.js';
import type { Counters, Traffic } from '../common/counters.js';
import type { Platform } from '../common/platform.js';
import type { Terms } from '../wire/terms.js';
import type { RdmaError } from '../api/errors.js';
import type { ChunkHasher } from './rendezvous/hasher.js';
import type { EarlyIntake } from './matching/early-intake.js';
import type { ReceiveBlocks } from './lease.js';
import type { Link } from './link.js';
import type { PacketStream } from './packets/packet-stream.js';

/** What a session needs of its context. */
export interface SessionServices {
  readonly platform: Platform;
  readonly counters: Counters;
  readonly clock: Clock;
  readonly hasher: ChunkHasher;
  readonly blocks: ReceiveBlocks;
  readonly intake: EarlyIntake;
  /** Tells the application why a call does not move. */
  readonly warn: (text: string) => void;
}

/** Whoever supplies the links. */
export interface SessionHost {
  /** Closes a link that has failed, detaches it, and later attaches another. */
  replaceLink(reason: string): void;
  /** The same for a link that has not failed. */
  rebuildLink(): void;
  /** Tells the peer, outside the link, that its whole stream has arrived. */
  sendGoodbye(): void;
  /** Closes the link for good. On return it touches no buffer. */
  shutDown(error: RdmaError | undefined): void;
}

/** How far a session is from its end. Only `Closing` changes these. */
export interface ClosingFacts {
  /** Why nothing more can be sent. */
  readonly refusal: RdmaError | undefined;
  /** Why no more messages will come, for a receive that finds none. */
  readonly receiveRefusal: RdmaError | undefined;
  /** Whether this end drops whatever arrives. */
  readonly declining: boolean;
  /** The peer drops the messages that end after this position in the stream. Infinite until it closes. */
  readonly peerTook: number;
}

/** What the parts of one session share. */
export interface SessionState extends SessionServices {
  readonly host: SessionHost;
  readonly terms: Terms;
  readonly packets: PacketStream;
  readonly traffic: Traffic;
  readonly closing: ClosingFacts;
  readonly over: boolean;
  readonly link: Link | undefined;
  /** No new work starts while this is set. */
  readonly paused: boolean;
  /** Carries on with whatever a change from outside the link has made possible. */
  advance(): void;
}
