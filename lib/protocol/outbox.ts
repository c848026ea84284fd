import { protocolError } from '../errors.js';
import {
  CONTROL_FRAME_SIZE,
  EAGER_HEADER_SIZE,
  padded,
  writeControlFrame,
  writeEagerHeader,
  type ControlFrame,
} from '../wire/frames.js';
import { Span } from '../wire/span.js';

const FIRST_CAPACITY = 4096;
const KEPT_CAPACITY = 2 * 2 ** 20;

/** The outgoing stream of frames, kept until the peer acknowledges it so that a new link can replay it. */
export class Outbox {
  // Positions in the stream: base ≤ acknowledged ≤ sent ≤ everSent ≤ written.
  acknowledged = 0;
  sent = 0;
  written = 0;
  #everSent = 0;
  #base = 0;
  #span = Span.allocate(FIRST_CAPACITY);

  get unsent(): number {
    return this.written - this.sent;
  }

  writeControl(frame: ControlFrame): void {
    const at = this.#extend(CONTROL_FRAME_SIZE);
    writeControlFrame(this.#span, at, frame);
  }

  /** Starts a small message, which calls to `writePayload` then complete. Returns where its payload begins. */
  writeEager(tag: number, size: number): number {
    const at = this.#extend(EAGER_HEADER_SIZE + padded(size));
    const { bytes } = this.#span;
    writeEagerHeader(this.#span, at, tag, size);
    const payload = at + EAGER_HEADER_SIZE;
    for (let pad = size; pad % 8 !== 0; pad++) bytes[payload + pad] = 0;
    return payload;
  }

  writePayload(payload: Uint8Array, at: number): void {
    this.#span.bytes.set(payload, at);
  }

  /** Copies the next `length` unsent bytes. */
  take(target: Buffer, at: number, length: number): void {
    const start = this.sent - this.#base;
    this.#span.copyTo(start, target, at, length);
    this.sent += length;
    if (this.sent > this.#everSent) this.#everSent = this.sent;
  }

  acknowledge(position: number): void {
    if (position < this.acknowledged || position > this.#everSent || position % 8 !== 0) {
      throw protocolError(
        `it acknowledged byte ${position}, outside ${this.acknowledged} to ${this.#everSent}`,
      );
    }
    this.acknowledged = position;
    if (position > this.sent) this.sent = position;
    if (position < this.written) return;
    this.#base = position;
    if (this.#span.bytes.length > KEPT_CAPACITY) this.#span = Span.allocate(FIRST_CAPACITY);
  }

  rewind(): void {
    this.sent = this.acknowledged;
  }

  #extend(length: number): number {
    if (this.written + length - this.#base > this.#span.bytes.length) this.#makeRoom(length);
    const at = this.written - this.#base;
    this.written += length;
    return at;
  }

  #makeRoom(length: number): void {
    const old = this.#span.bytes;
    const needed = this.written - this.acknowledged + length;
    // Leaving at least half free keeps the copying to a constant cost per byte.
    if (needed * 2 > old.length) this.#span = Span.allocate(needed * 4);
    old.copy(this.#span.bytes, 0, this.acknowledged - this.#base, this.written - this.#base);
    this.#base = this.acknowledged;
  }
}
