import { protocolError } from '../api/errors.js';

export const RecordKind = { message: 1, packet: 2, chunk: 3 } as const;
export const MAX_DATA_RECORD = 256 * 1024;
export const RECORD_HEADER_SIZE = 4;

export function recordHeader(kind: number, length: number): Buffer {
  const header = Buffer.allocUnsafe(RECORD_HEADER_SIZE);
  header.writeUInt32LE(length * 256 + kind);
  return header;
}

export interface RecordListener {
  /** The longest record of this kind that is welcome now, or -1. */
  limitFor(kind: number): number;
  /** While this is set, `read` stops at the end of a record. */
  readonly waiting?: boolean;
  /** A chunk is not gathered first: it comes in parts, with `rest` bytes still to follow. */
  record(kind: number, body: Buffer, rest: number): void;
}

/** Cuts the socket's bytes into records. It allocates for a record only once its length has been allowed. */
export class RecordReader {
  readonly #listener: RecordListener;
  /** Undefined while a header is being read. */
  #kind: number | undefined;
  #wanted = RECORD_HEADER_SIZE;
  #partial: Buffer | undefined;
  #filled = 0;

  constructor(listener: RecordListener) {
    this.#listener = listener;
  }

  /** Returns how many bytes it has taken. */
  read(data: Buffer): number {
    let at = 0;
    while (at < data.length && this.#listener.waiting !== true) {
      if (this.#partial === undefined && data.length - at >= this.#wanted) {
        this.#complete(data.subarray(at, (at += this.#wanted)));
        continue;
      }
      if (this.#kind === RecordKind.chunk) {
        this.#listener.record(this.#kind, data.subarray(at), (this.#wanted -= data.length - at));
        return data.length;
      }
      const partial = (this.#partial ??= Buffer.allocUnsafe(this.#wanted));
      const copied = data.copy(partial, this.#filled, at);
      at += copied;
      this.#filled += copied;
      if (this.#filled < partial.length) break;
      this.#partial = undefined;
      this.#filled = 0;
      this.#complete(partial);
    }
    return at;
  }

  #complete(bytes: Buffer): void {
    const kind = this.#kind;
    if (kind !== undefined) {
      this.#kind = undefined;
      this.#wanted = RECORD_HEADER_SIZE;
      this.#listener.record(kind, bytes, 0);
      return;
    }
    this.#kind = bytes.readUInt8(0);
    this.#wanted = bytes.readUInt32LE(0) >>> 8;
    if (this.#wanted > this.#listener.limitFor(this.#kind)) {
      throw protocolError(
        `it sent a record of kind ${this.#kind} and ${this.#wanted} bytes, which is not allowed here`,
      );
    }
    if (this.#wanted === 0) this.#complete(bytes.subarray(0, 0));
  }
}
