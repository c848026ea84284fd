import { NO_BYTES_YET } from '../../common/counters.js';
import { afterMicrotasks, beforeNextStep, nextTick, type Clock } from '../../common/clock.js';
import { protocolError } from '../../api/errors.js';
import type { FrameReader } from '../../wire/frame-reader.js';
import { FrameType } from '../../wire/frames.js';
import { PacketHeader as Header } from '../../wire/packets.js';
import type { Span } from '../../wire/span.js';
import type { Terms } from '../../wire/terms.js';
import type { PacketLane } from '../link.js';
import { traceFrames } from './frame-trace.js';
import { Outbox } from './outbox.js';

/** Sends wait once this much is queued for the link, which also gives the event loop its turn. */
const MAX_UNSENT = 128 * 1024;
/** Up to this much, a small message is copied even so, and only its `send` waits. */
const MAX_COPIED_AHEAD = 512 * 1024;
/** They also wait once this much is unacknowledged, which is more than any link has in flight. */
const MAX_HELD = 2 * 2 ** 20;
/** After this many milliseconds without a packet, the outbox gives back its room. */
const IDLE_TIME = 100;

/** Carries the stream of frames in checksummed packets, never more than the peer has slots for. */
export class PacketStream {
  readonly outbox = new Outbox();
  /** How much of the peer's stream has been verified. */
  received = NO_BYTES_YET;
  heard = 0;

  #lane: PacketLane | undefined;
  #credits = 0;
  #slotsInUse = 0;
  #slotsToReturn = 0;
  #acknowledgementWanted = false;
  #gathering = false;
  #pinged = NO_BYTES_YET;
  /** The most of the peer's stream that it has been told has arrived. */
  #told = NO_BYTES_YET;
  /** No more than `position` is acknowledged until this end's own stream has left up to `until`. */
  #withheld = { position: 0, until: 0 };

  readonly #clock: Clock;
  readonly #vacateSlots: () => void;
  /** Beyond this, the peer is asking for answers that it does not take. */
  readonly #heldLimit: number;
  readonly #trace: ReturnType<typeof traceFrames>;
  #reuseDue = false;
  #stopIdleTimer: (() => void) | undefined;

  /** `vacateSlots` is called before slots are reused, and must copy what is still wanted out of them. */
  constructor({ eagerLimit, window }: Terms, clock: Clock, vacateSlots: () => void) {
    this.#clock = clock;
    this.#vacateSlots = vacateSlots;
    this.#trace = traceFrames(eagerLimit);
    // On each of three channels, a message that costs 128 bytes of the window can earn 64 bytes of answers.
    this.#heldLimit = MAX_HELD + eagerLimit + 1.5 * window + 2 ** 16;
  }

  attach(lane: PacketLane, peerReceived: number): void {
    this.outbox.acknowledge(peerReceived);
    this.outbox.rewind();
    this.#lane = lane;
    this.#credits = lane.peerSlots;
    this.#slotsInUse = this.#slotsToReturn = 0;
  }

  detach(): void {
    this.#lane = undefined;
    this.#vacateSlots();
    this.#stopIdleTimer?.();
    this.#stopIdleTimer = undefined;
  }

  /** Returns false, having changed nothing, if the packet is damaged. */
  accept(lane: PacketLane, packet: Span, length: number, reader: FrameReader): boolean {
    if (length < Header.size || (length & 7) !== 0 || !lane.isIntact(packet, length, this.received))
      return false;

    this.#credits += packet.getUint53(Header.credits);
    if (this.#credits > lane.peerSlots) throw protocolError('it returned more credits than it has slots');
    this.outbox.acknowledge(packet.getPosition(Header.acknowledged));
    this.heard++;
    if (++this.#slotsInUse + this.#slotsToReturn > lane.slots)
      throw protocolError('it sent a packet without a credit');
    this.#trace?.received.packet(packet, length, this.received);
    reader.read(packet, Header.size, length);
    // Only now, because a frame that ends the connection leaves the messages behind it undelivered.
    this.received += length - Header.size;
    if (this.outbox.oversized) this.#checkOutbox();
    return true;
  }

  /** Whether another message may be written. */
  hasRoom(): boolean {
    const { outbox } = this;
    if (outbox.unsent < MAX_UNSENT && outbox.held < MAX_HELD) return true;
    // A backlog that survives a flush is waiting for credits or slots, whose return brings another look.
    this.flush();
    if (outbox.held >= MAX_HELD) this.requestAcknowledgement(outbox.acknowledged + 1);
    return outbox.unsent < MAX_UNSENT && outbox.held < MAX_HELD;
  }

  get hasRoomAhead(): boolean {
    return this.outbox.unsent < MAX_COPIED_AHEAD && this.outbox.held < MAX_HELD;
  }

  /** Makes sure that the peer will acknowledge the stream up to `position`. */
  requestAcknowledgement(position: number): void {
    if (this.#pinged >= position) return;
    this.#pinged = this.outbox.written;
    this.outbox.writeFrame({ type: FrameType.ping });
  }

  /**
   * Waiting for a quarter of the slots keeps this work off the path of most messages. Waiting for the application
   * lets it take its messages straight from them.
   */
  reuseSlotsSoon(): void {
    if (this.#reuseDue || this.#lane === undefined || this.#slotsInUse * 4 < this.#lane.slots) return;
    this.#reuseDue = true;
    beforeNextStep(this.#reuseSlots, afterMicrotasks);
  }

  /** Keeps the acknowledgement of whatever arrives from now on behind the frames that have been written so far. */
  withholdAcknowledgements(): void {
    this.#withheld = { position: this.received, until: this.outbox.written };
  }

  /** How much has arrived, for a message on the control socket. */
  receipt(): number {
    return (this.#told = this.received);
  }

  acknowledgeSoon(): void {
    this.#acknowledgementWanted = true;
  }

  /** The first write of a tick leaves at once, for latency. Those that follow share packets, for rate. */
  push(): void {
    if (!this.#gathering) {
      this.#gathering = true;
      this.flush();
      beforeNextStep(this.#endGathering, nextTick);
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

  readonly #reuseSlots = (): void => {
    this.#reuseDue = false;
    if (this.#lane === undefined || this.#slotsInUse === 0) return;
    this.#vacateSlots();
    this.#lane?.reuseSlots(this.#slotsInUse);
    this.#slotsToReturn += this.#slotsInUse;
    this.#slotsInUse = 0;
    this.flush();
  };

  #checkOutbox(): void {
    const { held, excused } = this.outbox;
    if (held - excused > this.#heldLimit)
      throw protocolError(`it has left ${held} bytes of answers unacknowledged`);
    this.#stopIdleTimer ??= this.#watchForIdleness();
  }

  #watchForIdleness(): () => void {
    const { outbox, heard } = this;
    const { sent } = outbox;
    return this.#clock.after(IDLE_TIME, () => {
      const idle = heard === this.heard && sent === outbox.sent;
      this.#stopIdleTimer = idle ? undefined : this.#watchForIdleness();
      if (!idle || outbox.trim()) return;
      this.requestAcknowledgement(outbox.acknowledged + 1);
      this.flush();
    });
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
    const withheld = this.#withheld;
    this.#told =
      position + payload < withheld.until ? Math.max(this.#told, withheld.position) : this.received;
    packet.setUint53(Header.acknowledged, this.#told);
    packet.setUint53(Header.credits, this.#slotsToReturn);
    this.outbox.take(packet, Header.size, payload);
    this.#credits--;
    this.#slotsToReturn = 0;
    this.#acknowledgementWanted = false;
    this.#trace?.sent.packet(packet, length, position);
    lane.send(length, position);
    if (this.outbox.oversized) this.#stopIdleTimer ??= this.#watchForIdleness();
    return true;
  }
}
