import { protocolError } from '../errors.js';
import type { FrameReader } from './frame-reader.js';
import { readUint53, readUint64, writeUint53, writeUint64 } from '../wire/integers.js';
import type { Link, Platform } from './link.js';
import { Outbox } from './outbox.js';

const Header = { checksum: 0, acknowledged: 8, credits: 16, size: 24 } as const;

/** Carries the stream of frames in checksummed packets, never more than the peer has slots for. */
export class PacketStream {
  readonly outbox = new Outbox();
  /** How much of the peer's stream has been verified. */
  received = 0;
  packetsHeard = 0;

  readonly #platform: Platform;
  readonly #reader: FrameReader;
  #link: Link | undefined;
  #credits = 0;
  #slotsInUse = 0;
  #slotsToReturn = 0;
  #acknowledgementWanted = false;
  #gathering = false;

  constructor(platform: Platform, reader: FrameReader) {
    this.#platform = platform;
    this.#reader = reader;
  }

  attach(link: Link, peerReceived: number): void {
    this.outbox.acknowledge(peerReceived);
    this.outbox.rewind();
    this.#link = link;
    this.#credits = link.peerSlots;
    this.#slotsInUse = this.#slotsToReturn = 0;
  }

  detach(): void {
    this.#link = undefined;
  }

  /** Returns false, having changed nothing, if the packet is damaged. */
  accept(link: Link, packet: Buffer, length: number): boolean {
    if (length < Header.size || length % 8 !== 0) return false;
    const checksum = this.#platform.checksum(packet, Header.acknowledged, length, link.epoch, this.received);
    if (checksum !== readUint64(packet, Header.checksum)) return false;

    this.#credits += readUint53(packet, Header.credits);
    if (this.#credits > link.peerSlots) throw protocolError('it returned more credits than it has slots');
    this.outbox.acknowledge(readUint53(packet, Header.acknowledged));
    this.packetsHeard++;
    this.#slotsInUse++;
    this.received += length - Header.size;
    this.#reader.read(packet, Header.size, length);
    return true;
  }

  /** Waiting for a quarter of the slots keeps this work off the path of most messages. */
  reuseSlots(): void {
    if (this.#link === undefined || this.#slotsInUse * 4 < this.#link.slots) return;
    this.#link.reuseSlots(this.#slotsInUse);
    this.#slotsToReturn += this.#slotsInUse;
    this.#slotsInUse = 0;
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
    } else if (this.#link !== undefined && this.outbox.unsent >= this.#link.packetSize) {
      this.#transmit(this.#link, this.#link.packetSize - Header.size);
    }
  }

  flush(): void {
    const link = this.#link;
    if (link === undefined) return;
    this.#transmit(link, 1);
    // Returning half the slots at a time keeps two idle ends from answering each other for ever.
    const returnCredits = this.#slotsToReturn * 2 >= link.slots && this.#credits > 0;
    if (returnCredits || (this.#acknowledgementWanted && this.#credits > 1)) this.#sendPacket(link, 0);
  }

  readonly #endGathering = (): void => {
    this.#gathering = false;
    if (this.outbox.unsent > 0) this.flush();
  };

  /** The last credit is kept for returning credits, or both ends could run out together. */
  #transmit(link: Link, least: number): void {
    while (this.outbox.unsent >= least && this.#credits > 1) {
      if (!this.#sendPacket(link, Math.min(this.outbox.unsent, link.packetSize - Header.size))) return;
    }
  }

  #sendPacket(link: Link, payload: number): boolean {
    const packet = link.nextPacket();
    if (packet === undefined) return false;
    const position = this.outbox.sent;
    const length = Header.size + payload;
    writeUint53(packet, Header.acknowledged, this.received);
    writeUint53(packet, Header.credits, this.#slotsToReturn);
    this.outbox.take(packet, Header.size, payload);
    const checksum = this.#platform.checksum(packet, Header.acknowledged, length, link.epoch, position);
    writeUint64(packet, Header.checksum, checksum);
    this.#credits--;
    this.#slotsToReturn = 0;
    this.#acknowledgementWanted = false;
    link.sendPacket(length);
    return true;
  }
}
