import { RdmaError, protocolError } from '../errors.js';
import { FrameReader, type FrameListener } from '../wire/frame-reader.js';
import { FrameType, type ControlFrame } from '../wire/frames.js';
import type { Span } from '../wire/span.js';
import { Arrival } from './arrival.js';
import { MAX_REPEATS } from './bulk/chunk-receiver.js';
import { closedError, type Closing } from './closing.js';
import type { LinkListener } from './link.js';
import type { Receiver } from './receiver.js';
import type { Sender } from './sender.js';
import type { SessionState } from './session-state.js';

/** The parts of a session that the peer's input goes to. */
interface Parts extends SessionState {
  readonly host: { replaceLink(reason: string): void };
  readonly sender: Sender;
  readonly receiver: Receiver;
  readonly ending: Closing;
  cleanEnd: RdmaError | undefined;
  pump(): void;
  crash(cause: unknown): void;
}

/** Hands what a link reports to the part of the session that it concerns. */
export class Dispatcher implements LinkListener, FrameListener {
  readonly #session: Parts;
  readonly #reader: FrameReader;
  #damagedPackets = 0;

  constructor(session: Parts) {
    this.#session = session;
    this.#reader = new FrameReader(this, session.terms.eagerLimit);
  }

  packetArrived(slot: Span, length: number): void {
    const { link, packets, sender, counters } = this.#session;
    if (link === undefined) return;
    try {
      const { received } = packets;
      if (!packets.accept(link.packets, slot, length, this.#reader)) this.#packetDamaged();
      else if (this.#damagedPackets > 0 && (packets.received > received || sender.delivered)) {
        counters.repaired++;
        this.#damagedPackets = 0;
      }
    } catch (cause) {
      this.#session.crash(cause);
    }
  }

  chunkArrived(length: number): void {
    const { link, receiver } = this.#session;
    try {
      if (link !== undefined) receiver.chunks.landed(link, length);
    } catch (cause) {
      this.#session.crash(cause);
    }
  }

  chunkSent(): void {
    this.#session.sender.chunks.chunkSent();
  }

  batchEnded(): void {
    const session = this.#session;
    if (session.link === undefined) return;
    session.packets.reuseSlots();
    session.pump();
    session.packets.flush();
  }

  eagerArrived(tag: number, size: number, span: Span, start: number): void {
    this.#session.ending.checkNotEnded();
    this.#session.receiver.arrived(new Arrival(tag, size, -1, span, start));
  }

  controlArrived(frame: ControlFrame): void {
    const { link, sender, receiver, ending, packets, terms } = this.#session;
    // A grant or a notice that is replayed from an earlier link speaks of chunks that went down with it.
    switch (frame.type) {
      case FrameType.announce:
        ending.checkNotEnded();
        receiver.announced(frame);
        break;
      case FrameType.grant:
        if (frame.epoch === link?.epoch) sender.chunks.granted(sender.undecided(frame.number), frame);
        break;
      case FrameType.sent:
        if (frame.epoch === link?.epoch) receiver.chunks.noticed(link, frame);
        break;
      case FrameType.done:
        sender.decided(frame.number, 'done');
        break;
      case FrameType.dropped:
        sender.decided(frame.number, frame.closing ? 'declined' : 'cancelled');
        break;
      case FrameType.withdraw:
        receiver.withdrawn(frame.number);
        break;
      case FrameType.window:
        sender.windowReturned(frame.freed);
        break;
      case FrameType.ping:
        packets.acknowledgeSoon();
        break;
      case FrameType.closing:
        ending.begin(closedError('was closed by the peer'));
        // Version 1 does not say, but sends this frame at once, in a packet that acknowledges what it took.
        sender.peerTook(terms.version < 2 ? packets.outbox.acknowledged : frame.taken);
        sender.declineWaiting();
        break;
      case FrameType.end:
        this.#endArrived();
    }
  }

  #endArrived(): void {
    const session = this.#session;
    session.ending.endArrived();
    session.cleanEnd ??= session.ending.refusal;
    if (session.cleanEnd === undefined || !session.receiver.idle) throw protocolError('it ended out of turn');
    session.receiver.end(session.cleanEnd);
  }

  #packetDamaged(): void {
    this.#session.counters.mismatches++;
    if (this.#damagedPackets++ < MAX_REPEATS) {
      this.#session.host.replaceLink('a packet failed verification');
      return;
    }
    throw new RdmaError(
      'ERR_RDMA_INTEGRITY',
      `A packet of small messages failed verification ${this.#damagedPackets} times, each on a new link. ` +
        'Suspect the adapters, the network or the memory of either host.',
    );
  }
}
