import { NO_BYTES_YET } from '../common/counters.js';
import { protocolError } from '../errors.js';
import { FrameType, MESSAGE_OVERHEAD, type Channel } from '../wire/frames.js';
import { Span } from '../wire/span.js';
import { ANY_TAG, KeyedQueue, type IndexNode, type Keyed } from './matcher.js';
import type { Outbox } from './outbox.js';
import type { Receive } from './receive.js';

/** A store of up to this size is kept while the queue is empty. */
const KEPT_STORE = 16 * 1024;

/** A message that no receive has taken yet. */
export class Arrival implements Keyed<Arrival> {
  previous: Arrival | undefined = undefined;
  next: Arrival | undefined = undefined;
  indexNode: IndexNode<Arrival> | undefined = undefined;
  readonly channel: Channel;
  readonly tag: number;
  readonly size: number;
  /** A large message's number, or -1 for a small one. */
  readonly number: number;
  /** The request that it makes or answers, or -1. */
  readonly id: number;
  /** Where a small message's bytes lie: in its packet's slot at first, and in the inbox's store if it has to wait. */
  span: Span | undefined;
  start: number;

  constructor(
    channel: Channel,
    tag: number,
    size: number,
    number: number,
    id: number,
    span: Span | undefined,
    start: number,
  ) {
    this.channel = channel;
    this.tag = tag;
    this.size = size;
    this.number = number;
    this.id = id;
    this.span = span;
    this.start = start;
  }

  /** A message is looked up by its tag, and a request by its id. */
  get key(): number {
    return this.id < 0 ? this.tag : this.id;
  }

  /** How many bytes it holds while it is queued. A large message has only been announced, and holds none. */
  get payload(): number {
    return this.number < 0 ? this.size : 0;
  }
}

/**
 * What waits on one channel: messages for a receive, and receives for a message. It follows MPI's rules, by which
 * each goes to the earliest match, and keeps the peer within `maxUnreceived`.
 */
export class Inbox {
  readonly arrivals = new KeyedQueue<Arrival>();
  readonly receives = new KeyedQueue<Receive>();
  /** The size of the queued messages, large ones included. */
  bytes = 0;
  /** What all messages so far have cost of the window. */
  used = NO_BYTES_YET;
  readonly #channel: Channel;
  readonly #window: number;
  readonly #outbox: Outbox;
  #freed = NO_BYTES_YET;
  #returned = NO_BYTES_YET;
  #store: Span | undefined;
  #storeEnd = 0;
  /** The bytes of the queued messages that lie in the store. */
  #stored = 0;
  /** At most this many of the latest arrivals still lie in slots. */
  #unstored = 0;

  constructor(channel: Channel, window: number, outbox: Outbox) {
    this.#channel = channel;
    this.#window = window;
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

  /** Whether there is room to return, and the peer is near enough to waiting to need it. */
  get windowDue(): boolean {
    return this.#freed > this.#returned && (this.used - this.#returned) * 2 >= this.#window;
  }

  returnWindow(): void {
    if (!this.windowDue) return;
    this.#returned = this.#freed;
    this.#outbox.writeControl({ type: FrameType.window, channel: this.#channel, freed: this.#returned });
  }

  enqueue(message: Arrival): void {
    this.arrivals.add(message);
    this.bytes += message.size;
    this.#unstored++;
  }

  /** The message's bytes stay where they are for as long as its `span` is held. */
  dequeue(message: Arrival): void {
    const { payload } = message;
    this.arrivals.remove(message);
    this.bytes -= message.size;
    this.refund(payload);
    if (message.span === this.#store) this.#stored -= payload;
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
    const { span, size } = message;
    if (span === undefined || span === this.#store) return;
    const hasRoom = this.#store !== undefined && this.#storeEnd + size <= this.#store.length;
    const store = hasRoom ? (this.#store as Span) : this.#replaceStore(size);
    span.copyTo(message.start, store.bytes, this.#storeEnd, size);
    message.span = store;
    message.start = this.#storeEnd;
    this.#storeEnd += size;
    this.#stored += size;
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
