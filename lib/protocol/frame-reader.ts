import { protocolError } from '../errors.js';
import {
  CONTROL_FRAME_SIZE,
  EAGER_HEADER_SIZE,
  Frame,
  padded,
  readControlFrame,
  type ControlFrame,
} from '../wire/frames.js';
import { readUint32 } from '../wire/integers.js';
import { Arrival } from './arrival.js';

export interface FrameListener {
  eagerArrived(message: Arrival): void;
  controlArrived(frame: Required<ControlFrame>): void;
}

interface SplitFrame {
  /** Absent for a control frame. */
  tag: number | undefined;
  bytes: Buffer;
  filled: number;
}

/** Finds the frames in a stream that is cut into packets at any multiple of 8 bytes. */
export class FrameReader {
  readonly #listener: FrameListener;
  readonly #eagerLimit: number;
  #split: SplitFrame | undefined;

  constructor(listener: FrameListener, eagerLimit: number) {
    this.#listener = listener;
    this.#eagerLimit = eagerLimit;
  }

  read(packet: Buffer, start: number, length: number): void {
    let at = start;
    while (at < length) {
      if (this.#split !== undefined) {
        at = this.#fill(this.#split, packet, at, length);
        continue;
      }
      const word = readUint32(packet, at);
      if ((word & 0xff) === Frame.eager) {
        const size = word >>> 8;
        if (size > this.#eagerLimit) {
          throw protocolError(`it sent ${size} bytes unannounced, where the limit is ${this.#eagerLimit}`);
        }
        const tag = readUint32(packet, at + 4);
        at += EAGER_HEADER_SIZE;
        if (at + size > length) {
          this.#split = { tag, bytes: Buffer.allocUnsafeSlow(size), filled: 0 };
          continue;
        }
        this.#listener.eagerArrived(new Arrival(tag, size, -1, packet, at));
        at += padded(size);
      } else if (at + CONTROL_FRAME_SIZE > length) {
        this.#split = { tag: undefined, bytes: Buffer.allocUnsafe(CONTROL_FRAME_SIZE), filled: 0 };
      } else {
        this.#listener.controlArrived(readControlFrame(packet, at));
        at += CONTROL_FRAME_SIZE;
      }
    }
  }

  #fill(split: SplitFrame, packet: Buffer, at: number, end: number): number {
    const copied = packet.copy(split.bytes, split.filled, at, end);
    split.filled += copied;
    if (split.filled === split.bytes.length) {
      this.#split = undefined;
      if (split.tag === undefined) this.#listener.controlArrived(readControlFrame(split.bytes, 0));
      else this.#listener.eagerArrived(new Arrival(split.tag, split.filled, -1, split.bytes));
    }
    return at + padded(copied);
  }
}
