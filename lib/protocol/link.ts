export type Direction = 'send' | 'receive';

/** How to reach a buffer: by a registration that is kept, by one that is not, or by copying. */
export type Placement = 'cached' | 'once' | 'staged';

/** Memory that a link can move one chunk from or into. */
export interface Lease {
  readonly length: number;
  /** When set, the link moves these bytes instead of the buffer's, and the holder does the copying. */
  readonly staging: Uint8Array | undefined;
  release(): void;
}

/**
 * One incarnation of the path to the peer: an ordered lane of packets and an ordered lane of chunks.
 * It never calls its listener from inside one of these methods.
 */
export interface Link {
  /** Tells this incarnation from earlier ones. Both ends have the same number. */
  readonly epoch: number;
  /** The largest packet, a multiple of 8. */
  readonly packetSize: number;
  /** How many packets each end can hold before it must return credits; at least 4. */
  readonly slots: number;
  readonly peerSlots: number;
  readonly chunkSize: number;
  /** How many chunks may be outstanding in each direction. */
  readonly depth: number;

  /** Room for the next packet, or nothing until the listener's next `batchEnded`. */
  nextPacket(): Buffer | undefined;
  sendPacket(length: number): void;
  /** Lets the peer fill the slots of this many packets again, the oldest first. */
  reuseSlots(count: number): void;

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
  /** Without a lease, sends an empty chunk, which only uses up the peer's grant. */
  sendChunk(lease: Lease | undefined): void;
  receiveChunk(lease: Lease): void;
}

export interface LinkListener {
  /** `slot` is valid only during the call. */
  packetArrived(slot: Buffer, length: number): void;
  chunkArrived(length: number): void;
  chunkSent(): void;
  /** Follows each run of the calls above. */
  batchEnded(): void;
}

/** What the protocol needs from the machine. */
export interface Platform {
  readonly pageSize: number;
  checksum(bytes: Uint8Array, start: number, end: number, number: number, offset: number): bigint;
  addressOf(bytes: Uint8Array): bigint;
}

/** What the two ends agreed in the handshake, and this end's own limits. */
export interface Terms {
  readonly verify: boolean;
  readonly eagerLimit: number;
  readonly window: number;
  readonly peerWindow: number;
  readonly peerPageSize: number;
}
