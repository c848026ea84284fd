import { protocolError } from '../errors.js';
import {
  CONTROL_FRAME_SIZE,
  EAGER_HEADER_SIZE,
  FrameType,
  eagerSizeAt,
  eagerTagAt,
  frameTypeAt,
  padded,
  readControlFrame,
  type ControlFrame,
} from './frames.js';
import { Span } from './span.js';

export interface FrameListener {
  /** The message's bytes lie in `span`, from `start`. */
  eagerArrived(tag: number, size: number, span: Span, start: number): void;
  controlArrived(frame: ControlFrame): void;
}

/** Finds the frames in a stream that is cut into packets at any multiple of 8 bytes. */
export class FrameReader {
  readonly #listener: FrameListener;
  readonly #eagerLimit: number;
  /** A frame that began in an earlier packet. */
  #split: Span | undefined;
  #filled = 0;

  constructor(listener: FrameListener, eagerLimit: number) {
    this.#listener = listener;
    this.#eagerLimit = eagerLimit;
  }

  read(packet: Span, start: number, end: number): void {
    let at = this.#split === undefined ? start : this.#fill(this.#split, packet, start, end);
    while (at < end) {
      const length = this.#lengthAt(packet, at);
      if (at + length > end) {
        this.#filled = 0;
        this.#fill((this.#split = Span.allocate(length)), packet, at, end);
        return;
      }
      this.#deliver(packet, at);
      at += length;
    }
  }

  #lengthAt(span: Span, at: number): number {
    if (frameTypeAt(span, at) !== FrameType.eager) return CONTROL_FRAME_SIZE;
    const size = eagerSizeAt(span, at);
    if (size > this.#eagerLimit) {
      throw protocolError(`it sent ${size} bytes unannounced, where the limit is ${this.#eagerLimit}`);
    }
    return EAGER_HEADER_SIZE + padded(size);
  }

  #deliver(span: Span, at: number): void {
    if (frameTypeAt(span, at) !== FrameType.eager) this.#listener.controlArrived(readControlFrame(span, at));
    else
      this.#listener.eagerArrived(eagerTagAt(span, at), eagerSizeAt(span, at), span, at + EAGER_HEADER_SIZE);
  }

  #fill(split: Span, packet: Span, at: number, end: number): number {
    const length = Math.min(end - at, split.bytes.length - this.#filled);
    packet.copyTo(at, split.bytes, this.#filled, length);
    this.#filled += length;
    if (this.#filled === split.bytes.length) {
      this.#split = undefined;
      this.#deliver(split, 0);
    }
    return at + length;
  }
}
