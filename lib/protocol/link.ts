import type { Span } from '../wire/span.js';
import type { ReadPairs } from './reads/read-pairs.js';
import type { Lease, Placement } from './lease.js';

export type { Lease, Placement };

export type Direction = 'send' | 'receive';

/** Carries packets in order, each into a slot that the peer has ready. */
export interface PacketLane {
  /** The largest packet, a multiple of 8. */
  readonly packetSize: number;
  /** How many packets each end can hold before it must return credits; at least 4. */
  readonly slots: number;
  readonly peerSlots: number;
  /** Room for the next packet, or nothing until the listener's next `batchEnded`. */
  next(): Span | undefined;
  /** Adds the checksum to that packet, which begins at `position` in the stream, and sends it. */
  send(length: number, position: number): void;
  /** Checks the checksum of the packet that has just arrived. */
  isIntact(packet: Span, length: number, position: number): boolean;
  /** Lets the peer fill the slots of this many packets again, the oldest first. */
  reuseSlots(count: number): void;
}

/** Carries the chunks of large messages in order, each into the memory of one grant. */
export interface ChunkLane {
  readonly chunkSize: number;
  /** How many chunks may be outstanding in each direction. */
  readonly depth: number;
  /** Without a lease, sends an empty chunk, which only uses up the peer's grant. */
  send(lease: Lease | undefined): void;
  receive(lease: Lease): void;
  /** Follows each run of `send` or of `receive`, which the lane may hold until then. */
  flush(): void;
}

/** Finds the memory that a chunk lane can work with. */
export interface LeaseSource {
  /**
   * Covers up to `length` bytes from `offset`, and at least one. Gives nothing only while another
   * lease in that direction is out, so the caller always has a completion to wait for.
   */
  lease(
    direction: Direction,
    bytes: Uint8Array,
    offset: number,
    length: number,
    placement: Placement,
  ): Lease | undefined;
  /** Distrusts the registrations of this buffer. */
  forget(bytes: Uint8Array): void;
}

/** One incarnation of the path to the peer. It never calls its listener from inside a lane's method. */
export interface Link {
  /** Tells this incarnation from earlier ones. Both ends have the same number. */
  readonly epoch: number;
  readonly packets: PacketLane;
  readonly chunks: ChunkLane;
  readonly memory: LeaseSource;
  /** Absent where reads cannot be one-sided. */
  readonly reads?: ReadPairs;
  /** The memory that it has pinned for itself, and that its chunks are using. */
  readonly pinnedBytes: number;
  /** Asks for another `batchEnded` soon, even if nothing arrives. */
  wake(): void;
}

export interface LinkListener {
  /** `slot` is valid until it is reused. */
  packetArrived(slot: Span, length: number): void;
  chunkArrived(length: number): void;
  chunkSent(): void;
  /** Follows each run of the calls above. */
  batchEnded(): void;
}
