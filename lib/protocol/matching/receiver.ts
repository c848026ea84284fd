import { Claim, releaseSoon } from '../../common/claims.js';
import { NumberMap } from '../../common/number-map.js';
import { onAbort } from '../../common/abort.js';
import { stillHas } from '../../common/watched-bytes.js';
import { concerning, type RdmaError } from '../../api/errors.js';
import type { Message } from '../../api/types.js';
import {
  ANNOUNCEMENT_SIZE,
  Channel,
  MAX_FAILURE_SIZE,
  isSuccess,
  type AnnounceFrame,
} from '../../wire/frames.js';
import type { Span } from '../../wire/span.js';
import { ByteList } from '../rendezvous/byte-list.js';
import { Incoming, type IncomingOwner } from '../rendezvous/incoming.js';
import type { Transfer } from '../rendezvous/transfer.js';
import { Arrival, Inbox } from './inbox.js';
import { ANY_TAG } from './matcher.js';
import { Receive, copyOut, type Destination, type Received } from './receive.js';
import { TagOrder } from './tag-order.js';
import type { SessionState } from '../session-state.js';

/** The receiving half of a session: pairs messages with receives, and settles those. */
export class Receiver implements IncomingOwner {
  readonly large: Incoming;
  /** The application's messages. */
  readonly messages: Inbox;
  /** The receives for replies, by the id of their request. A reply never waits: without one, it is dropped. */
  readonly replies = new NumberMap<Receive>();
  /** By channel. */
  readonly inboxes: readonly Inbox[];
  readonly #session: SessionState;
  /** The receives of messages that have matched, and are not settled. */
  readonly #order = new TagOrder();
  #nextOrder = 0;
  /** The intake's round when a large message was last received. */
  #finishedRound = -1;

  constructor(session: SessionState) {
    const inbox = (channel: Channel) => new Inbox(channel, session.terms.window, session.packets.outbox);
    this.#session = session;
    this.messages = inbox(Channel.messages);
    this.inboxes = [this.messages, inbox(Channel.requests), inbox(Channel.exposures)];
    this.large = new Incoming(session, this);
  }

  get idle(): boolean {
    return this.large.undecided.size === 0;
  }

  /** How many receives of messages are unsettled. */
  get pending(): number {
    return this.messages.receives.size + this.#order.size;
  }

  get progress(): number {
    return this.inboxes.reduce((sum, { used }) => sum + used, this.large.chunks.progress);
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
      const claim =
        into && Claim.take(into instanceof ByteList ? into.parts.map(({ bytes }) => bytes) : into);
      if (signal !== undefined) receive.stopWatching = this.#watch(receive, signal);
      this.post(receive);
      if (!receive.settled) receive.claim = claim;
      else if (claim !== undefined) releaseSoon(claim);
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
    if (receive.number >= 0) return this.large.abort(receive);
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
    const message = new Arrival(channel, tag, size, id, span, start);
    if (this.#arrived(inbox, message) && !lasting) inbox?.store(message);
  }

  announced(frame: AnnounceFrame): void {
    const inbox = this.inboxes[frame.channel];
    inbox?.charge(ANNOUNCEMENT_SIZE);
    this.#arrived(inbox, this.large.announced(frame));
  }

  withdrawn(number: number): void {
    const transfer = this.large.withdrawn(number);
    if (transfer === undefined || transfer.state === 'stopping') return;
    if (transfer.receive === undefined) this.#inboxOf(transfer).dequeue(transfer);
    this.large.stop(transfer);
  }

  transferred(receive: Receive, message: Received, size: number): void {
    if (receive.channel === Channel.messages) {
      this.#session.traffic.messageReceived(size);
      this.#finishedRound = this.#session.intake.round;
    }
    this.#order.resolve(receive, message);
  }

  released(receive: Receive): void {
    const { receiveRefusal } = this.#session.closing;
    this.#order.remove(receive);
    if (receive.cancellation !== undefined) {
      receive.reject(receive.cancellation.reason);
    } else if (receive.channel === Channel.replies) {
      // The reply was withdrawn, and word of why follows it.
      if (receiveRefusal === undefined) this.replies.set(receive.id, receive);
      else receive.reject(receiveRefusal);
    } else if (receive.channel !== Channel.messages) {
      // The request was withdrawn.
      receive.reject(undefined);
    } else if (!this.#settleAtOnce(receive)) {
      this.#inboxOf(receive).restore(receive);
    }
  }

  pump(): void {
    const { link, paused } = this.#session;
    if (link !== undefined && !paused) this.large.pump(link);
    for (let channel = 0; channel < this.inboxes.length; channel++) this.inboxes[channel]?.returnWindow();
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
    if (message.span === undefined && inbox === this.messages) this.#session.intake.messageAnnounced();
    return true;
  }

  #replyArrived(message: Arrival): void {
    const receive = this.replies.get(message.id);
    if (receive === undefined) {
      this.#stop(message);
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
    const { tag, size, span, start } = message;
    const { channel } = receive;
    receive.id = message.id;
    try {
      if (span === undefined) {
        this.#takeLarge(message as Transfer, receive);
      } else {
        receive.checkFit(message);
        this.#resolveInOrder(receive, this.#deliver(channel, tag, size, span, start, receive.into));
      }
      return true;
    } catch (error) {
      // Nobody could ask for a request or a reply a second time.
      if (channel !== Channel.messages) this.#stop(message);
      receive.reject(concerning(this.#session.terms.peer, error));
      return channel !== Channel.messages;
    }
  }

  #takeLarge(transfer: Transfer, receive: Receive): void {
    if (transfer.state === 'lost') return receive.reject(this.#session.closing.receiveRefusal);
    receive.checkFit(transfer);
    if (transfer.target !== undefined) receive.checkWritable(transfer.size, this.#session.platform);
    try {
      this.large.prepare(transfer, receive.into);
    } catch (cause) {
      throw receive.tooLarge(transfer, 'which could not be allocated', cause);
    }
    if (receive.channel === Channel.messages) this.#order.add(receive, transfer.tag);
    this.large.start(transfer, receive);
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

  #drop(inbox: Inbox, message: Arrival): void {
    inbox.dequeue(message);
    this.#stop(message);
  }

  #stop(message: Arrival): void {
    if (message.span === undefined) this.large.stop(message as Transfer);
  }
}
