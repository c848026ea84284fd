import { afterMicrotasks } from '../../common/clock.js';
import type { Platform } from '../../common/platform.js';
import { stillHas } from '../../common/watched-bytes.js';
import { RdmaError, protocolError } from '../../api/errors.js';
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

/** A block for large chunks, until a collection takes it. A new one would fault in its pages each time. */
let spare: WeakRef<Uint8Array> | undefined;

/** A chunk to be sent is copied, because a socket cannot give a buffer back early. */
function takeStaging(length: number): Uint8Array {
  if (length <= MAX_DATA_RECORD / 2) return Buffer.allocUnsafe(length);
  const block = spare?.deref() ?? Buffer.allocUnsafeSlow(MAX_DATA_RECORD);
  spare = undefined;
  return block;
}

interface TcpLease extends Lease {
  /** The chunk's place is `start` in `bytes`, which is the application's buffer or a block to copy through. */
  readonly bytes: Uint8Array;
  readonly start: number;
}

function leaseOf(bytes: Uint8Array, start: number, length: number, staged: boolean): TcpLease {
  return {
    bytes,
    start,
    length,
    staging: staged ? bytes.subarray(0, length) : undefined,
    release: nothingToDo,
  };
}

/** Both lanes are records on the control socket. */
class TcpLink implements ProvedLink {
  readonly info = { transport: 'tcp' } as const;
  readonly epoch: number;
  readonly packets: PacketLane;
  readonly chunks: ChunkLane;
  readonly memory: LeaseSource;
  readonly pinnedBytes = 0;
  listener: LinkListener | undefined;
  readonly #granted: TcpLease[] = [];
  /** How much of the first of those has come. */
  #filled = 0;
  /** Whether the listener has been told of anything since the last read ended. */
  #told = false;
  /** Chunks that the socket has not finished with. */
  #writing = 0;

  constructor(epoch: number, write: WriteRecord, platform: Platform) {
    const packet = Span.allocate(PACKET_SIZE);
    this.epoch = epoch;
    this.memory = {
      lease: (direction, bytes, offset, length, placement) => {
        // TLS would copy all the waiting chunks into one new buffer. One at a time stays in the processor's cache.
        if (direction === 'send')
          return this.#writing > 0 ? undefined : leaseOf(takeStaging(length), 0, length, true);
        if (!platform.prepareToWrite(bytes, offset, Math.min(bytes.length, offset + length)))
          throw new RdmaError(
            'ERR_RDMA_VERBS',
            '"into" is read-only memory. Receive into a writable buffer.',
          );
        return placement === 'staged'
          ? leaseOf(Buffer.allocUnsafe(length), 0, length, true)
          : leaseOf(bytes, offset, length, false);
      },
      forget: nothingToDo,
    };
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
      send: (lease: TcpLease | undefined) => {
        this.#writing++;
        write(RecordKind.chunk, lease?.staging ?? Buffer.alloc(0), () => {
          this.#writing--;
          if (lease?.bytes.length === MAX_DATA_RECORD) spare = new WeakRef(lease.bytes);
          this.listener?.chunkSent();
          this.listener?.batchEnded();
        });
      },
      receive: (lease: TcpLease) => void this.#granted.push(lease),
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
    // The application may have shrunk or transferred its buffer, which the protocol finds out.
    if (stillHas(lease.bytes, lease.start + length)) lease.bytes.set(body, lease.start + this.#filled);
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
