import type { Clock } from '../../common/clock.js';
import type { Platform } from '../../common/platform.js';
import { setImmediate } from 'node:timers/promises';
import { isResizable } from '../../common/arguments.js';
import { bufferChanged } from '../../common/watched-bytes.js';
import { BLOCK_SIZE, ENTRY_SIZE, blockOf, blocksBefore } from '../../wire/exposures.js';
import { BlockChecker } from './blocks.js';

/** Hashing this much takes less time than handing it to another thread. */
const MAX_HASHED_AT_ONCE = 256 * 1024;
/** A thread of the pool is held for this much, so that the application's files get their turns. */
const BACKGROUND_STEP = 16 * 2 ** 20;
/** For this many milliseconds a changed block may be about to be published. */
const PATIENCE = 500;

/** A range of memory, which may be longer than one view can span. */
export interface Extent {
  readonly buffer: ArrayBufferLike;
  readonly byteOffset: number;
  readonly size: number;
}

/** Something that lets peers reach an exposure. */
export interface Releasable {
  /** Resolves once they cannot. */
  release(): Promise<void>;
}

/** The owner's side of an exposure: its bytes, and the table of checksums that says what has been published. */
export class ExposedBytes {
  readonly identity: number;
  readonly size: number;
  readonly table: Buffer;
  readonly resizable: boolean;
  /** Each adds and deletes itself. */
  readonly registrations = new Set<Releasable>();
  closed = false;
  readonly #extent: Extent;
  readonly #platform: Platform;
  readonly #checker: BlockChecker;
  /** Called as each publication ends, before its caller can change the bytes again. */
  readonly #watchers = new Set<() => void>();
  #publishing = 0;
  #latest: Promise<unknown> = Promise.resolve();

  /** `table` has room for every block's checksum. */
  constructor(extent: Extent, table: Buffer, identity: number, platform: Platform) {
    this.identity = identity;
    this.size = extent.size;
    this.table = table;
    this.resizable = isResizable(extent.buffer);
    this.#extent = extent;
    this.#platform = platform;
    this.#checker = new BlockChecker(platform, identity);
  }

  /** Gives nothing if the buffer has been detached, or has shrunk. */
  view(start: number, end: number): Uint8Array | undefined {
    const { buffer, byteOffset } = this.#extent;
    if (byteOffset + end > buffer.byteLength) return undefined;
    return new Uint8Array(buffer, byteOffset + start, end - start);
  }

  /** Hashes the blocks that a range touches. Publications take turns, so that the latest has the last word. */
  async publish(offset: number, length: number): Promise<void> {
    if (length === 0) return;
    const start = blockOf(offset) * BLOCK_SIZE;
    const end = Math.min(this.size, blocksBefore(offset + length) * BLOCK_SIZE);
    if (this.#publishing === 0 && end - start <= MAX_HASHED_AT_ONCE) {
      // So little is hashed before the call returns.
      const hashed = this.#hash(start, end);
      for (const watcher of this.#watchers) watcher();
      return hashed;
    }
    this.#publishing++;
    const published = this.#latest
      .then(() => this.#hash(start, end))
      .finally(() => {
        this.#publishing--;
        for (const watcher of this.#watchers) watcher();
      });
    this.#latest = published.catch(() => undefined);
    await published;
  }

  /** Whether the block has this entry in the table, and its bytes match that as the processor sees them. */
  isPublishedAs(block: number, expected: string): boolean {
    const [start, entry] = [block * BLOCK_SIZE, block * ENTRY_SIZE];
    if (start >= this.size || this.table.toString('hex', entry, entry + ENTRY_SIZE) !== expected)
      return false;
    const bytes = this.view(start, Math.min(this.size, start + BLOCK_SIZE));
    return bytes !== undefined && this.#checker.firstMismatch(bytes, 0, start, this.table, entry) < 0;
  }

  /**
   * Fills each target with the whole blocks at its offset, as they were published. A block that has changed is copied as
   * its publication ends, however soon it changes again. Resolves to false if none comes.
   */
  copyPublished(copies: readonly { offset: number; target: Uint8Array }[], clock: Clock): Promise<boolean> {
    let left = copies;
    let chances = Infinity;
    let cancel: (() => void) | undefined;
    return new Promise((resolve) => {
      const attempt = () => {
        left = left.flatMap(({ offset, target }) => this.#copy(offset, target));
        if (left.length > 0 && !this.closed && chances-- > 0) return;
        cancel?.();
        this.#watchers.delete(attempt);
        resolve(left.length === 0);
      };
      this.#watchers.add(attempt);
      attempt();
      if (!this.#watchers.has(attempt)) return;
      cancel = clock.after(PATIENCE, () => {
        chances = this.#publishing;
        attempt();
      });
    });
  }

  /** Resolves once neither a peer nor another thread reads the bytes. */
  async close(): Promise<void> {
    this.closed = true;
    for (const watcher of this.#watchers) watcher();
    await Promise.all([this.#latest, ...Array.from(this.registrations, (each) => each.release())]);
  }

  /** Returns the parts that are not as they were published. */
  #copy(offset: number, target: Uint8Array): { offset: number; target: Uint8Array }[] {
    const source = this.closed ? undefined : this.view(offset, offset + target.length);
    if (source === undefined) return [{ offset, target }];
    target.set(source);
    const changed = [];
    for (let at = 0; at < target.length; at += BLOCK_SIZE) {
      const entry = blockOf(offset + at) * ENTRY_SIZE;
      const matching = this.#checker.firstMismatch(target, at, offset + at, this.table, entry);
      if (matching < 0) break;
      at += matching * BLOCK_SIZE;
      changed.push({ offset: offset + at, target: target.subarray(at, at + BLOCK_SIZE) });
    }
    return changed;
  }

  async #hash(start: number, end: number): Promise<void> {
    // A resizable buffer could lose its pages under another thread.
    const onLoop = this.resizable || end - start <= MAX_HASHED_AT_ONCE;
    const step = onLoop ? MAX_HASHED_AT_ONCE : BACKGROUND_STEP;
    const changed = () => bufferChanged('bytes', { size: this.size });
    for (let at = start; at < end && !this.closed; at += step) {
      const bytes = this.view(at, Math.min(end, at + step));
      if (bytes === undefined) throw changed();
      const entries = this.table.subarray(blockOf(at) * ENTRY_SIZE);
      if (onLoop) this.#platform.hashBlocks(bytes, entries, this.identity, at);
      else await this.#platform.hashBlocksInBackground(bytes, entries, this.identity, at);
      if (this.view(at, at + 1) === undefined) throw changed();
      if (onLoop && at + step < end) await setImmediate();
    }
  }
}
