import type { PairEnd, RemoteKeys } from '../../wire/exposures.js';
import type { Lease, Placement } from '../lease.js';
import type { ExposedBytes } from './exposed-bytes.js';

// What a link offers for one-sided reads. Each direction has a pair of queues of its own, made when first needed.

/** How a lane's own memory is divided. A batch of reads has one slot: first room for checksums, then for blocks. */
export interface SlotLayout {
  readonly slots: number;
  readonly tableRoom: number;
  readonly blockRoom: number;
  /** The most requests that one batch may post. */
  readonly requests: number;
}

/** Hears of a lane's completions. */
export interface LaneListener {
  /** Everything in the oldest batch has arrived. */
  batchArrived(): void;
  /** The lane has failed or was closed, and touches no memory any more. */
  laneClosed(): void;
}

/** The reading end of a read pair. Its batches complete in order. */
export interface ReadLane {
  readonly layout: SlotLayout;
  /** Its slots, one after another. */
  readonly scratch: Buffer;
  /** The most bytes in one read, in whole blocks. */
  readonly largestRead: number;
  readonly end: PairEnd;
  connect(peer: PairEnd): Promise<void>;
  /** As `LeaseSource`, for memory to be read into. */
  lease(bytes: Uint8Array, offset: number, length: number, placement: Placement): Lease | undefined;
  forget(bytes: Uint8Array): void;
  /** Adds one request to the batch: into `scratch` at an offset, or two at most, into the start of a lease. */
  read(into: number | Lease, length: number, key: number, address: number, last: boolean): void;
  /** Posts the batches that are complete. A refusal closes the lane, on a tick of its own. */
  flush(): void;
  /** On return it touches no memory, and its listener has been told. */
  close(): void;
}

/** One link's read pairs. They close with the link. */
export interface ReadPairs {
  /** Registers the bytes with the link's device, unless they are already. Gives nothing if they cannot be. */
  keysOf(exposed: ExposedBytes): Promise<RemoteKeys | undefined>;
  /** The pages of this registration may be stale, so the next `keysOf` should register afresh. */
  distrust(exposed: ExposedBytes, generation: number): void;
  /** Makes the pair that the peer reads through, in place of any earlier one. Gives nothing if it cannot. */
  admit(peer: PairEnd): Promise<PairEnd | undefined>;
  /** Makes the pair that this end reads through, in place of any earlier one. Gives nothing if it cannot. */
  createLane(listener: LaneListener): ReadLane | undefined;
}
