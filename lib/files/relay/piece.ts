import { constants } from 'node:fs';
import { addon } from '../../binding/addon.js';
import { fromLatin1, readExactly, sumOf } from '../fs/file-system.js';
import { system } from '../fs/system-calls.js';
import type { PieceBuffer, PieceBuffers } from './blocks.js';

/** The same checksum as `sumOf`, from the thread pool, where several pieces are hashed at once. */
export async function sumInBackground(bytes: Buffer): Promise<string> {
  // The addon cannot hold an empty buffer.
  return bytes.length === 0 ? sumOf(bytes) : (await addon().sha256InBackground(bytes)).toString('base64');
}

/** A part of a piece, as it lies on disk. Its file has one of `paths`: a partial file is renamed at some time. */
export interface FileExtent {
  /** In Latin-1. */
  paths: readonly string[];
  offset: number;
  length: number;
}

async function readExtent({ paths, offset }: FileExtent, into: Buffer): Promise<boolean> {
  for (const path of paths) {
    const fd = await system
      .open(fromLatin1(path), constants.O_RDONLY | constants.O_NONBLOCK)
      .catch(() => undefined);
    if (fd !== undefined) return readExactly(fd, into, offset).finally(() => system.close(fd));
  }
  return false;
}

/** Some of a copy's content: a stretch of a large file, or a bundle of small ones. At first it is in memory. */
export class RelayedPiece {
  readonly length: number;
  /** As the source computed it. */
  readonly sum: string;
  #block: PieceBuffer | undefined;

  /** It takes over the caller's hold on `block`. */
  constructor(length: number, sum: string, block: PieceBuffer) {
    this.length = length;
    this.sum = sum;
    this.#block = block;
  }

  /** Gives up its memory. */
  evict(): void {
    this.#block?.release();
    this.#block = undefined;
  }

  /**
   * Its bytes, in a block for the caller to release. What is read back from `extents` must have its sum, so
   * nothing but this copy's bytes is ever lent, whatever has happened to the files.
   */
  async lend(pool: PieceBuffers, extents: () => readonly FileExtent[]): Promise<PieceBuffer | undefined> {
    if (this.#block) return this.#block.hold();
    const block = await pool.take();
    if (await this.#readBack(extents(), block.bytes).catch(() => false)) return block;
    block.release();
    return undefined;
  }

  async #readBack(extents: readonly FileExtent[], into: Buffer): Promise<boolean> {
    let end = 0;
    for (const extent of extents)
      if (!(await readExtent(extent, into.subarray(end, (end += extent.length))))) return false;
    return end === this.length && (await sumInBackground(into.subarray(0, end))) === this.sum;
  }
}
