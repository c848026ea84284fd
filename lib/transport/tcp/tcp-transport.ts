import { afterMicrotasks } from '../../common/clock.js';
import type { Platform } from '../../common/platform.js';
import { protocolError } from '../../api/errors.js';
import type { ChunkLane, Lease, LeaseSource, LinkListener, PacketLane } from '../../protocol/link.js';
import { isIntact, addPacketChecksum } from '../../wire/packets.js';
import { MAX_DATA_RECORD, RecordKind } from '../../wire/records.js';
import { Span } from '../../wire/span.js';
import type { Transport, Negotiation, ProvedLink } from '../transport.js';

const PACKET_SIZE = 16 * 1024;
const SLOTS = 64;

/** Writes one record to the control socket, which keeps `body` until it has been written. */
type WriteRecord = (kind: number, body: Uint8Array, written?: () => void) => void;

/** Nothing is registered, so there is nothing to post or to distrust. */
const nothingToDo = (): void => undefined;

/** Idle blocks for large chunks, until a collection takes them. New ones would fault in their pages each time. */
let spare: WeakRef<Buffer[]> | undefined;

function spareBlocks(): Buffer[] {
  let blocks = spare?.deref();
  if (blocks === undefined) spare = new WeakRef((blocks = []));
  return blocks;
}

/** Every chunk is copied, because a socket cannot give a buffer back early. */
class StagedLease implements Lease {
  readonly length: number;
  readonly staging: Buffer;
  /** Whether the socket has yet to write it, which can outlast the link. */
  writing = false;
  readonly #block: Buffer | undefined;

  constructor(length: number) {
    if (length > MAX_DATA_RECORD / 2)
      this.#block = spareBlocks().pop() ?? Buffer.allocUnsafeSlow(MAX_DATA_RECORD);
    this.length = length;
    this.staging = this.#block?.subarray(0, length) ?? Buffer.allocUnsafe(length);
  }

  release(): void {
    if (this.#block !== undefined && !this.writing) spareBlocks().push(this.#block);
  }
}

const copies: LeaseSource = {
  lease: (_direction, _bytes, _offset, length) => new StagedLease(Math.min(length, MAX_DATA_RECORD)),
  forget: nothingToDo,
};

/** Both lanes are records on the control socket. */
class TcpLink implements ProvedLink {
  readonly info = { transport: 'tcp' } as const;
  readonly epoch: number;
  readonly packets: PacketLane;
  readonly chunks: ChunkLane;
  readonly memory = copies;
  readonly pinnedBytes = 0;
  listener: LinkListener | undefined;
  readonly #granted: StagedLease[] = [];
  /** How much of the first of those has come. */
  #filled = 0;
  /** Whether the listener has been told of anything since the last read ended. */
  #told = false;

  constructor(epoch: number, write: WriteRecord, platform: Platform) {
    const packet = Span.allocate(PACKET_SIZE);
    this.epoch = epoch;
    this.packets = {
      packetSize: PACKET_SIZE,
      slots: SLOTS,
      peerSlots: SLOTS,
      next: () => packet,
      send(length, position) {
        addPacketChecksum(platform, packet, length, epoch, position);
        write(RecordKind.packet, Buffer.from(packet.bytes.subarray(0, length)));
      },
      isIntact: (arrived, length, position) => isIntact(platform, arrived, length, epoch, position),
      reuseSlots: nothingToDo,
    };
    this.chunks = {
      chunkSize: MAX_DATA_RECORD,
      depth: 16,
      send: (lease: StagedLease | undefined) => {
        if (lease !== undefined) lease.writing = true;
        write(RecordKind.chunk, lease?.staging ?? Buffer.alloc(0), () => {
          if (lease !== undefined) lease.writing = false;
          this.listener?.chunkSent();
          this.listener?.batchEnded();
        });
      },
      receive: (lease: StagedLease) => void this.#granted.push(lease),
      flush: nothingToDo,
    };
  }

  start(listener: LinkListener): void {
    this.listener = listener;
  }

  wake(): void {
    afterMicrotasks(() => this.listener?.batchEnded());
  }

  recordArrived(kind: number, body: Buffer, rest: number): void {
    // Without a listener, these are the last records of an epoch that this end has left.
    if (this.listener === undefined) return;
    this.#told ||= rest === 0;
    if (kind === RecordKind.packet) {
      this.listener.packetArrived(new Span(body), body.length);
      return;
    }
    const [lease] = this.#granted;
    const length = this.#filled + body.length + rest;
    if (lease === undefined || length > lease.length)
      throw protocolError('it sent a chunk that was not granted');
    lease.staging.set(body, this.#filled);
    this.#filled = rest === 0 ? 0 : length - rest;
    if (rest > 0) return;
    this.#granted.shift();
    this.listener.chunkArrived(length);
  }

  /** TLS gives 16 KiB at a time, so most reads complete nothing. */
  readEnded(): void {
    if (!this.#told) return;
    this.#told = false;
    this.listener?.batchEnded();
  }

  close(): void {
    this.listener = undefined;
    this.#granted.length = 0;
  }
}

/** Carries a connection on its own control socket, so it needs no device. */
export class TcpTransport implements Pick<Transport, 'build'> {
  /** The latest link, which the socket's data records go to. */
  link: TcpLink | undefined;
  readonly #write: WriteRecord;
  readonly #platform: Platform;

  constructor(write: WriteRecord, platform: Platform) {
    this.#write = write;
    this.#platform = platform;
  }

  async build(negotiation: Negotiation): Promise<ProvedLink> {
    return (this.link = negotiation.own(() => new TcpLink(negotiation.epoch, this.#write, this.#platform)));
  }
}
