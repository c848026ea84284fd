import type { Platform } from '../common/platform.js';
import { Ring } from '../common/ring.js';
import { stillHas } from '../common/watched-bytes.js';
import type { ChunkLane, Lease, LeaseSource, LinkListener, PacketLane } from '../protocol/link.js';
import { PacketHeader } from '../wire/packets.js';
import { LaneSeal, TAG_SIZE, type LaneName } from '../wire/seal.js';
import type { Span } from '../wire/span.js';
import type { Role } from '../wire/terms.js';
import type { ProvedLink } from './transport.js';

/** After sealing this much, an end turns to its notices and its peer's chunks, so that both ends work at once. */
const MAX_STEP = 512 * 1024;

type Seals = readonly [outgoing: LaneSeal, incoming: LaneSeal];

/** Seals each packet in its slot. The inner lane's checksum stays in front, and covers the sealed bytes. */
class SealedPackets implements PacketLane {
  readonly packetSize: number;
  readonly slots: number;
  readonly peerSlots: number;
  readonly #inner: PacketLane;
  readonly #outgoing: LaneSeal;
  readonly #incoming: LaneSeal;
  #next: Span | undefined;

  constructor(inner: PacketLane, seals: Seals) {
    this.packetSize = inner.packetSize - TAG_SIZE;
    this.slots = inner.slots;
    this.peerSlots = inner.peerSlots;
    this.#inner = inner;
    [this.#outgoing, this.#incoming] = seals;
  }

  next(): Span | undefined {
    return (this.#next = this.#inner.next());
  }

  send(length: number, position: number): void {
    const { bytes } = this.#next as Span;
    const start = PacketHeader.acknowledged;
    this.#outgoing.apply(bytes, start, bytes, start, length - start);
    this.#inner.send(length + TAG_SIZE, position);
  }

  isIntact(packet: Span, length: number, position: number): boolean {
    const { bytes } = packet;
    const start = PacketHeader.acknowledged;
    return (
      this.#inner.isIntact(packet, length + TAG_SIZE, position) &&
      this.#incoming.apply(bytes, start, bytes, start, length - start)
    );
  }

  reuseSlots(count: number): void {
    this.#inner.reuseSlots(count);
  }
}

/** A block that the inner link moves, and the place that its chunk is sealed from or opened into. */
class SealedLease implements Lease {
  readonly length: number;
  readonly staging: Uint8Array | undefined;
  readonly inner: Lease;
  readonly block: Uint8Array;
  readonly plain: Uint8Array;
  readonly start: number;

  /** Without `bytes`, the holder copies through the block itself. */
  constructor(inner: Lease, bytes: Uint8Array | undefined, offset: number) {
    this.length = inner.length - TAG_SIZE;
    this.inner = inner;
    this.block = inner.staging as Uint8Array;
    this.staging = bytes === undefined ? this.block.subarray(0, this.length) : undefined;
    this.plain = bytes ?? this.block;
    this.start = bytes === undefined ? 0 : offset;
  }

  release(): void {
    this.inner.release();
  }
}

/** Seals a chunk on its way into a block, so that the cipher is also the only copy. */
class SealedChunks implements ChunkLane {
  readonly chunkSize: number;
  readonly depth: number;
  /** Bytes sealed since the link last had a turn. */
  step = 0;
  /** Chunks that have not been reported as sent. */
  leaving = 0;
  readonly #inner: ChunkLane;
  readonly #outgoing: LaneSeal;
  readonly #incoming: LaneSeal;
  readonly #granted = new Ring<SealedLease>();

  constructor(inner: ChunkLane, seals: Seals) {
    this.chunkSize = inner.chunkSize - TAG_SIZE;
    this.depth = inner.depth;
    this.#inner = inner;
    [this.#outgoing, this.#incoming] = seals;
  }

  send(lease: SealedLease | undefined): void {
    if (lease === undefined) this.#outgoing.skip();
    else this.#outgoing.apply(lease.plain, lease.start, lease.block, 0, lease.length);
    this.step += lease?.length ?? 0;
    this.leaving++;
    this.#inner.send(lease?.inner);
  }

  receive(lease: SealedLease): void {
    this.#granted.push(lease);
    this.#inner.receive(lease.inner);
  }

  flush(): void {
    this.#inner.flush();
  }

  /** Opens the next chunk, and gives its length. One that does not open counts as empty, and so is asked for again. */
  open(sealedLength: number): number {
    const lease = this.#granted.shift();
    const length = sealedLength - TAG_SIZE;
    // The application may have shrunk or transferred its buffer.
    if (lease !== undefined && length > 0 && stillHas(lease.plain, lease.start + length))
      return this.#incoming.apply(lease.block, 0, lease.plain, lease.start, length) ? length : 0;
    this.#incoming.skip();
    return 0;
  }
}

/**
 * Wraps a link so that all that it carries is sealed with AES-256-GCM. To the protocol it looks like an adapter that
 * reaches any buffer. It has no one-sided reads, which nobody could seal, so their owner serves them.
 */
export class SealedLink implements ProvedLink {
  readonly epoch: number;
  readonly info: ProvedLink['info'];
  readonly packets: SealedPackets;
  readonly chunks: SealedChunks;
  readonly memory: LeaseSource;
  readonly #inner: ProvedLink;

  /** `key` is the connection's, which no other has. */
  constructor(inner: ProvedLink, platform: Platform, key: Uint8Array, role: Role) {
    const { epoch } = inner;
    const seals = (lane: LaneName): Seals => [
      new LaneSeal(platform, key, { epoch, lane, sender: role }, 'seal'),
      new LaneSeal(platform, key, { epoch, lane, sender: role === 'dialer' ? 'listener' : 'dialer' }, 'open'),
    ];
    this.epoch = epoch;
    this.info = inner.info;
    this.#inner = inner;
    this.packets = new SealedPackets(inner.packets, seals('packets'));
    const chunks = (this.chunks = new SealedChunks(inner.chunks, seals('chunks')));
    this.memory = {
      lease(direction, bytes, offset, length, placement) {
        if (direction === 'send' && chunks.step >= MAX_STEP && chunks.leaving > 0) return void inner.wake();
        const lease = inner.memory.lease(direction, bytes, offset, length + TAG_SIZE, 'staged');
        return lease && new SealedLease(lease, placement === 'staged' ? undefined : bytes, offset);
      },
      forget: (bytes) => inner.memory.forget(bytes),
    };
  }

  get pinnedBytes(): number {
    return this.#inner.pinnedBytes;
  }

  wake(): void {
    this.#inner.wake();
  }

  start(listener: LinkListener): void {
    const { chunks } = this;
    this.#inner.start({
      packetArrived: (slot, length) => listener.packetArrived(slot, length - TAG_SIZE),
      chunkArrived: (length) => listener.chunkArrived(chunks.open(length)),
      chunkSent() {
        chunks.leaving--;
        listener.chunkSent();
      },
      batchEnded() {
        chunks.step = 0;
        listener.batchEnded();
      },
    });
  }
}
