import { type BigIntStats, constants } from 'node:fs';
import { type FileHandle, open } from 'node:fs/promises';
import { readExactly } from './file-system.js';
import type { FileRecord } from './records.js';
import type { Source } from './sources.js';
import { attributesFrom, whyUnreadable } from './walk.js';

/** A fault of one source file, which the rest of the transfer survives. */
export class SourceError extends Error {}

const changed = () =>
  new SourceError('it changed while it was being read; send it again once nothing writes to it');

function cannotRead(cause: unknown): never {
  throw new SourceError(whyUnreadable(cause), { cause });
}

/** A file being read, which notices if it is written to meanwhile. Every failure is a SourceError. */
export class SourceFile {
  readonly record: FileRecord;
  readonly #file: FileHandle;
  readonly #before: BigIntStats;

  private constructor(name: Buffer, file: FileHandle, stats: BigIntStats) {
    this.record = { kind: 'file', ...attributesFrom(name, stats), size: Number(stats.size) };
    this.#file = file;
    this.#before = stats;
  }

  static async use<Result>(source: Source, work: (file: SourceFile) => Promise<Result>): Promise<Result> {
    // The name may have become a link or a pipe since the walk saw it.
    const flags = constants.O_RDONLY | constants.O_NOFOLLOW | constants.O_NONBLOCK;
    const file = await open(source.path, flags).catch(cannotRead);
    try {
      const stats = await file.stat({ bigint: true }).catch(cannotRead);
      if (!stats.isFile()) throw changed();
      return await work(new SourceFile(source.name, file, stats));
    } finally {
      await file.close().catch(cannotRead);
    }
  }

  async read(into: Buffer, position: number): Promise<void> {
    if (!(await readExactly(this.#file, into, position).catch(cannotRead))) throw changed();
  }

  async confirmUnchanged(): Promise<void> {
    const before = this.#before;
    const after = await this.#file.stat({ bigint: true }).catch(cannotRead);
    if (after.size !== before.size || after.mtimeNs !== before.mtimeNs || after.ctimeNs !== before.ctimeNs) {
      throw changed();
    }
    // Files such as those in /proc claim to be empty and are not.
    if (before.size === 0n && (await readExactly(this.#file, Buffer.alloc(1), 0).catch(cannotRead))) {
      throw new SourceError('it holds more than its size says; copy it to an ordinary file first');
    }
  }
}
