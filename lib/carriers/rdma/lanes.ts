import { addon } from '../../binding/addon.js';
import { INLINE_SIZE } from '../../binding/defaults.js';
import { Opcode, SendFlag, WorkList } from '../../binding/work-list.js';
import type { RegisteredLease } from '../../memory/chunk-memory.js';
import type { ConnectionBuffers } from '../../memory/connection-buffers.js';
import type { ChunkLane, Direction, PacketLane } from '../../protocol/link.js';
import { isIntact, sealPacket } from '../../wire/packets.js';
import { Span } from '../../wire/span.js';

/** A request's id is its kind. A packet's also counts the packets sent up to it, which its completion frees. */
export const WorkId = { packetIn: 0, chunkIn: 1, chunkOut: 2, packetOut: 3 } as const;

/** Posts the first `length` cells of a work list to a lane's queue pair. A refusal breaks the link. */
type Post = (direction: Direction, cells: Float64Array, length: number) => void;

const work = new WorkList();

/** Packets on a queue pair of their own, from and into the connection's slots, which are used in rotation. */
export class RdmaPacketLane implements PacketLane {
  readonly slots: number;
  packetSize = 0;
  peerSlots = 0;
  /** How many of the packets sent have left their slots. */
  freed = 0;
  readonly #epoch: number;
  readonly #buffers: ConnectionBuffers;
  readonly #post: Post;
  readonly #sendSpans: Span[];
  readonly #receiveSpans: Span[];
  #posted = 0;
  #sent = 0;

  constructor(epoch: number, buffers: ConnectionBuffers, post: Post) {
    const { sendSlots, receiveSlots } = buffers.geometry;
    this.slots = receiveSlots;
    this.#epoch = epoch;
    this.#buffers = buffers;
    this.#post = post;
    this.#sendSpans = Array.from({ length: sendSlots }, (_, at) => new Span(buffers.sendSlot(at).bytes));
    this.#receiveSpans = Array.from(
      { length: receiveSlots },
      (_, at) => new Span(buffers.receiveSlot(at).bytes),
    );
  }

  get probed(): boolean {
    return this.#sent > 0;
  }

  /** The slot that the packet with this number, counted from 0, has arrived in. */
  slotOf(packet: number): Span {
    return this.#receiveSpans[packet % this.slots] as Span;
  }

  next(): Span | undefined {
    const { length } = this.#sendSpans;
    return this.#sent - this.freed < length ? this.#sendSpans[this.#sent % length] : undefined;
  }

  send(length: number, position: number): void {
    sealPacket(addon(), this.next() as Span, length, this.#epoch, position);
    // One completion frees half the slots.
    const signaled = (this.#sent + 1) % (this.#sendSpans.length / 2) === 0 ? SendFlag.signaled : 0;
    this.#postPacket(length, signaled | (length <= INLINE_SIZE.packet ? SendFlag.inline : 0));
  }

  probe(length: number): void {
    this.#postPacket(length, SendFlag.signaled);
  }

  isIntact(packet: Span, length: number, position: number): boolean {
    return isIntact(addon(), packet, length, this.#epoch, position);
  }

  reuseSlots(count: number): void {
    for (let left = count; left > 0; left--) {
      const { region, offset, bytes } = this.#buffers.receiveSlot(this.#posted++);
      work.add(WorkId.packetIn);
      work.segment(region.id, offset, bytes.length);
    }
    this.#post('receive', work.cells, work.take());
  }

  #postPacket(length: number, flags: number): void {
    const { region, offset } = this.#buffers.sendSlot(this.#sent++);
    work.add(WorkId.packetOut + this.#sent, Opcode.send, flags);
    work.segment(region.id, offset, length);
    this.#post('send', work.cells, work.take());
  }
}

/** Chunks on a queue pair of their own, each sent into the receive that the peer has posted for its grant. */
export class RdmaChunkLane implements ChunkLane {
  readonly chunkSize: number;
  readonly depth: number;
  readonly #work = { send: new WorkList(), receive: new WorkList() };
  readonly #post: Post;

  constructor(chunkSize: number, depth: number, post: Post) {
    this.chunkSize = chunkSize;
    this.depth = depth;
    this.#post = post;
  }

  send(lease: RegisteredLease | undefined): void {
    this.#work.send.add(WorkId.chunkOut, Opcode.send, SendFlag.signaled);
    if (lease !== undefined) addPieces(this.#work.send, lease);
  }

  receive(lease: RegisteredLease): void {
    this.#work.receive.add(WorkId.chunkIn);
    addPieces(this.#work.receive, lease);
  }

  flush(): void {
    const { send, receive } = this.#work;
    if (send.length > 0) this.#post('send', send.cells, send.take());
    if (receive.length > 0) this.#post('receive', receive.cells, receive.take());
  }
}

function addPieces(list: WorkList, { pieces }: RegisteredLease): void {
  for (const { region, offset, length } of pieces) list.segment(region.id, offset, length);
}
