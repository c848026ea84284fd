import { Claim } from '../../common/claims.js';
import { NumberMap } from '../../common/number-map.js';
import { onAbort } from '../../common/abort.js';
import { bufferChanged, stillHas } from '../../common/watched-bytes.js';
import { concerning, protocolError, type RdmaError } from '../../api/errors.js';
import type { Message } from '../../api/types.js';
import { Channel, FrameType, MAX_FAILURE_SIZE, isSuccess, type AnnounceFrame } from '../../wire/frames.js';
import type { Span } from '../../wire/span.js';
import { watchAbort } from '../aborts.js';
import { ByteList } from '../rendezvous/byte-list.js';
import { ChunkReceiver } from '../rendezvous/chunk-receiver.js';
import { Transfer } from '../rendezvous/transfer.js';
import { Arrival, Inbox } from './inbox.js';
import { ANY_TAG } from './matcher.js';
import { Receive, copyOut, viewsOf, type Destination, type Received } from './receive.js';
import { TagOrder } from './tag-order.js';
import type { SessionState } from '../session-state.js';

const nothing = (): void => undefined;

/** The receiving half of a session: pairs messages with receives, and settles those. */
export class Receiver {
  readonly chunks: ChunkReceiver;
  /** The application's messages. */
  readonly messages: Inbox;
  /** The receives for replies, by the id of their request. A reply never waits: without one, it is dropped. */
  readonly replies = new NumberMap<Receive>();
  /** By channel. */
  readonly inboxes: readonly Inbox[];
  readonly #session: SessionState;
  /** The receives of messages that have matched, and are not settled. */
  readonly #order = new TagOrder();
  /** Large messages that the sender has had no verdict on. */
  readonly #undecided = new NumberMap<Arrival | Transfer>();
  #nextNumber = 0;
  #nextOrder = 0;
  /** The intake's round when a large message was last received. */
  #finishedRound = -1;

  constructor(session: SessionState) {
    const inbox = (channel: Channel) => new Inbox(channel, session.terms.window, session.packets.outbox);
    this.#session = session;
    this.messages = inbox(Channel.messages);
    this.inboxes = [this.messages, inbox(Channel.requests), inbox(Channel.exposures)];
    this.chunks = new ChunkReceiver(session, (transfer) => this.#review(transfer));
  }

  get idle(): boolean {
    return this.#undecided.size === 0;
  }

  /** How many receives of messages are unsettled. */
  get pending(): number {
    return this.messages.receives.size + this.#order.size;
  }

  get progress(): number {
    return this.inboxes.reduce((sum, { used }) => sum + used, this.chunks.progress);
  }

  get announcements(): Arrival[] {
    if (this.#undecided.size === 0) return [];
    const arrivals = [...this.#undecided.values()].filter((state) => state instanceof Arrival);
    return arrivals.filter(({ channel }) => channel === Channel.messages);
  }

  get activeRound(): number {
    return this.#order.size > 0 ? Infinity : this.#finishedRound;
  }

  /** A queued small message is taken at once, with no object for the receive. */
  receive(tag: number, into: Uint8Array | undefined, limit: number, signal?: AbortSignal): Promise<Message> {
    const { messages } = this;
    const message = messages.messageFor(tag);
    if (
      message?.span !== undefined &&
      message.size <= (into?.length ?? limit) &&
      !this.#order.has(message.tag)
    ) {
      const { tag: found, size, span, start } = message;
      if (into !== undefined) Claim.briefly(into);
      const data = copyOut(span, start, size, into);
      this.#session.traffic.messageReceived(size);
      messages.dequeue(message);
      if (messages.windowDue) this.#session.advance();
      // V8 need not look for a `then` in an object that it has just seen made.
      return Promise.resolve({ tag: found, data });
    }
    return this.receiveLater(tag, into, limit, signal);
  }

  /** The general case. Apart from `receive`, which would otherwise allocate this closure's variables for every message. */
  receiveLater(tag: number, into: Destination, limit: number, signal?: AbortSignal): Promise<Message> {
    return new Promise((resolve, reject) => {
      const receive = new Receive(Channel.messages, tag, into, limit, resolve, reject);
      const claim = into && Claim.take(viewsOf(into));
      if (signal !== undefined) receive.stopWatching = this.#watch(receive, signal);
      this.post(receive);
      if (receive.settled) claim?.releaseSoon();
      else receive.claim = claim;
    });
  }

  /** Matches a receive with the earliest message for it, or leaves it waiting for one. */
  post(receive: Receive): void {
    receive.order = this.#nextOrder++;
    const inbox = this.#inboxOf(receive);
    const matched = this.#settleAtOnce(receive);
    if (!matched) inbox.receives.add(receive);
    if (matched || inbox.full) this.#session.advance();
  }

  takeAhead(room: number, largest: number): number {
    const before = room;
    for (const message of this.announcements) {
      if (message.size > Math.min(room, largest)) continue;
      const standIn = new Receive(Channel.messages, message.tag, undefined, largest, nothing, nothing);
      try {
        message.ahead = standIn.targetFor(message);
      } catch {
        // Its own receive will meet the shortage, and can report it.
        continue;
      }
      this.messages.bytesAhead += message.size;
      room -= message.size;
      this.#start(new Transfer(message, standIn, message.ahead));
    }
    if (room < before) this.#session.advance();
    return room;
  }

  /** Drops the earliest queued message with this tag, or the queued request with this id. */
  discard(channel: Channel, key: number): boolean {
    const inbox = this.inboxes[channel];
    const message = inbox?.messageFor(key);
    if (inbox !== undefined && message !== undefined) this.#drop(inbox, message);
    return message !== undefined;
  }

  /** Ends an unsettled receive without a message, as soon as the link has let go of its buffer. */
  cancel(receive: Receive, reason: unknown): void {
    if (receive.cancellation !== undefined) return;
    if (receive.held !== undefined) {
      // Its sender has been told of success, so the message must not be lost.
      receive.resolve(receive.held);
      this.#order.remove(receive);
      return;
    }
    receive.cancellation = { reason };
    if (receive.number >= 0 || receive.channel === Channel.replies)
      this.#session.packets.outbox.excuseAbort();
    const transfer = this.#undecided.get(receive.number);
    if (transfer instanceof Transfer) {
      receive.stopWatching?.();
      receive.stopWatching = watchAbort(this.#session, () => transfer.buffersOut > 0);
      this.chunks.review(transfer);
      return;
    }
    if (receive.channel === Channel.replies) this.replies.delete(receive.id);
    else this.#inboxOf(receive).receives.remove(receive);
    receive.reject(reason);
  }

  /** A small message, whose bytes lie in `span`. Unless `lasting`, they do so only during the call. */
  eagerArrived(
    channel: Channel,
    tag: number,
    id: number,
    size: number,
    span: Span,
    start: number,
    lasting: boolean,
  ) {
    const inbox = this.inboxes[channel];
    inbox?.charge(size);
    if (inbox?.follow(tag, size, span, start) === true) return;
    const receive = inbox?.receives.first;
    // The common case needs no object for the message.
    if (
      inbox !== undefined &&
      receive !== undefined &&
      (receive.key === ANY_TAG || receive.key === tag) &&
      size <= receive.room &&
      !this.#order.has(tag) &&
      (receive.into === undefined ||
        (receive.into instanceof Uint8Array && stillHas(receive.into, receive.room)))
    ) {
      const message = this.#deliver(channel, tag, size, span, start, receive.into);
      inbox.receives.remove(receive);
      inbox.refund(size);
      receive.resolve(message);
      return;
    }
    const message = new Arrival(channel, tag, size, -1, id, span, start);
    if (this.#arrived(inbox, message) && !lasting) inbox?.store(message);
  }

  announced({ channel, number, tag, size, id }: AnnounceFrame): void {
    if (number !== this.#nextNumber++ || size === 0) {
      throw protocolError(`it announced message ${number}, of ${size} bytes, out of turn`);
    }
    const inbox = this.inboxes[channel];
    const message = new Arrival(
      channel,
      tag,
      size,
      number,
      channel === Channel.messages ? -1 : id,
      undefined,
      0,
    );
    message.round = this.#session.intake.round;
    inbox?.charge(0);
    this.#undecided.set(number, message);
    this.#arrived(inbox, message);
  }

  withdrawn(number: number): void {
    if (number >= this.#nextNumber)
      throw protocolError(`it withdrew message ${number}, which it never announced`);
    const state = this.#undecided.get(number);
    if (state instanceof Transfer) {
      state.withdrawn = true;
      this.chunks.review(state);
    } else if (state !== undefined) {
      this.#drop(this.#inboxOf(state), state);
    }
  }

  pump(): void {
    const { link, paused } = this.#session;
    if (link !== undefined && !paused) this.chunks.grant(link);
    for (const inbox of this.inboxes) inbox.returnWindow();
  }

  vacateSlots(): void {
    for (const inbox of this.inboxes) inbox.vacateSlots();
  }

  /** No more messages will come. Those that are queued can still be received, but no request can be answered. */
  end(error: RdmaError): void {
    const { receives } = this.messages;
    for (let receive; (receive = receives.first) !== undefined;) {
      receives.remove(receive);
      receive.reject(error);
    }
    for (const channel of [Channel.requests, Channel.exposures]) while (this.discard(channel, ANY_TAG));
    this.cancelReplies(error);
  }

  /** Ends the requests whose replies have not begun to arrive. */
  cancelReplies(error: RdmaError): void {
    for (const receive of this.replies.values()) this.cancel(receive, error);
  }

  /** The link is gone for good. */
  abandonTransfers(error: RdmaError): void {
    const transfers = [...this.#undecided.values()].filter((state) => state instanceof Transfer);
    this.#undecided.clear();
    for (const transfer of transfers) {
      transfer.receive.cancellation ??= { reason: error };
      this.chunks.review(transfer);
    }
  }

  #inboxOf({ channel }: Receive | Arrival): Inbox {
    return this.inboxes[channel] as Inbox;
  }

  #watch(receive: Receive, signal: AbortSignal): () => void {
    return onAbort(signal, () => {
      this.cancel(receive, signal.reason);
      this.#session.advance();
    });
  }

  /** Without an inbox it is a reply. Returns whether the message has been queued. */
  #arrived(inbox: Inbox | undefined, message: Arrival): boolean {
    if (inbox === undefined) {
      this.#replyArrived(message);
      return false;
    }
    for (let receive; (receive = inbox.receiveFor(message.tag)) !== undefined;) {
      inbox.receives.remove(receive);
      if (!this.#take(message, receive)) continue;
      inbox.refund(message.payload);
      return false;
    }
    inbox.enqueue(message);
    if (this.#session.closing.declining) {
      this.#drop(inbox, message);
      return false;
    }
    if (message.number >= 0 && inbox === this.messages) this.#session.intake.messageAnnounced();
    return true;
  }

  #replyArrived(message: Arrival): void {
    const receive = this.replies.get(message.id);
    if (receive === undefined) {
      this.#decide(message, false);
      return;
    }
    this.replies.delete(message.id);
    if (!isSuccess(message.tag)) {
      receive.into = undefined;
      receive.room = MAX_FAILURE_SIZE;
    }
    this.#take(message, receive);
  }

  /** Returns false if the receive has to wait for a message. */
  #settleAtOnce(receive: Receive): boolean {
    const message = this.#inboxOf(receive).messageFor(receive.key);
    if (message === undefined) {
      if (this.#session.closing.receiveRefusal === undefined) return false;
      receive.reject(this.#session.closing.receiveRefusal);
    } else if (this.#take(message, receive)) {
      this.#inboxOf(receive).dequeue(message);
    }
    return true;
  }

  /** Returns false, having rejected the receive, if the message does not fit it and stays queued. */
  #take(message: Arrival, receive: Receive): boolean {
    const { tag, size, span, start, number, ahead } = message;
    const { channel } = receive;
    const state = span === undefined ? this.#undecided.get(number) : undefined;
    receive.id = message.id;
    if (span === undefined && state === undefined && ahead === undefined) {
      // It was cut off. Its place in the order is kept, so that later messages cannot hide the gap.
      receive.reject(this.#session.closing.receiveRefusal);
      return true;
    }
    try {
      receive.checkFit(message);
      if (ahead !== undefined) this.#session.intake.lookSoon();
      if (span !== undefined) {
        this.#resolveInOrder(receive, this.#deliver(channel, tag, size, span, start, receive.into));
      } else if (state === undefined) {
        this.#session.traffic.messageReceived(size);
        this.#resolveInOrder(receive, receive.resultOf(message, ahead as ByteList));
      } else {
        const transfer =
          state instanceof Transfer ? state : new Transfer(message, receive, receive.targetFor(message));
        if (channel === Channel.messages) this.#order.add(receive, tag);
        if (transfer.receive !== receive) this.#takeOver(transfer, receive);
        else this.#start(transfer);
      }
      return true;
    } catch (error) {
      // Nobody could ask for a request or a reply a second time.
      if (channel !== Channel.messages) this.#decide(message, false);
      receive.reject(concerning(this.#session.terms.peer, error));
      return channel !== Channel.messages;
    }
  }

  #deliver(channel: Channel, tag: number, size: number, span: Span, start: number, into: Destination) {
    if (channel === Channel.messages) this.#session.traffic.messageReceived(size);
    if (!(into instanceof ByteList)) return { tag, data: copyOut(span, start, size, into) };
    into.write(0, span.bytes.subarray(start, start + size));
    return { tag, size };
  }

  #resolveInOrder(receive: Receive, message: Received): void {
    if (receive.channel === Channel.messages && this.#order.has(message.tag))
      this.#order.add(receive, message.tag);
    this.#order.resolve(receive, message);
  }

  #start(transfer: Transfer): void {
    this.#undecided.set((transfer.receive.number = transfer.message.number), transfer);
    this.chunks.review(transfer);
  }

  /** The message's own receive takes the place of the stand-in. */
  #takeOver(transfer: Transfer, receive: Receive): void {
    receive.number = transfer.message.number;
    receive.cancellation = transfer.receive.cancellation;
    transfer.receive = receive;
  }

  /** Called for a transfer that wants no more grants, whenever it has changed. */
  #review(transfer: Transfer): void {
    const { message, receive, target } = transfer;
    const arrived = transfer.verified === message.size && !transfer.stopping;
    // The parts that were filled first may have gone since.
    const whole = arrived && target.intact && receive.intact;
    if (arrived && !whole) receive.cancellation = { reason: bufferChanged('into', message) };
    if (transfer.grantsOut === 0) this.#decide(message, whole);
    // A cancelled receive need not wait for chunks that land in memory of the library's own.
    else if (receive.cancellation === undefined || transfer.buffersOut > 0) return;
    if (transfer.settled) return;
    transfer.settled = true;
    receive.number = -1;

    if (message.ahead !== undefined) {
      // No receive has come for it. If the connection has failed, it stays queued as one that was cut off.
      if (!whole && this.#session.over) this.messages.forgetAhead(message);
      else if (!whole) this.#drop(this.messages, message);
      return;
    }
    if (whole) {
      if (receive.channel === Channel.messages) this.#session.traffic.messageReceived(message.size);
      if (receive.channel === Channel.messages) this.#finishedRound = this.#session.intake.round;
      this.#order.resolve(receive, receive.resultOf(message, target));
      return;
    }
    this.#order.remove(receive);
    if (receive.cancellation !== undefined) {
      receive.reject(receive.cancellation.reason);
    } else if (receive.channel === Channel.replies) {
      // The reply was withdrawn, and word of why follows it.
      if (this.#session.closing.receiveRefusal === undefined) this.replies.set(receive.id, receive);
      else receive.reject(this.#session.closing.receiveRefusal);
    } else if (receive.channel !== Channel.messages) {
      // The request was withdrawn.
      receive.reject(undefined);
    } else if (!this.#settleAtOnce(receive)) {
      this.#inboxOf(receive).restore(receive);
    }
  }

  #drop(inbox: Inbox, message: Arrival): void {
    if (message.ahead !== undefined) this.#session.intake.lookSoon();
    inbox.dequeue(message);
    const state = this.#undecided.get(message.number);
    if (!(state instanceof Transfer)) this.#decide(message, false);
    else if (!state.settled) this.cancel(state.receive, undefined);
  }

  /** Gives the sender of a large message its verdict, once. */
  #decide({ number }: Arrival, done: boolean): void {
    if (!this.#undecided.delete(number)) return;
    const { outbox } = this.#session.packets;
    if (done) outbox.writeFrame({ type: FrameType.done, number });
    else outbox.writeFrame({ type: FrameType.dropped, number, closing: this.#session.closing.declining });
  }
}
