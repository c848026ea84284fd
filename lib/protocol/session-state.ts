import type { Clock } from '../common/clock.js';
import type { Counters } from '../common/counters.js';
import type { Terms } from '../wire/terms.js';
import type { Link, Platform } from './link.js';
import type { PacketStream } from './packet-stream.js';

/** What a session needs of its context. */
export interface SessionServices {
  readonly platform: Platform;
  readonly counters: Counters;
  readonly clock: Clock;
}

/** What the parts of one session share. */
export interface SessionState extends SessionServices {
  readonly terms: Terms;
  readonly packets: PacketStream;
  readonly link: Link | undefined;
  /** No new work starts while this is set. */
  readonly paused: boolean;
  /** Gives the peer a short grace to answer an abort. The result ends it. */
  startGrace(): () => void;
  /** Carries on with whatever a change from outside the link has made possible. */
  advance(): void;
}
