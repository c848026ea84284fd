import { Deferred } from '../common/deferred.js';
import type { SendGroup } from './flushes.js';
import type { Message } from '../types.js';
import type { Source } from './bulk/source.js';
import type { IndexNode, Tagged } from './matcher.js';
import type { WatchedBytes } from '../common/watched-bytes.js';

/** A send that could not be finished at once. */
export class Send extends Deferred<void> {
  previous: Send | undefined = undefined;
  next: Send | undefined = undefined;
  readonly group: SendGroup;
  /** Whether it only ends a byte stream. */
  marker = false;
  readonly tag: number;
  readonly size: number;
  readonly source: Source;
  /** The message's number among the large ones, once it is announced. */
  number = -1;
  /** Chunks that the link may still be reading. */
  chunksInFlight = 0;
  bytesPosted = 0;
  /** Set once this end has asked to take the message back. */
  withdrawal: { reason: unknown } | undefined = undefined;
  /** The receiver's decision, held until no chunk is in flight. */
  verdict: 'done' | 'cancelled' | 'declined' | undefined = undefined;
  stopWatching: (() => void) | undefined = undefined;

  constructor(group: SendGroup, tag: number, source: Source) {
    super();
    this.group = group;
    this.tag = tag;
    this.size = source.size;
    this.source = source;
  }
}

/** A receive that could not be finished at once. */
export class Receive implements Tagged<Receive> {
  previous: Receive | undefined = undefined;
  next: Receive | undefined = undefined;
  indexNode: IndexNode<Receive> | undefined = undefined;
  readonly order: number;
  readonly tag: number;
  readonly into: WatchedBytes | undefined;
  /** The most to allocate when there is no `into`. */
  readonly limit: number;
  readonly promise: Promise<Message>;
  /** Set once the receive is to end without a message, if it still can. */
  cancellation: { reason: unknown } | undefined = undefined;
  stopWatching: (() => void) | undefined = undefined;
  #resolve!: (message: Message) => void;
  #reject!: (reason: unknown) => void;

  constructor(order: number, tag: number, into: WatchedBytes | undefined, limit: number) {
    this.order = order;
    this.tag = tag;
    this.into = into;
    this.limit = limit;
    this.promise = new Promise((resolve, reject) => {
      this.#resolve = resolve;
      this.#reject = reject;
    });
  }

  resolve(message: Message): void {
    this.stopWatching?.();
    this.#resolve(message);
  }

  reject(reason: unknown): void {
    this.stopWatching?.();
    this.#reject(this.cancellation === undefined ? reason : this.cancellation.reason);
  }
}
