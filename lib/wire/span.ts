import { Buffer } from 'node:buffer';
import { protocolError } from '../errors.js';

/** Up to this length, a loop costs less than the view that `set` needs. */
const SHORT = 32;

/** Bytes of the library's own, which hold frames. Integers in them are little-endian. */
export class Span {
  readonly bytes: Buffer;
  readonly view: DataView;

  constructor(bytes: Buffer) {
    this.bytes = bytes;
    this.view = new DataView(bytes.buffer, bytes.byteOffset, bytes.length);
  }

  static allocate(length: number): Span {
    return new Span(Buffer.allocUnsafeSlow(length));
  }

  /** Copies `length` bytes, which the caller knows to be there. */
  copyTo(start: number, target: Uint8Array, at: number, length: number): void {
    const { bytes } = this;
    if (length > SHORT) target.set(new Uint8Array(bytes.buffer, bytes.byteOffset + start, length), at);
    else for (let index = 0; index < length; index++) target[at + index] = bytes[start + index] ?? 0;
  }

  /** Reads 64 bits that must hold a safe integer. */
  getUint53(at: number): number {
    const low = this.view.getUint32(at, true);
    const high = this.view.getUint32(at + 4, true);
    if (high === 0) return low;
    if (high >= 2 ** 21) throw protocolError('it sent a number above 2^53');
    return high * 2 ** 32 + low;
  }

  setUint53(at: number, value: number): void {
    this.view.setUint32(at, value >>> 0, true);
    this.view.setUint32(at + 4, value < 2 ** 32 ? 0 : Math.floor(value / 2 ** 32), true);
  }
}
