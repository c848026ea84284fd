import { Buffer } from 'node:buffer';
import { expectGarbage } from '../common/garbage.js';
import type { ReceiveBlock, ReceiveBlocks } from '../protocol/lease.js';
import { SLICE_SIZE } from './writer.js';

/** Node's streams make the writer of this much wait, and programs count on that to use their buffer again. */
const MIN_COPIED = 16 * 1024;

/**
 * Copies a stream's large writes side by side. A write ends only when the peer has verified it, so one at a time
 * would leave the link idle. This way the writer goes on, and the writes that gather leave as one message.
 */
export class WriteBuffer {
  readonly #blocks: ReceiveBlocks;
  #block: ReceiveBlock | undefined;
  #used = 0;

  constructor(blocks: ReceiveBlocks) {
    this.#blocks = blocks;
  }

  /** What to write in place of `chunk`, behind `waiting` bytes. A chunk that makes its writer wait stays as it is. */
  take(chunk: Uint8Array, waiting: number): Uint8Array {
    const { length } = chunk;
    if (length < MIN_COPIED || length >= SLICE_SIZE || waiting + length > SLICE_SIZE) return chunk;
    // What is written to a stream has mostly been made for that.
    expectGarbage(length);
    const block = (this.#block ??= this.#blocks.take(SLICE_SIZE));
    if (block === undefined || this.#used + length > SLICE_SIZE) return Buffer.from(chunk);
    block.bytes.set(chunk, this.#used);
    return block.bytes.subarray(this.#used, (this.#used += length));
  }

  /** Joins the copies that follow one another. */
  join(chunks: readonly Uint8Array[]): Uint8Array[] {
    const own = this.#block?.bytes.buffer;
    const joined: Uint8Array[] = [];
    for (const chunk of chunks) {
      const last = joined.at(-1);
      const isOwn = own !== undefined && chunk.buffer === own && last?.buffer === own;
      if (isOwn && last.byteOffset + last.length === chunk.byteOffset)
        joined[joined.length - 1] = new Uint8Array(own, last.byteOffset, last.length + chunk.length);
      else joined.push(chunk);
    }
    return joined;
  }

  /** No copy is waiting or in flight any more. */
  clear(): void {
    if (this.#block !== undefined) this.#blocks.giveBack(this.#block);
    this.#block = undefined;
    this.#used = 0;
  }
}
