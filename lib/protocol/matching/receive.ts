import { Buffer } from 'node:buffer';
import type { Hold } from '../../common/claims.js';
import type { Platform } from '../../common/platform.js';
import { bufferChanged, readOnlyInto, stillHas } from '../../common/watched-bytes.js';
import { RdmaError } from '../../api/errors.js';
import type { Message } from '../../api/types.js';
import { Channel } from '../../wire/frames.js';
import type { Span } from '../../wire/span.js';
import { ByteList } from '../rendezvous/byte-list.js';
import type { IndexNode, Keyed } from './matcher.js';

/** Where a receive puts its message: one buffer, several in turn, or else a new one. */
export type Destination = Uint8Array | ByteList | undefined;

/** The message of a receive into several buffers. */
export interface Scattered {
  tag: number;
  size: number;
}

/** What a receive resolves to. */
export type Received = Message | Scattered;

/** `instanceof Buffer` looks up a property of Buffer each time. */
const BUFFER = Buffer.prototype as Message['data'];

/** Buffer's own `subarray` takes any byte view, at a fraction of the cost of `Buffer.from`. */
export function asBuffer(bytes: Uint8Array, length: number): Message['data'] {
  if (bytes.length === length && Object.getPrototypeOf(bytes) === BUFFER) return bytes as Message['data'];
  return BUFFER.subarray.call(bytes, 0, length);
}

/** Copies a small message to the start of `into`, or else to a new buffer. */
export function copyOut(
  span: Span,
  start: number,
  size: number,
  into: Uint8Array | undefined,
): Message['data'] {
  if (into === undefined) return span.copyOf(start, size);
  span.copyTo(start, into, 0, size);
  return asBuffer(into, size);
}

/** A receive that could not be finished at once. */
export class Receive implements Keyed<Receive> {
  previous: Receive | undefined = undefined;
  next: Receive | undefined = undefined;
  indexNode: IndexNode<Receive> | undefined = undefined;
  order = 0;
  readonly channel: Channel;
  /** The tag that it takes, or `ANY_TAG`. */
  readonly key: number;
  into: Destination;
  /** The most bytes that it takes. */
  room: number;
  /** The request that its message makes or answers. */
  id = -1;
  /** The number of the large message that is on its way into it, or -1. */
  number = -1;
  /** Set once the receive is to end without a message. */
  cancellation: { reason: unknown } | undefined = undefined;
  stopWatching: (() => void) | undefined = undefined;
  claim: Hold | undefined = undefined;
  /** The tag of the message that it has matched, while it is in the `TagOrder`, or else -1. */
  matchedTag = -1;
  /** Its message, while an earlier one with that tag is still on its way. */
  held: Received | undefined = undefined;
  settled = false;
  readonly #resolve: (message: never, receive: Receive) => void;
  readonly #reject: (reason: unknown, receive: Receive) => void;

  /** `limit` is the most to allocate when there is no `into`. */
  constructor(
    channel: Channel,
    key: number,
    into: Destination,
    limit: number,
    resolve: (message: never, receive: Receive) => void,
    reject: (reason: unknown, receive: Receive) => void,
  ) {
    this.channel = channel;
    this.key = key;
    this.into = into;
    this.room = into === undefined ? limit : into.length;
    this.#resolve = resolve;
    this.#reject = reject;
  }

  get intact(): boolean {
    const { into, room } = this;
    return into instanceof ByteList ? into.intact : into === undefined || stillHas(into, room);
  }

  /** Throws if the receive cannot take a message of this size. */
  checkFit(message: Scattered): void {
    const { into, room } = this;
    if (!this.intact) throw bufferChanged('into', message);
    if (message.size > room)
      throw this.tooLarge(
        message,
        into === undefined ? `and maxMessageSize is ${room}` : `and "into" holds ${room}`,
      );
  }

  /** For a large message that will be copied to `into`. Writing to read-only pages would crash. */
  checkWritable(size: number, platform: Platform): void {
    const { into } = this;
    if (into === undefined) return;
    for (const { bytes, start, length } of (into instanceof ByteList ? into : new ByteList([into])).parts)
      if (start < size && !platform.prepareToWrite(bytes, 0, Math.min(length, size - start)))
        throw readOnlyInto();
  }

  /** The result for a large message that has landed in `into`, or else is at the start of `bytes`. */
  resultOf({ tag, size }: Scattered, bytes: Uint8Array | undefined): Received {
    const { into } = this;
    if (into === undefined) return { tag, data: bytes as Message['data'] };
    if (into instanceof ByteList) {
      if (bytes !== undefined) into.write(0, bytes.subarray(0, size));
      return { tag, size };
    }
    if (bytes !== undefined) into.set(bytes.subarray(0, size));
    return { tag, data: asBuffer(into, size) };
  }

  resolve(message: Received): void {
    this.#settle();
    this.#resolve(message as never, this);
  }

  reject(reason: unknown): void {
    this.#settle();
    this.#reject(this.cancellation === undefined ? reason : this.cancellation.reason, this);
  }

  tooLarge({ size, tag }: Scattered, obstacle: string, cause?: unknown): RdmaError {
    if (this.channel !== Channel.messages) {
      const text = `The reply has ${size} bytes, ${obstacle}. Make the request again with a large enough "into".`;
      return new RdmaError('ERR_RDMA_TOO_LARGE', text, { size, cause });
    }
    return new RdmaError(
      'ERR_RDMA_TOO_LARGE',
      `The message with tag ${tag} has ${size} bytes, ${obstacle}. It is still queued: ` +
        'receive it with a large enough "into", or discard() it.',
      { size, tag, cause },
    );
  }

  #settle(): void {
    this.settled = true;
    this.stopWatching?.();
    this.claim?.release();
    this.claim = undefined;
  }
}
