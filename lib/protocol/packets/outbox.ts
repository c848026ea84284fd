import { NO_BYTES_YET } from '../../common/counters.js';
import { protocolError } from '../../api/errors.js';
import {
  PROTOCOL_FRAME_SIZE,
  eagerHeaderSize,
  padded,
  writeProtocolFrame,
  writeEagerHeader,
  type Channel,
  type ProtocolFrame,
} from '../../wire/frames.js';
import { Span } from '../../wire/span.js';

const FIRST_CAPACITY = 4096;
/** An idle connection keeps no more than this. */
const KEPT_CAPACITY = 32 * 1024;

/** The outgoing stream of frames, kept until the peer acknowledges it so that a new link can replay it. */
export class Outbox {
  // Positions in the stream: base ≤ acknowledged ≤ sent ≤ everSent ≤ written.
  acknowledged = NO_BYTES_YET;
  sent = NO_BYTES_YET;
  written = NO_BYTES_YET;
  /** How many of the held bytes may be due to the application's own aborts. */
  excused = 0;
  #everSent = NO_BYTES_YET;
  #base = NO_BYTES_YET;
  #span = Span.allocate(FIRST_CAPACITY);

  get unsent(): number {
    return this.written - this.sent;
  }

  /** How many bytes it has to keep. */
  get held(): number {
    return this.written - this.acknowledged;
  }

  get oversized(): boolean {
    return this.#span.length > KEPT_CAPACITY;
  }

  writeFrame(frame: ProtocolFrame): void {
    const at = this.#extend(PROTOCOL_FRAME_SIZE);
    writeProtocolFrame(this.#span, at, frame);
  }

  /** Starts a small message, which calls to `writePayload` then complete. Returns where its payload begins. */
  writeEager(channel: Channel, tag: number, id: number, size: number): number {
    const header = eagerHeaderSize(channel);
    const length = header + padded(size);
    const at = this.#extend(length);
    // The last word holds the padding.
    this.#span.view.setFloat64(at + length - 8, 0);
    writeEagerHeader(this.#span, at, channel, tag, id, size);
    return at + header;
  }

  writePayload(payload: Uint8Array, at: number): void {
    this.#span.write(payload, at);
  }

  /** Copies the next `length` unsent bytes. */
  take(target: Span, at: number, length: number): void {
    this.#span.copyWordsTo(this.sent - this.#base, target, at, length);
    this.sent += length;
    if (this.sent > this.#everSent) this.#everSent = this.sent;
  }

  acknowledge(position: number): void {
    if (position < this.acknowledged || position > this.#everSent || (position & 7) !== 0) {
      throw protocolError(
        `it acknowledged byte ${position}, outside ${this.acknowledged} to ${this.#everSent}`,
      );
    }
    this.acknowledged = position;
    if (position > this.sent) this.sent = position;
    if (position < this.written) return;
    this.#base = position;
    this.excused = 0;
  }

  /** Allows for the frames that one abort brings about. */
  excuseAbort(): void {
    this.excused += 2 * PROTOCOL_FRAME_SIZE;
  }

  rewind(): void {
    this.sent = this.acknowledged;
  }

  /** Gives back the room that a burst has needed, unless too much is unacknowledged. Returns whether it did. */
  trim(): boolean {
    if (this.held > FIRST_CAPACITY) return false;
    this.#moveTo(Span.allocate(FIRST_CAPACITY));
    return true;
  }

  #extend(length: number): number {
    if (this.written + length - this.#base > this.#span.length) {
      const needed = this.held + length;
      // Leaving at least half free keeps the copying to a constant cost for each byte.
      const room = needed < 2 ** 20 ? needed * 4 : needed * 2;
      this.#moveTo(needed * 2 > this.#span.length ? Span.allocate(room) : this.#span);
    }
    // Positions are doubles. As an integer, this is not converted again at each use.
    const at = (this.written - this.#base) >>> 0;
    this.written += length;
    return at;
  }

  #moveTo(span: Span): void {
    this.#span.bytes.copy(span.bytes, 0, this.acknowledged - this.#base, this.written - this.#base);
    this.#span = span;
    this.#base = this.acknowledged;
  }
}
