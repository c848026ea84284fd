import { Buffer } from 'node:buffer';
import { protocolError } from '../api/errors.js';

// Up to these lengths, a loop costs less than the view that `set` needs.
const SHORT = 96;
const SHORT_WORDS = 320;

/** Short copies pass through here, since it has a view of each length ready. */
const scratch = new DataView(new ArrayBuffer(SHORT));
const scratchViews = Array.from(
  { length: SHORT + 1 },
  (_, length) => new Uint8Array(scratch.buffer, 0, length),
);

// V8 would look this up again at each call on a Buffer.
// eslint-disable-next-line @typescript-eslint/unbound-method
const { set } = Uint8Array.prototype;

/** What a Buffer's own methods make Buffers with. It allocates and copies in one step, where `Buffer.from` would pool. */
const { [Symbol.species]: BufferCopy } = Buffer as unknown as {
  [Symbol.species]: new (bytes: Uint8Array) => Buffer<ArrayBuffer>;
};

/** Bytes of the library's own, which hold frames. Integers in them are little-endian. */
export class Span {
  readonly bytes: Buffer;
  readonly view: DataView;
  readonly length: number;
  // Asking a view for these calls into V8's runtime.
  readonly #buffer: ArrayBufferLike;
  readonly #byteOffset: number;

  constructor(bytes: Buffer) {
    this.bytes = bytes;
    this.length = bytes.length;
    this.#buffer = bytes.buffer;
    this.#byteOffset = bytes.byteOffset;
    this.view = new DataView(this.#buffer, this.#byteOffset, this.length);
  }

  static allocate(length: number): Span {
    return new Span(Buffer.allocUnsafeSlow(length));
  }

  /** A Buffer with an ArrayBuffer of its own, so that transferring it takes no other message along. */
  copyOf(start: number, length: number): Buffer<ArrayBuffer> {
    return new BufferCopy(new Uint8Array(this.#buffer, this.#byteOffset + start, length));
  }

  write(bytes: Uint8Array, at: number): void {
    set.call(this.bytes, bytes, at);
  }

  /** Copies `length` bytes, which the caller knows to be there. */
  copyTo(start: number, target: Uint8Array, at: number, length: number): void {
    if (length > SHORT) {
      set.call(target, new Uint8Array(this.#buffer, this.#byteOffset + start, length), at);
      return;
    }
    const { view } = this;
    let done = 0;
    for (; done + 4 <= length; done += 4) scratch.setInt32(done, view.getInt32(start + done, true), true);
    for (; done < length; done++) scratch.setUint8(done, view.getUint8(start + done));
    set.call(target, scratchViews[length] as Uint8Array, at);
  }

  /** Like `copyTo`, for a length that 4 divides. */
  copyWordsTo(start: number, target: Span, at: number, length: number): void {
    if (length > SHORT_WORDS) {
      this.copyTo(start, target.bytes, at, length);
      return;
    }
    for (let done = 0; done < length; done += 4)
      target.view.setInt32(at + done, this.view.getInt32(start + done, true), true);
  }

  /** Reads 64 bits that must hold a safe integer. */
  getUint53(at: number): number {
    // V8 keeps the low word alone as a small integer, which is faster wherever it goes.
    return this.view.getUint32(at + 4, true) === 0 ? this.view.getUint32(at, true) : this.getPosition(at);
  }

  /** The same for a position in the stream, which soon outgrows 32 bits. A branch first taken then would stall V8. */
  getPosition(at: number): number {
    const high = this.view.getUint32(at + 4, true);
    if (high >= 2 ** 21) throw protocolError('it sent a number above 2^53');
    return high * 2 ** 32 + this.view.getUint32(at, true);
  }

  setUint53(at: number, value: number): void {
    this.view.setUint32(at, value, true);
    this.view.setUint32(at + 4, value / 2 ** 32, true);
  }
}
