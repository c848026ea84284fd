import { isResizable } from './arguments.js';
import { RdmaError } from '../api/errors.js';

const ZEROS = Buffer.alloc(4096);
/** A fingerprint covers the first bytes, where headers change, and a few words of the rest. Each may miss the cache. */
const HEAD = 16;
const SAMPLES = 4;

/** A hash of a few of the bytes. That catches a buffer which has been filled anew, at a cost that does not grow. */
function fingerprintOf(bytes: Uint8Array, length: number): number {
  let hash = 0;
  const head = length < HEAD + 4 * SAMPLES ? length : HEAD;
  for (let at = 0; at < head; at++) hash = (hash * 31 + (bytes[at] as number)) | 0;
  if (head === length) return hash;
  const stride = Math.floor((length - head) / SAMPLES);
  for (let count = 0, at = length - 4; count < SAMPLES; count++, at -= stride) {
    const low = (bytes[at] as number) | ((bytes[at + 1] as number) << 8);
    const high = (bytes[at + 2] as number) | ((bytes[at + 3] as number) << 8);
    hash = Math.imul(hash ^ low, 0x01000193) + Math.imul(high, 0x2c1b3c6d);
  }
  return hash | 0;
}

/** Whether a view has been neither detached nor shrunk below `length`. */
export function stillHas(bytes: Uint8Array, length: number): boolean {
  // Not `bytes.length`: once Node 20 has optimized that for resizable buffers, it overlooks a detachment.
  return length === 0 || length - 1 in bytes;
}

/** An application's buffer, watched for being detached, shrunk or refilled while an operation has it. */
export class WatchedBytes {
  readonly bytes: Uint8Array;
  readonly length: number;
  /** Where it begins in its message. */
  readonly start: number;
  #resizable: boolean | undefined;
  // Shrinking and growing again restores the length but zeroes the tail, and with it the last byte that was not zero.
  #sentinelAt = -1;
  #sentinel = 0;
  #fingerprint: number | undefined;

  constructor(bytes: Uint8Array, start: number) {
    this.start = start;
    this.bytes = bytes;
    this.length = bytes.length;
  }

  get end(): number {
    return this.start + this.length;
  }

  range(start: number, end: number): Uint8Array {
    return end - start === this.bytes.length ? this.bytes : this.bytes.subarray(start, end);
  }

  /** Found only when asked, which a small message never does. */
  get resizable(): boolean {
    return (this.#resizable ??= isResizable(this.bytes.buffer));
  }

  /** Whether it has been neither detached nor shrunk. */
  get inPlace(): boolean {
    return (
      stillHas(this.bytes, this.length) &&
      (this.#sentinelAt < 0 || this.bytes[this.#sentinelAt] === this.#sentinel)
    );
  }

  get intact(): boolean {
    return this.inPlace && (this.#fingerprint === undefined || !this.refilled);
  }

  /** Whether it is still in place, with other contents than it had at `guardContents`. */
  get refilled(): boolean {
    return stillHas(this.bytes, this.length) && fingerprintOf(this.bytes, this.length) !== this.#fingerprint;
  }

  /** From now on, losing the contents or filling it anew counts as a change. */
  guardContents(): void {
    this.#fingerprint = fingerprintOf(this.bytes, this.length);
    this.guardRange(0, this.length);
  }

  /** From now on, losing the contents of this range counts as a change. */
  guardRange(start: number, end: number): void {
    if (!this.resizable) return;
    const { bytes } = this;
    // A repeated chunk, or the message after a withdrawn one, may have written over the sentinel.
    const overwritten = this.#sentinelAt >= start && this.#sentinelAt < end;
    if (overwritten) this.#sentinelAt = -1;
    const floor = overwritten ? 0 : Math.max(start, this.#sentinelAt + 1);
    let at = end;
    while (at - floor >= ZEROS.length && ZEROS.equals(bytes.subarray(at - ZEROS.length, at)))
      at -= ZEROS.length;
    while (at > floor && bytes[at - 1] === 0) at--;
    if (at <= floor) return;
    this.#sentinelAt = at - 1;
    this.#sentinel = bytes[at - 1] ?? 0;
  }
}

export function bufferChanged(name: string, message: { size: number; tag?: number }): RdmaError {
  return new RdmaError(
    'ERR_RDMA_BUFFER_CHANGED',
    `"${name}" was changed, detached or resized while an operation on ${message.size} bytes had it. ` +
      'Await a call before you use its buffer again.',
    { size: message.size, tag: message.tag },
  );
}

export function readOnlyInto(): RdmaError {
  return new RdmaError('ERR_RDMA_VERBS', '"into" is read-only memory. Receive into a writable buffer.');
}
