import { NO_BYTES_YET } from '../../common/counters.js';
import { NumberMap } from '../../common/number-map.js';
import { onAbort } from '../../common/abort.js';
import { List } from '../../common/list.js';
import { bufferChanged } from '../../common/watched-bytes.js';
import { RdmaError, concerning, protocolError } from '../../api/errors.js';
import { Channel, FrameType, MESSAGE_OVERHEAD, type WindowFrame } from '../../wire/frames.js';
import { watchAbort } from '../aborts.js';
import { ByteList } from '../rendezvous/byte-list.js';
import { ChunkSender, type ChunkSenderOwner } from '../rendezvous/chunk-sender.js';
import { Flushes } from './flushes.js';
import { Send, type Verdict } from './send.js';
import type { SessionState } from '../session-state.js';

/** Sends wait while this many aborted ones have had no answer. */
const MAX_UNANSWERED = 16_384;
/** For how many milliseconds a withdrawal of a message that has wholly left waits for the peer's verdict. */
const VERDICT_WAIT = 100;

function undelivered(send: Send, verdict: 'cancelled' | 'declined'): RdmaError {
  const message = `a message of ${send.size} bytes with tag ${send.tag}`;
  return verdict === 'cancelled'
    ? new RdmaError(
        'ERR_RDMA_CANCELLED',
        `The peer discarded or aborted ${message}. It may be sent again.`,
        send,
      )
    : new RdmaError('ERR_RDMA_CLOSED', `The peer closed the connection without taking ${message}.`, send);
}

/** One channel's sends that wait their turn, and its account of the peer's window. */
class SendQueue {
  readonly waiting = new List<Send>();
  used = NO_BYTES_YET;
  returned = NO_BYTES_YET;
  readonly window: number;

  constructor(window: number) {
    this.window = window;
  }

  get full(): boolean {
    return this.used - this.returned >= this.window;
  }
}

/** The sending half of a session: admits messages in order, as the peer's window allows, and settles them. */
export class Sender implements ChunkSenderOwner {
  readonly chunks: ChunkSender;
  readonly flushes: Flushes;
  /** How many sends of messages are unsettled. */
  pending = 0;
  readonly #session: SessionState;
  /** By channel. */
  readonly #queues: readonly [SendQueue, SendQueue, SendQueue, SendQueue];
  readonly #announced = new NumberMap<Send>();
  #waiting = 0;
  #unanswered = 0;
  #nextNumber = 0;

  constructor(session: SessionState) {
    const { peerWindow } = session.terms;
    const queue = () => new SendQueue(peerWindow);
    this.#session = session;
    // A reply goes to a receive that is waiting for it, so it needs no window.
    this.#queues = [queue(), queue(), queue(), new SendQueue(Infinity)];
    this.flushes = new Flushes(session);
    this.chunks = new ChunkSender(session, this);
  }

  get idle(): boolean {
    return this.#waiting === 0 && this.#announced.size === 0;
  }

  get progress(): number {
    return (
      Math.min(this.#session.packets.outbox.acknowledged, this.flushes.messagesEnd) + this.chunks.progress
    );
  }

  /** Why the oldest unsettled send of a message does not move, if there is one. */
  get obstacle(): 'receive' | 'window' | 'link' | undefined {
    if (this.pending === 0) return undefined;
    if (this.#session.link === undefined) return 'link';
    for (const { channel, source, grantsOwed, posted } of this.#announced.values()) {
      if (channel === Channel.messages && source !== undefined)
        return grantsOwed === 0 && posted.end === 0 ? 'receive' : 'link';
    }
    return this.#queues[Channel.messages].full ? 'window' : 'link';
  }

  bytesWaiting(round: number): number {
    if (this.#announced.size === 0) return 0;
    let bytes = 0;
    for (const send of this.#announced.values()) {
      const asked = send.grantsOwed > 0 || send.posted.end > 0;
      if (send.group !== undefined && send.source !== undefined && !asked && send.round < round)
        bytes += send.size;
    }
    return bytes;
  }

  /** The common case, which allocates nothing: a small message with nothing in its way. */
  trySend(channel: Channel, data: Uint8Array, tag: number, id: number): boolean {
    const { terms, packets } = this.#session;
    const queue = this.#queues[channel];
    const size = data.length;
    if (size > terms.eagerLimit || queue.waiting.first !== undefined || !this.#hasRoom(queue)) return false;
    packets.outbox.writePayload(data, packets.outbox.writeEager(channel, tag, id, size));
    packets.push();
    this.#wroteEager(channel, size, false);
    return true;
  }

  send(channel: Channel, views: readonly Uint8Array[], tag: number, id: number, signal?: AbortSignal): Send {
    const send = new Send(channel, tag, id, new ByteList(views).guardAll());
    if (channel === Channel.messages) {
      send.group = this.flushes.sendStarted();
      this.pending++;
    }
    const queue = this.#queues[channel];
    if (
      send.size > this.#session.terms.eagerLimit &&
      queue.waiting.first === undefined &&
      this.#hasRoom(queue)
    ) {
      this.#announce(send);
    } else {
      queue.waiting.add(send);
      this.#waiting++;
    }
    if (signal !== undefined) send.stopWatching = this.#watch(send, signal);
    return send;
  }

  flush(signal: AbortSignal | undefined): Promise<void> {
    return this.flushes.add(this.#queues[Channel.messages].waiting.first === undefined, signal);
  }

  pump(): void {
    // One from each channel in turn, so that none can keep the link to itself.
    for (let before = -1; this.#waiting > 0 && this.#waiting !== before;) {
      before = this.#waiting;
      for (const queue of this.#queues) {
        const send = queue.waiting.first;
        if (send === undefined || !this.#hasRoom(queue)) continue;
        this.#unqueue(send);
        if (send.size > this.#session.terms.eagerLimit) this.#announce(send);
        else this.#copy(send);
      }
    }
    const { link, paused } = this.#session;
    if (link !== undefined && !paused) this.chunks.post(link);
    this.flushes.advance();
  }

  /** The announced message with this number, which the peer has not yet decided on. */
  undecided(number: number): Send {
    const send = this.#announced.get(number);
    if (send === undefined || send.verdict !== undefined) {
      throw protocolError(`it answered message ${number}, which is not waiting for an answer`);
    }
    return send;
  }

  decided(number: number, verdict: Verdict): void {
    const send = this.undecided(number);
    if (send.grantsOwed > 0) throw protocolError(`it settled message ${number} with a grant still out`);
    if (verdict === 'done' && send.posted.end < send.size)
      throw protocolError(
        `it claims to have message ${number}, of which only ${send.posted.end} bytes have left`,
      );
    if (verdict === 'done' && send.source === undefined && send.channel === Channel.messages) {
      // Its caller has been told that it was not delivered, which must not stand on a connection that lives on.
      const text =
        'The peer took a message whose send had been aborted, and said so too late. Connect again.';
      throw new RdmaError('ERR_RDMA_PEER_LOST', text, send);
    }
    send.verdict = verdict;
    // Now, because an answer that follows may be received into the same buffer.
    send.refilled = send.group !== undefined && send.source?.parts.some((part) => part.refilled) === true;
    this.review(send);
  }

  windowReturned({ channel, freed }: WindowFrame): void {
    const queue = this.#queues[channel];
    if (freed < queue.returned || freed > queue.used) {
      throw protocolError(`it returned ${freed} bytes of window, of ${queue.used} used`);
    }
    queue.returned = freed;
  }

  /** Takes back a send that has not settled. It rejects as soon as the link has let go of its buffer. */
  withdraw(send: Send, reason: unknown): void {
    if (send.number >= 0) this.chunks.noticeAll();
    if (send.withdrawal !== undefined || send.source === undefined) return;
    send.withdrawal = { reason };
    if (send.number < 0) {
      this.#unqueue(send);
      this.#settle(send, undefined);
      return;
    }
    const { packets } = this.#session;
    packets.outbox.writeFrame({ type: FrameType.withdraw, number: send.number });
    packets.outbox.excuseAbort();
    const frameEnd = packets.outbox.written;
    this.review(send);
    if ((send.source as ByteList | undefined) === undefined || send.channel === Channel.replies) return;

    // The peer may have the whole message. It reads the withdrawal before it decides, unless it has decided already,
    // and then its verdict is on the way.
    let sentAt = Infinity;
    send.stopWatching?.();
    send.stopWatching = watchAbort(
      this.#session,
      () => send.buffersOut > 0,
      (waited) => {
        sentAt = waited > 0 && packets.outbox.sent >= frameEnd ? Math.min(sentAt, waited) : Infinity;
        if (waited - sentAt >= VERDICT_WAIT) this.#giveUp(send);
      },
    );
  }

  review(send: Send): void {
    // The verdict can overtake the completion of the last chunk, which the adapter may still read for a retry.
    if (send.buffersOut > 0) return;
    const { verdict } = send;
    if (verdict === undefined) {
      const inDoubt = send.channel === Channel.messages && send.posted.end >= send.size;
      // The word of why a reply was withdrawn must not come while the caller is still busy with that reply.
      if (send.withdrawal !== undefined && !inDoubt && send.channel !== Channel.replies) this.#giveUp(send);
      return;
    }
    if (!this.#announced.delete(send.number)) return;
    if (send.source === undefined) {
      this.#unanswered--;
    } else if (verdict !== 'done') {
      this.#settle(send, concerning(this.#session.terms.peer, undelivered(send, verdict)));
    } else {
      if (send.channel === Channel.messages) {
        this.#session.counters.rendezvous++;
        this.#session.traffic.messageSent(send.size);
      }
      this.#settle(send, send.refilled && !send.aborted ? bufferChanged('data', send) : 'done');
    }
  }

  /** The peer takes no more messages. It answers those that are announced itself. */
  declineWaiting(): void {
    this.#rejectWaiting((send) => concerning(this.#session.terms.peer, undelivered(send, 'declined')));
  }

  /** Without an error, the connection has ended cleanly. */
  end(error: RdmaError | undefined): void {
    if (error !== undefined) {
      this.#rejectWaiting(() => error);
      for (const send of this.#announced.values()) this.#settle(send, error);
      this.#announced.clear();
    }
    this.flushes.end(error);
  }

  #watch(send: Send, signal: AbortSignal): () => void {
    return onAbort(signal, () => {
      send.aborted = send.withdrawal === undefined;
      this.withdraw(send, signal.reason);
      this.#session.advance();
    });
  }

  #hasRoom(queue: SendQueue): boolean {
    const { link, paused, packets } = this.#session;
    return (
      link !== undefined && !paused && !queue.full && this.#unanswered < MAX_UNANSWERED && packets.hasRoom()
    );
  }

  #unqueue(send: Send): void {
    this.#queues[send.channel].waiting.remove(send);
    this.#waiting--;
  }

  #wroteEager(channel: Channel, size: number, marker: boolean): void {
    this.#queues[channel].used += MESSAGE_OVERHEAD + size;
    if (channel !== Channel.messages) return;
    const { packets, counters } = this.#session;
    this.flushes.messagesEnd = packets.outbox.written;
    if (!marker) this.flushes.dataEnd = packets.outbox.written;
    counters.eager++;
    counters.bytesCopied += size;
    this.#session.traffic.messageSent(size);
  }

  #copy(send: Send): void {
    const { channel, tag, id, size, source } = send;
    if (source?.intact !== true) {
      this.#settle(send, bufferChanged('data', send));
      return;
    }
    const { outbox } = this.#session.packets;
    const at = outbox.writeEager(channel, tag, id, size);
    for (const part of source.parts) outbox.writePayload(part.range(0, part.length), at + part.start);
    send.frameEnd = outbox.written;
    this.#wroteEager(channel, size, send.marker);
    this.#settle(send, 'done');
  }

  #announce(send: Send): void {
    const { channel, tag, id, size } = send;
    const number = (send.number = this.#nextNumber++);
    this.#announced.set(number, send);
    this.#queues[channel].used += MESSAGE_OVERHEAD;
    const { packets, intake } = this.#session;
    packets.outbox.writeFrame({ type: FrameType.announce, channel, number, tag, size, id });
    send.frameEnd = packets.outbox.written;
    send.round = intake.round;
    if (channel === Channel.messages) intake.sendAnnounced();
  }

  #rejectWaiting(errorFor: (send: Send) => RdmaError): void {
    for (const { waiting } of this.#queues) {
      for (let send; (send = waiting.first) !== undefined;) {
        this.#unqueue(send);
        this.#settle(send, errorFor(send));
      }
    }
  }

  /** Rejects a withdrawn send ahead of the peer's verdict. */
  #giveUp(send: Send): void {
    if (send.source === undefined) return;
    this.#unanswered++;
    this.#settle(send, undefined);
  }

  #settle(send: Send, outcome: 'done' | RdmaError | undefined): void {
    if (send.source === undefined) return;
    send.source = undefined;
    send.stopWatching?.();
    const reason =
      outcome === 'done' ? undefined : send.withdrawal === undefined ? outcome : send.withdrawal.reason;
    if (send.group !== undefined) {
      this.pending--;
      // A flush does not wait for what its own end aborted, but must not hide any other loss.
      this.flushes.sendSettled(send.group, reason instanceof RdmaError && !send.aborted ? reason : undefined);
    }
    if (outcome === 'done') send.result.resolve();
    else send.result.reject(reason);
  }
}
