import { RdmaError, protocolError } from '../api/errors.js';
import { FrameReader, type FrameListener } from '../wire/frame-reader.js';
import { Channel, FrameType, type ProtocolFrame, type RequestChannel } from '../wire/frames.js';
import type { Span } from '../wire/span.js';
import { MAX_REPEATS } from './rendezvous/chunk-receiver.js';
import type { Closing } from './closing.js';
import type { LinkListener } from './link.js';
import type { Receiver } from './matching/receiver.js';
import type { Sender } from './sending/sender.js';
import type { RequestService } from './rpc/service.js';
import type { SessionState } from './session-state.js';

/** The parts of a session that the peer's input goes to. */
interface Parts extends SessionState {
  readonly services: Record<RequestChannel, RequestService>;
  readonly sender: Sender;
  readonly receiver: Receiver;
  readonly closing: Closing;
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
      else if (this.#damagedPackets > 0 && (packets.received > received || sender.flushes.delivered)) {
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
      if (link !== undefined) receiver.large.chunks.landed(length);
    } catch (cause) {
      this.#session.crash(cause);
    }
  }

  chunkSent(): void {
    this.#session.sender.large.chunks.chunkSent();
  }

  batchEnded(): void {
    const session = this.#session;
    const { link, packets, sender, receiver } = session;
    if (link === undefined) return;
    try {
      packets.reuseSlotsSoon();
      session.pump();
      // The peer gets its grants before this end hashes, and its notices after each step, so that both hash at once.
      packets.flush();
      if (!sender.large.chunks.busy && !receiver.large.chunks.busy) return;
      if (sender.large.chunks.busy) sender.large.chunks.notice(link);
      if (receiver.large.chunks.busy) receiver.large.chunks.verify(link);
      session.pump();
      packets.flush();
      if (sender.large.chunks.busy || receiver.large.chunks.busy) link.wake();
    } catch (cause) {
      session.crash(cause);
    }
  }

  eagerArrived(
    channel: Channel,
    tag: number,
    id: number,
    size: number,
    span: Span,
    start: number,
    inPacket: boolean,
  ): void {
    this.#session.closing.checkNotEnded();
    this.#session.receiver.eagerArrived(channel, tag, id, size, span, start, inPacket);
    this.#wakeService(channel);
  }

  frameArrived(frame: ProtocolFrame): void {
    const { link, sender, receiver, packets, closing } = this.#session;
    // A grant or a notice that is replayed from an earlier link speaks of chunks that went down with it.
    switch (frame.type) {
      case FrameType.announce:
        closing.checkNotEnded();
        receiver.announced(frame);
        this.#wakeService(frame.channel);
        break;
      case FrameType.grant:
        if (frame.epoch === link?.epoch) sender.large.granted(frame);
        break;
      case FrameType.revoke:
        sender.large.chunks.useStanding(undefined);
        break;
      case FrameType.sent:
        if (frame.epoch === link?.epoch) receiver.large.chunks.noticed(frame);
        break;
      case FrameType.done:
        sender.large.decided(frame.number, 'done');
        break;
      case FrameType.dropped:
        sender.large.decided(frame.number, frame.closing ? 'declined' : 'cancelled');
        break;
      case FrameType.withdraw:
        receiver.withdrawn(frame.number);
        this.#wakeService(Channel.requests);
        break;
      case FrameType.window:
        sender.windowReturned(frame);
        break;
      case FrameType.cancel:
        if (frame.channel === Channel.messages || frame.channel === Channel.replies)
          throw protocolError('it cancelled what is no request');
        this.#session.services[frame.channel].cancelled(frame.id);
        break;
      case FrameType.recall:
        this.#session.services[Channel.requests].recalled();
        break;
      case FrameType.ping:
        packets.acknowledgeSoon();
        break;
      case FrameType.closing:
        closing.closingArrived(frame.taken);
        break;
      case FrameType.end:
        closing.endArrived();
    }
  }

  #wakeService(channel: Channel): void {
    if (channel === Channel.requests || channel === Channel.exposures)
      this.#session.services[channel].wake(true);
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
