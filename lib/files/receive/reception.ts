import type { Deletion } from '../destination/deletion.js';
import type { Landing } from '../destination/destination.js';
import type { Guards } from '../destination/guards.js';
import type { Policy } from '../destination/policy.js';
import type { FileChannel } from '../protocol/channel.js';
import type { Relay } from '../relay/relay.js';
import type { ArrivalLedger } from './ledger.js';
import type { ListingLimits } from './listing-position.js';

/** What the parts of one transfer's receiving end share. */
export interface Reception {
  channel: FileChannel;
  relay: Relay | undefined;
  landing: Landing;
  limits: ListingLimits;
  policy: Policy;
  ledger: ArrivalLedger;
  guards: Guards;
  deletion: Deletion;
  /** Extras are deleted at the end, not after a survey. */
  deletesLast: boolean;
}
