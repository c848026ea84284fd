import type { Counters } from '../common/counters.js';
import type { PacketStream } from './packet-stream.js';
import type { Link, Platform, Terms } from './link.js';

/** What the parts of one session share. */
export interface Wiring {
  readonly terms: Terms;
  readonly platform: Platform;
  readonly counters: Counters;
  readonly channel: PacketStream;
  link: Link | undefined;
  /** No new work starts while this is set. */
  paused: boolean;
  /** Gives the peer a short grace to answer an abort. The result ends it. */
  startGrace(): () => void;
  /** Carries on with whatever a change from outside the link has made possible. */
  advance(): void;
}
