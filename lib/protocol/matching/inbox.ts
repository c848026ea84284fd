import { NO_BYTES_YET } from '../../common/counters.js';
import { protocolError } from '../../api/errors.js';
import {
  ANNOUNCEMENT_SIZE,
  EAGER_HEADER_SIZE,
  FrameType,
  MESSAGE_OVERHEAD,
  eagerSizeAt,
  padded,
  type Channel,
} from '../../wire/frames.js';
import { Span } from '../../wire/span.js';
import { ANY_TAG, KeyedQueue, type IndexNode, type Keyed } from './matcher.js';
import type { Outbox } from '../packets/outbox.js';
import type { Receive } from './receive.js';

/** A store of up to this size is kept while the queue is empty. */
const KEPT_STORE = 16 * 1024;
/**
 * The window is returned in steps that double from this size, up to half of it. If the first return came only after
 * thousands of messages, V8 would then discard the code that it had compiled without one, at both ends.
 */
const FIRST_RETURN = 2048;

/**
 * A message that no receive has taken yet. A small one also stands for those with its tag that directly follow it in
 * its packet, and becomes each of them in turn. An object for each would be most of what a stream of them costs.
 */
export class Arrival implements Keyed<Arrival> {
  previous: Arrival | undefined = undefined;
  next: Arrival | undefined = undefined;
  indexNode: IndexNode<Arrival> | undefined = undefined;
  channel: Channel;
  tag: number;
  size: number;
  /** The request that it makes or answers, or -1. */
  id: number;
  /**
   * Where a small message's bytes lie: in its packet's slot at first, and in the inbox's store if it has to wait.
   * A large message has none, and is a `Transfer`.
   */
  span: Span | undefined;
  start: number;
  /** How many bytes there are its own and its followers'. */
  extent: number;

  constructor(
    channel: Channel,
    tag: number,
    size: number,
    id: number,
    span: Span | undefined,
    start: number,
  ) {
    this.channel = channel;
    this.tag = tag;
    this.size = size;
    this.id = id;
    this.span = span;
    this.start = start;
    this.extent = this.payload;
  }

  /** A message is looked up by its tag, and a request by its id. */
  get key(): number {
    return this.id < 0 ? this.tag : this.id;
  }

  /** How many bytes it holds while it is queued. A large message has only been announced. */
  get payload(): number {
    return this.span === undefined ? ANNOUNCEMENT_SIZE : this.size;
  }
}

/**
 * What waits on one channel: messages for a receive, and receives for a message. It follows MPI's rules, by which
 * each goes to the earliest match, and keeps the peer within `maxUnreceived`.
 */
export class Inbox {
  readonly arrivals = new KeyedQueue<Arrival>();
  readonly receives = new KeyedQueue<Receive>();
  /** The number and the size of the queued messages, large ones included. */
  count = 0;
  bytes = 0;
  /** What all messages so far have cost of the window. */
  used = NO_BYTES_YET;
  readonly #channel: Channel;
  readonly #window: number;
  readonly #outbox: Outbox;
  #freed = NO_BYTES_YET;
  #returned = NO_BYTES_YET;
  #returnStep: number;
  #store: Span | undefined;
  #storeEnd = 0;
  /** The bytes of the queued messages that lie in the store. */
  #stored = 0;
  /** At most this many of the latest arrivals still lie in slots. */
  #unstored = 0;

  constructor(channel: Channel, window: number, outbox: Outbox) {
    this.#channel = channel;
    this.#window = window;
    this.#returnStep = Math.min(FIRST_RETURN, window / 2);
    this.#outbox = outbox;
  }

  messageFor(tag: number): Arrival | undefined {
    return tag === ANY_TAG ? this.arrivals.first : this.arrivals.find(tag);
  }

  receiveFor(tag: number): Receive | undefined {
    const { first } = this.receives;
    if (first === undefined || first.key === tag || first.key === ANY_TAG) return first;
    const exact = this.receives.find(tag);
    const any = this.receives.find(ANY_TAG);
    return exact === undefined || (any !== undefined && any.order < exact.order) ? any : exact;
  }

  /** Puts a receive whose message was withdrawn back in its old place. */
  restore(receive: Receive): void {
    this.receives.insert(receive, (other) => other.order < receive.order);
  }

  /** Counts an arriving message against the window. */
  charge(payload: number): void {
    // One message may overshoot, so that a window of any size lets any message through.
    if (this.used - this.#returned >= this.#window) {
      throw protocolError(`it sent a message beyond the ${this.#window} bytes that may be queued`);
    }
    this.used += MESSAGE_OVERHEAD + payload;
  }

  refund(payload: number): void {
    this.#freed += MESSAGE_OVERHEAD + payload;
  }

  /** Whether the peer can send nothing more until a message is taken. */
  get full(): boolean {
    return this.used - this.#freed >= this.#window;
  }

  /** Grows whenever a message is taken. */
  get freed(): number {
    return this.#freed;
  }

  /** Whether there is room to return, and the peer has used enough to be told. */
  get windowDue(): boolean {
    return this.#freed > this.#returned && this.used - this.#returned >= this.#returnStep;
  }

  returnWindow(): void {
    if (!this.windowDue) return;
    this.#returned = this.#freed;
    this.#returnStep = Math.min(2 * this.#returnStep, this.#window / 2);
    this.#outbox.writeFrame({ type: FrameType.window, channel: this.#channel, freed: this.#returned });
  }

  enqueue(message: Arrival): void {
    this.arrivals.add(message);
    this.count++;
    this.bytes += message.size;
    this.#unstored++;
  }

  /** Queues a small message as a follower of the last one, if it is one. No receive can be waiting for it then. */
  follow(tag: number, size: number, span: Span, start: number): boolean {
    const { last } = this.arrivals;
    if (last?.span !== span || last.tag !== tag || last.id >= 0) return false;
    if (start !== last.start + padded(last.extent) + EAGER_HEADER_SIZE) return false;
    last.extent = start + size - last.start;
    this.count++;
    this.bytes += size;
    return true;
  }

  /** If the message has followers, it stays as the first of them. */
  dequeue(message: Arrival): void {
    const { payload, extent, span } = message;
    const step = extent > payload ? padded(payload) + EAGER_HEADER_SIZE : extent;
    this.count--;
    this.bytes -= message.size;
    this.refund(payload);
    if (extent > payload) {
      message.start += step;
      message.extent -= step;
      message.size = eagerSizeAt(span as Span, message.start - EAGER_HEADER_SIZE);
    } else {
      this.arrivals.remove(message);
    }
    if (span !== undefined && span === this.#store) this.#stored -= step;
    const capacity = this.#store?.length ?? 0;
    if (capacity > KEPT_STORE && (this.#stored + this.arrivals.size * 8) * 8 < capacity)
      this.#replaceStore(0);
  }

  /** Copies the queued messages out of their slots, which are about to be reused. */
  vacateSlots(): void {
    for (let message = this.arrivals.last; message && this.#unstored-- > 0; message = message.previous)
      this.store(message);
    this.#unstored = 0;
  }

  /** Copies a queued message into the store. All share one, because an allocation each would cost more than most hold. */
  store(message: Arrival): void {
    const { span, extent } = message;
    if (span === undefined || span === this.#store) return;
    const hasRoom = this.#store !== undefined && this.#storeEnd + extent <= this.#store.length;
    const store = hasRoom ? (this.#store as Span) : this.#replaceStore(extent);
    span.copyTo(message.start, store.bytes, this.#storeEnd, extent);
    message.span = store;
    message.start = this.#storeEnd;
    this.#storeEnd += extent;
    this.#stored += extent;
  }

  /**
   * Moves the stored messages to a new store, with room for `more` bytes. Leaving half as much again free keeps the
   * copying to a constant cost for each byte. Messages that lie in slots stay there, since most are taken in time.
   */
  #replaceStore(more: number): Span {
    const old = this.#store;
    const needed = this.#stored + more;
    const spare = Math.max(KEPT_STORE / 4, needed / 2, this.arrivals.size * 8);
    const store = (this.#store = Span.allocate(Math.ceil(needed + spare)));
    this.#storeEnd = this.#stored = 0;
    if (old === undefined) return store;
    for (let message = this.arrivals.first; message !== undefined; message = message.next)
      if (message.span === old) this.store(message);
    return store;
  }
}
