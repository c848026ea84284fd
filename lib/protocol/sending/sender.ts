import { NO_BYTES_YET } from '../../common/counters.js';
import { onAbort } from '../../common/abort.js';
import { Deferred } from '../../common/deferred.js';
import { List } from '../../common/list.js';
import { bufferChanged } from '../../common/watched-bytes.js';
import { RdmaError, protocolError } from '../../api/errors.js';
import { ANNOUNCEMENT_SIZE, Channel, MESSAGE_OVERHEAD, type WindowFrame } from '../../wire/frames.js';
import { ByteList } from '../rendezvous/byte-list.js';
import { Outgoing } from '../rendezvous/outgoing.js';
import { Flushes } from './flushes.js';
import { Send, undelivered, type Outcome } from './send.js';
import type { SessionState } from '../session-state.js';

/** Sends wait while this many aborted ones have had no answer. */
const MAX_UNANSWERED = 16_384;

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
export class Sender {
  readonly large: Outgoing;
  readonly flushes: Flushes;
  /** How many sends of messages are unsettled. */
  pending = 0;
  readonly #session: SessionState;
  /** By channel. */
  readonly #queues: readonly [SendQueue, SendQueue, SendQueue, SendQueue];
  #waiting = 0;
  /** What the sends that were copied ahead wait for, and how many they are. */
  #room: Deferred<void> | undefined;
  copiedAhead = 0;

  constructor(session: SessionState) {
    const { peerWindow } = session.terms;
    const queue = () => new SendQueue(peerWindow);
    this.#session = session;
    // A reply goes to a receive that is waiting for it, so it needs no window.
    this.#queues = [queue(), queue(), queue(), new SendQueue(Infinity)];
    this.flushes = new Flushes(session);
    this.large = new Outgoing(session, (send, outcome) => this.#settle(send, outcome));
  }

  get idle(): boolean {
    return this.#waiting === 0 && this.large.announced.size === 0;
  }

  get progress(): number {
    return (
      Math.min(this.#session.packets.outbox.acknowledged, this.flushes.messagesEnd) +
      this.large.chunks.progress
    );
  }

  /** Why the oldest unsettled send of a message does not move, if there is one. */
  get obstacle(): 'receive' | 'window' | 'link' | undefined {
    if (this.pending === 0) return undefined;
    if (this.#session.link === undefined) return 'link';
    for (const { channel, state } of this.large.announced.values()) {
      if (channel === Channel.messages && state !== 'abandoned')
        return state === 'announced' ? 'receive' : 'link';
    }
    return this.#queues[Channel.messages].full ? 'window' : 'link';
  }

  /** The common case, which allocates nothing: a small message with nothing in its way. */
  trySend(channel: Channel, data: Uint8Array, tag: number, id: number): boolean {
    const queue = this.#queues[channel];
    if (data.length > this.#session.terms.eagerLimit || queue.waiting.first !== undefined) return false;
    if (this.#room !== undefined || !this.#hasRoom(queue)) return false;
    this.#write(channel, data, tag, id);
    return true;
  }

  /**
   * For a small message that only a busy link holds up. A copy now costs less than watching its buffer, and its `send`
   * still waits, which keeps a loop from running ahead.
   */
  copyAhead(data: Uint8Array, tag: number): Promise<void> | undefined {
    const { terms, packets } = this.#session;
    if (data.length > terms.eagerLimit || this.#waiting > 0) return undefined;
    if (!this.#isOpen(this.#queues[Channel.messages]) || !packets.hasRoomAhead) return undefined;
    this.#write(Channel.messages, data, tag, 0);
    this.copiedAhead++;
    return (this.#room ??= new Deferred()).promise;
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
    if (this.#room !== undefined && this.#session.packets.hasRoom()) this.#releaseCopied();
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
    if (link !== undefined && !paused) this.large.chunks.post(link);
    this.flushes.advance();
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
    if (send.state !== 'queued') return this.large.withdraw(send, reason);
    send.withdrawal = { reason };
    this.#unqueue(send);
    this.#settle(send, undefined);
  }

  /** The peer takes no more messages. It answers those that are announced itself. */
  declineWaiting(): void {
    this.#rejectWaiting((send) => undelivered(send, 'declined', this.#session.terms.peer));
  }

  /** Without an error, the connection has ended cleanly. */
  end(error: RdmaError | undefined): void {
    if (error !== undefined) {
      this.#room?.reject(error);
      this.#rejectWaiting(() => error);
      this.large.end(error);
    }
    this.#releaseCopied();
    this.flushes.end(error);
  }

  #watch(send: Send, signal: AbortSignal): () => void {
    return onAbort(signal, () => {
      send.aborted = send.withdrawal === undefined;
      this.withdraw(send, signal.reason);
      this.#session.advance();
    });
  }

  #isOpen(queue: SendQueue): boolean {
    const { link, paused } = this.#session;
    return link !== undefined && !paused && !queue.full && this.large.unanswered < MAX_UNANSWERED;
  }

  #hasRoom(queue: SendQueue): boolean {
    return this.#isOpen(queue) && this.#session.packets.hasRoom();
  }

  #write(channel: Channel, data: Uint8Array, tag: number, id: number): void {
    const { packets } = this.#session;
    const size = data.length;
    packets.outbox.writePayload(data, packets.outbox.writeEager(channel, tag, id, size));
    packets.push();
    this.#wroteEager(channel, size, false);
  }

  #releaseCopied(): void {
    this.#room?.resolve();
    this.#room = undefined;
    this.copiedAhead = 0;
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
    this.#queues[send.channel].used += MESSAGE_OVERHEAD + ANNOUNCEMENT_SIZE;
    this.large.announce(send);
  }

  #rejectWaiting(errorFor: (send: Send) => RdmaError): void {
    for (const { waiting } of this.#queues) {
      for (let send; (send = waiting.first) !== undefined;) {
        this.#unqueue(send);
        this.#settle(send, errorFor(send));
      }
    }
  }

  #settle(send: Send, outcome: Outcome): void {
    send.state = 'settled';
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
