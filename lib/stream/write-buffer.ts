import { Buffer } from 'node:buffer';
import { expectGarbage } from '../common/garbage.js';
import type { ReceiveBlock, ReceiveBlocks } from '../protocol/lease.js';
import { SLICE_SIZE } from './writer.js';

/** Node's streams make the writer of this much wait, and programs count on that to use their buffer again. */
const MIN_COPIED = 16 * 1024;
/** A slice, and the write that passes it. */
const BLOCK_SIZE = 2 * SLICE_SIZE;

/**
 * Copies a stream's large writes side by side. A large send ends only when the peer has verified it, so one at a time
 * would leave the link idle. This way the writer goes on, and the writes that gather leave as one message.
 */
export class WriteBuffer {
  readonly #blocks: ReceiveBlocks;
  #block: ReceiveBlock | undefined;
  #used = 0;
  /** Where the copies begin that have not been handed on. */
  #start = 0;

  constructor(blocks: ReceiveBlocks) {
    this.#blocks = blocks;
  }

  /** What to write in place of `chunk`, behind `waiting` bytes. Beyond a slice, chunks stay as they are. */
  take(chunk: Uint8Array, waiting: number): Uint8Array {
    const { length } = chunk;
    if (length < MIN_COPIED || length >= SLICE_SIZE || waiting >= SLICE_SIZE) return chunk;
    // What is written to a stream has mostly been made for that. None outlives its copy, so more can gather.
    expectGarbage(length / 2);
    const block = (this.#block ??= this.#blocks.take(BLOCK_SIZE));
    if (block === undefined || this.#used + length > BLOCK_SIZE) return Buffer.from(chunk);
    block.bytes.set(chunk, this.#used);
    return block.bytes.subarray(this.#used, (this.#used += length));
  }

  /** Joins the copies that follow one another. */
  join(chunks: readonly Uint8Array[]): Uint8Array[] {
    const own = this.#block?.bytes.buffer;
    this.#start = this.#used;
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

  /** The writes that wait, of `size` bytes, if they are all copies. Their block then stays out until `giveBack`. */
  detach(
    writes: readonly { chunk: Uint8Array }[],
    size: number,
  ): { bytes: Uint8Array; giveBack: () => void } | undefined {
    const block = this.#block;
    if (block === undefined || this.#used - this.#start !== size) return undefined;
    if (writes.some(({ chunk }) => chunk.buffer !== block.bytes.buffer)) return undefined;
    const bytes = block.bytes.subarray(this.#start, this.#used);
    this.#block = undefined;
    this.clear();
    return { bytes, giveBack: () => this.#blocks.giveBack(block) };
  }

  /** No copy is waiting or in flight any more. */
  clear(): void {
    if (this.#block !== undefined) this.#blocks.giveBack(this.#block);
    this.#block = undefined;
    this.#used = this.#start = 0;
  }
}
