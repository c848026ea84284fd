import { protocolError } from '../api/errors.js';
import {
  PROTOCOL_FRAME_SIZE,
  Channel,
  EAGER_HEADER_SIZE,
  FrameType,
  ADDRESSED_HEADER_SIZE,
  eagerChannelAt,
  eagerIdAt,
  eagerSizeAt,
  eagerTagAt,
  frameTypeAt,
  padded,
  readProtocolFrame,
  type ProtocolFrame,
} from './frames.js';
import { Span } from './span.js';

/** Room for a split frame of up to this size is kept for the next. */
const KEPT_SPLIT = 40 * 1024;

export interface FrameListener {
  /** The message's bytes lie in `span`, from `start`: in its packet if `inPacket`, and otherwise only during the call. */
  eagerArrived(
    channel: Channel,
    tag: number,
    id: number,
    size: number,
    span: Span,
    start: number,
    inPacket: boolean,
  ): void;
  frameArrived(frame: ProtocolFrame): void;
}

/** Finds the frames in a stream that is cut into packets at any multiple of 8 bytes. */
export class FrameReader {
  readonly #listener: FrameListener;
  readonly #eagerLimit: number;
  /** Collects a frame that began in an earlier packet. */
  #split: Span | undefined;
  #filled = 0;
  #missing = 0;

  constructor(listener: FrameListener, eagerLimit: number) {
    this.#listener = listener;
    this.#eagerLimit = eagerLimit;
  }

  read(packet: Span, start: number, end: number): void {
    let at = this.#missing === 0 ? start : this.#fill(packet, start, end);
    while (at < end) {
      const length = this.#lengthAt(packet, at);
      if (at + length > end) {
        if (length > (this.#split?.length ?? 0)) this.#split = Span.allocate(length);
        this.#filled = 0;
        this.#missing = length;
        this.#fill(packet, at, end);
        return;
      }
      this.#deliver(packet, at, true);
      at += length;
    }
  }

  #lengthAt(span: Span, at: number): number {
    const type = frameTypeAt(span, at);
    if (type !== FrameType.eager && type !== FrameType.addressed) return PROTOCOL_FRAME_SIZE;
    const size = eagerSizeAt(span, at);
    if (size > this.#eagerLimit) {
      throw protocolError(`it sent ${size} bytes unannounced, where the limit is ${this.#eagerLimit}`);
    }
    return (type === FrameType.eager ? EAGER_HEADER_SIZE : ADDRESSED_HEADER_SIZE) + padded(size);
  }

  #deliver(span: Span, at: number, inPacket: boolean): void {
    const type = frameTypeAt(span, at);
    const plain = type === FrameType.eager;
    if (!plain && type !== FrameType.addressed) {
      this.#listener.frameArrived(readProtocolFrame(span, at));
      return;
    }
    this.#listener.eagerArrived(
      plain ? Channel.messages : eagerChannelAt(span, at),
      eagerTagAt(span, at),
      plain ? -1 : eagerIdAt(span, at),
      eagerSizeAt(span, at),
      span,
      at + (plain ? EAGER_HEADER_SIZE : ADDRESSED_HEADER_SIZE),
      inPacket,
    );
  }

  #fill(packet: Span, at: number, end: number): number {
    const split = this.#split as Span;
    const length = Math.min(end - at, this.#missing);
    packet.copyWordsTo(at, split, this.#filled, length);
    this.#filled += length;
    this.#missing -= length;
    if (this.#missing === 0) {
      if (split.length > KEPT_SPLIT) this.#split = undefined;
      this.#deliver(split, 0, false);
    }
    return at + length;
  }
}
