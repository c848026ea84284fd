import { isResizable } from './arguments.js';
import { RdmaError } from '../api/errors.js';

const ZEROS = Buffer.alloc(4096);

/** Whether a view has been neither detached nor shrunk below `length`. */
export function stillHas(bytes: Uint8Array, length: number): boolean {
  // Not `bytes.length`: once Node 20 has optimized that for resizable buffers, it overlooks a detachment.
  return length === 0 || length - 1 in bytes;
}

/** An application's buffer, watched for being detached or shrunk while an operation has it. */
export class WatchedBytes {
  readonly bytes: Uint8Array;
  readonly length: number;
  /** Where it begins in its message. */
  readonly start: number;
  #resizable: boolean | undefined;
  // Shrinking and growing again restores the length but zeroes the tail, and with it the last byte that was not zero.
  #sentinelAt = -1;
  #sentinel = 0;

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

  get intact(): boolean {
    return (
      stillHas(this.bytes, this.length) &&
      (this.#sentinelAt < 0 || this.bytes[this.#sentinelAt] === this.#sentinel)
    );
  }

  /** From now on, losing the contents of this range counts as a change. */
  guardRange(start: number, end: number): void {
    if (!this.resizable) return;
    const { bytes } = this;
    const floor = Math.max(start, this.#sentinelAt + 1);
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
    `"${name}" was detached or resized while an operation on ${message.size} bytes had it. ` +
      'Leave a buffer alone until its operation settles.',
    { size: message.size, tag: message.tag },
  );
}
