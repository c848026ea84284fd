import { protocolError } from '../errors.js';
import type { FrameReader } from '../wire/frame-reader.js';
import { FrameType } from '../wire/frames.js';
import { PacketHeader as Header } from '../wire/packets.js';
import type { Span } from '../wire/span.js';
import type { PacketLane } from './link.js';
import { Outbox } from './outbox.js';

/** Carries the stream of frames in checksummed packets, never more than the peer has slots for. */
export class PacketStream {
  readonly outbox = new Outbox();
  /** How much of the peer's stream has been verified. */
  received = 0;
  heard = 0;

  #lane: PacketLane | undefined;
  #credits = 0;
  #slotsInUse = 0;
  #slotsToReturn = 0;
  #acknowledgementWanted = false;
  #gathering = false;
  /** The most of the peer's stream that it has been told has arrived. */
  #told = 0;
  /** Once this end is closing: what it had received by then, and where its `closing` frame ends. */
  #closing: { taken: number; frameEnd: number } | undefined;

  attach(lane: PacketLane, peerReceived: number): void {
    this.outbox.acknowledge(peerReceived);
    this.outbox.rewind();
    this.#lane = lane;
    this.#credits = lane.peerSlots;
    this.#slotsInUse = this.#slotsToReturn = 0;
  }

  detach(): void {
    this.#lane = undefined;
  }

  /** Returns false, having changed nothing, if the packet is damaged. */
  accept(lane: PacketLane, packet: Span, length: number, reader: FrameReader): boolean {
    if (length < Header.size || length % 8 !== 0 || !lane.isIntact(packet, length, this.received))
      return false;

    this.#credits += packet.getUint53(Header.credits);
    if (this.#credits > lane.peerSlots) throw protocolError('it returned more credits than it has slots');
    this.outbox.acknowledge(packet.getUint53(Header.acknowledged));
    this.heard++;
    this.#slotsInUse++;
    reader.read(packet, Header.size, length);
    // Only now, because a frame that ends the connection leaves the messages behind it undelivered.
    this.received += length - Header.size;
    return true;
  }

  /** Waiting for a quarter of the slots keeps this work off the path of most messages. */
  reuseSlots(): void {
    if (this.#lane === undefined || this.#slotsInUse * 4 < this.#lane.slots) return;
    this.#lane.reuseSlots(this.#slotsInUse);
    this.#slotsToReturn += this.#slotsInUse;
    this.#slotsInUse = 0;
  }

  /** Tells the peer that this end drops whatever arrives from now on. */
  announceClosing(version: number): void {
    const taken = this.received;
    this.outbox.writeControl({ type: FrameType.closing, taken: version < 2 ? 0 : taken });
    this.#closing = { taken, frameEnd: this.outbox.written };
  }

  /** What has arrived, for a message on the control socket. */
  receipt(): { received: number; taken: number | undefined } {
    return { received: (this.#told = this.received), taken: this.#closing?.taken };
  }

  acknowledgeSoon(): void {
    this.#acknowledgementWanted = true;
  }

  /** The first write of a tick leaves at once, for latency. Those that follow share packets, for rate. */
  push(): void {
    if (!this.#gathering) {
      this.#gathering = true;
      this.flush();
      process.nextTick(this.#endGathering);
    } else if (this.#lane !== undefined && this.outbox.unsent >= this.#lane.packetSize) {
      this.#transmit(this.#lane, this.#lane.packetSize - Header.size);
    }
  }

  flush(): void {
    const lane = this.#lane;
    if (lane === undefined) return;
    this.#transmit(lane, 1);
    // Returning half the slots at a time keeps two idle ends from answering each other for ever.
    const returnCredits = this.#slotsToReturn * 2 >= lane.slots && this.#credits > 0;
    if (returnCredits || (this.#acknowledgementWanted && this.#credits > 1)) this.#sendPacket(lane, 0);
  }

  readonly #endGathering = (): void => {
    this.#gathering = false;
    if (this.outbox.unsent > 0) this.flush();
  };

  /** The last credit is kept for returning credits, or both ends could run out together. */
  #transmit(lane: PacketLane, least: number): void {
    while (this.outbox.unsent >= least && this.#credits > 1) {
      if (!this.#sendPacket(lane, Math.min(this.outbox.unsent, lane.packetSize - Header.size))) return;
    }
  }

  #sendPacket(lane: PacketLane, payload: number): boolean {
    const packet = lane.next();
    if (packet === undefined) return false;
    const position = this.outbox.sent;
    const length = Header.size + payload;
    const closing = this.#closing;
    // The acknowledgement of a dropped message must not overtake the frame that says it was dropped.
    const overtakes = closing !== undefined && position + payload < closing.frameEnd;
    this.#told = overtakes ? Math.max(this.#told, closing.taken) : this.received;
    packet.setUint53(Header.acknowledged, this.#told);
    packet.setUint53(Header.credits, this.#slotsToReturn);
    this.outbox.take(packet.bytes, Header.size, payload);
    this.#credits--;
    this.#slotsToReturn = 0;
    this.#acknowledgementWanted = false;
    lane.send(length, position);
    return true;
  }
}
