import type { NativePacketCalls } from '../../../binding/addon.js';
import { Opcode, WorkList } from '../../../binding/work-list.js';
import { Ring } from '../../../common/ring.js';
import type { RegisteredLease } from '../../../memory/chunk-memory.js';
import type { ConnectionBuffers } from '../../../memory/connection-buffers.js';
import type { Block } from '../../../memory/pool.js';
import type { ChunkLane, Direction, PacketLane } from '../../../protocol/link.js';
import { Span } from '../../../wire/span.js';

/** A request's id is its kind. A packet's also counts the packets sent up to it, which its completion frees. */
export const WorkId = { packetIn: 0, chunkIn: 1, chunkOut: 2, packetOut: 3 } as const;

/** Posts the first `length` cells of a work list to a lane's queue pair. A refusal breaks the link. */
type Post = (direction: Direction, cells: Float64Array, length: number) => void;

/** Chunks that are posted together share a completion, up to this many bytes. Each completion may cost a wake-up. */
const MAX_UNSIGNALED = 8 * 2 ** 20;

const work = new WorkList();

interface Slot {
  readonly span: Span;
  readonly region: number;
  readonly offset: number;
}

function slotsOf(count: number, blockAt: (index: number) => Block): Slot[] {
  return Array.from({ length: count }, (_, index) => {
    const { bytes, region, offset } = blockAt(index);
    return { span: new Span(bytes), region: region.id, offset };
  });
}

/** Packets on a queue pair of their own, from and into the connection's slots, which are used in rotation. */
export class RdmaPacketLane implements PacketLane {
  readonly slots: number;
  packetSize = 0;
  peerSlots = 0;
  /** How many of the packets sent have left their slots. */
  freed = 0;
  readonly #calls: NativePacketCalls;
  readonly #post: Post;
  readonly #refused: (error: unknown) => void;
  readonly #sendSlots: Slot[];
  readonly #receiveSlots: Slot[];
  #arrived: Slot;
  #posted = 0;
  #sent = 0;

  constructor(
    calls: NativePacketCalls,
    buffers: ConnectionBuffers,
    post: Post,
    refused: (error: unknown) => void,
  ) {
    const { sendSlots, receiveSlots } = buffers.geometry;
    this.slots = receiveSlots;
    this.#calls = calls;
    this.#post = post;
    this.#refused = refused;
    this.#sendSlots = slotsOf(sendSlots, (index) => buffers.sendSlot(index));
    this.#receiveSlots = slotsOf(receiveSlots, (index) => buffers.receiveSlot(index));
    this.#arrived = inRotation(this.#receiveSlots, 0);
  }

  get probed(): boolean {
    return this.#sent > 0;
  }

  /** Notes that the packet with this number, counted from 0, has arrived, and gives its slot. */
  arrived(packet: number): Span {
    return (this.#arrived = inRotation(this.#receiveSlots, packet)).span;
  }

  next(): Span | undefined {
    return this.#sent - this.freed < this.#sendSlots.length
      ? inRotation(this.#sendSlots, this.#sent).span
      : undefined;
  }

  /** One completion frees half the slots. */
  send(
    length: number,
    position: number,
    signaled = ((this.#sent + 1) & (this.#sendSlots.length / 2 - 1)) === 0,
  ): void {
    const { region, offset } = inRotation(this.#sendSlots, this.#sent++);
    try {
      this.#calls.send(region, offset, length, position, WorkId.packetOut + this.#sent, signaled);
    } catch (error) {
      this.#refused(error);
    }
  }

  probe(length: number): void {
    this.send(length, 0, true);
  }

  isIntact(_packet: Span, length: number, position: number): boolean {
    return this.#calls.isIntact(this.#arrived.region, this.#arrived.offset, length, position);
  }

  reuseSlots(count: number): void {
    for (let left = count; left > 0; left--) {
      const { region, offset, span } = inRotation(this.#receiveSlots, this.#posted++);
      work.add(WorkId.packetIn);
      work.segment(region, offset, span.length);
    }
    this.#post('receive', work.cells, work.take());
  }
}

/** The number of slots is a power of two. */
function inRotation(slots: readonly Slot[], count: number): Slot {
  return slots[count & (slots.length - 1)] as Slot;
}

/** Chunks on a queue pair of their own, each sent into the receive that the peer has posted for its grant. */
export class RdmaChunkLane implements ChunkLane {
  readonly chunkSize: number;
  readonly depth: number;
  readonly #work = { send: new WorkList(), receive: new WorkList() };
  readonly #post: Post;
  /** How many chunks each coming completion stands for. */
  readonly #runs = new Ring<number>();
  #runLength = 0;
  #runBytes = 0;

  constructor(chunkSize: number, depth: number, post: Post) {
    this.chunkSize = chunkSize;
    this.depth = depth;
    this.#post = post;
  }

  send(lease: RegisteredLease | undefined): void {
    this.#work.send.add(WorkId.chunkOut, Opcode.send);
    this.#runLength++;
    if (lease === undefined) return;
    addPieces(this.#work.send, lease);
    this.#runBytes += lease.length;
    if (!lease.cached || this.#runBytes >= MAX_UNSIGNALED) this.#endRun();
  }

  /** Notes a completion of `send`, and gives how many chunks have left with it. */
  completed(): number {
    return this.#runs.shift() ?? 0;
  }

  receive(lease: RegisteredLease): void {
    this.#work.receive.add(WorkId.chunkIn);
    addPieces(this.#work.receive, lease);
  }

  flush(): void {
    const { send, receive } = this.#work;
    if (this.#runLength > 0) this.#endRun();
    if (send.length > 0) this.#post('send', send.cells, send.take());
    if (receive.length > 0) this.#post('receive', receive.cells, receive.take());
  }

  #endRun(): void {
    this.#work.send.signal();
    this.#runs.push(this.#runLength);
    this.#runLength = this.#runBytes = 0;
  }
}

function addPieces(list: WorkList, { pieces }: RegisteredLease): void {
  for (const { region, offset, length } of pieces) list.segment(region.id, offset, length);
}
