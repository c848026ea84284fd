import { createHash } from 'node:crypto';
import { type BigIntStats, constants } from 'node:fs';
import { readFile } from 'node:fs/promises';
import { READ_NO_LINK, readExactly, sumOfFile } from '../fs/file-system.js';
import { SMALL_FILE, type TransferRecord } from '../protocol/records.js';
import { system } from '../fs/system-calls.js';
import { fileRecord, whyUnreadable } from './walk.js';

/** Milliseconds for which a look at the host's mappings is reused. */
const MAPPINGS_LIFETIME = 10_000;

/** A fault of one source file, which the rest of the transfer survives. */
export class SourceError extends Error {}

const changed = () =>
  new SourceError('it changed while it was being read; send it again once nothing writes to it');

function cannotRead(cause: unknown): never {
  throw new SourceError(whyUnreadable(cause), { cause });
}

let mappings: { inodes: Set<string>; expires: number } | undefined;

/** Whether a process that this user may inspect has a file with this inode mapped for writing. */
async function isMappedForWriting({ ino }: BigIntStats): Promise<boolean> {
  if (!mappings || performance.now() > mappings.expires) {
    const inodes = new Set<string>();
    const processes = (await system.readdir(Buffer.from('/proc')).catch(() => [])).filter(Number);
    const scan = async () => {
      for (let pid; (pid = processes.pop());) {
        const maps = await readFile(`/proc/${pid}/maps`, 'latin1').catch(() => '');
        for (const [, inode = ''] of maps.matchAll(/^\S+ .w.s \S+ \S+ (\d+)/gm)) inodes.add(inode);
      }
    };
    await Promise.all([scan(), scan(), scan(), scan()]);
    mappings = { inodes, expires: performance.now() + MAPPINGS_LIFETIME };
  }
  return mappings.inodes.has(String(ino));
}

/** A file being read, which notices if it is written to meanwhile. Every fault of it is a SourceError. */
export class SourceFile {
  readonly record: TransferRecord<'file'>;
  readonly #fd: number;
  readonly #before: BigIntStats;

  private constructor(name: Buffer, fd: number, stats: BigIntStats) {
    this.record = fileRecord(name, stats);
    this.#fd = fd;
    this.#before = stats;
  }

  static async use<Result>(
    { path, name, copyLinks }: { path: Buffer; name: Buffer; copyLinks?: boolean },
    work: (file: SourceFile) => Promise<Result>,
  ): Promise<Result> {
    const flags = copyLinks ? READ_NO_LINK & ~constants.O_NOFOLLOW : READ_NO_LINK;
    const fd = await system.open(path, flags).catch(cannotRead);
    try {
      const stats = await system.fstat(fd).catch(cannotRead);
      if (!stats.isFile()) throw changed();
      return await work(new SourceFile(name, fd, stats));
    } finally {
      // Nothing was written, so nothing can have been lost.
      await system.close(fd).catch(() => undefined);
    }
  }

  /** Whether it takes less room than its size, and so may have holes. */
  get isSparse(): boolean {
    return this.#before.blocks * 512n < this.#before.size;
  }

  /** All of a small file. */
  async load(): Promise<Buffer> {
    const content = await this.#read(Buffer.allocUnsafe(this.record.size), 0);
    await this.confirmUnchanged();
    return content;
  }

  async sum(signal: AbortSignal): Promise<string> {
    const sum = await sumOfFile(this.#fd, this.record.size, signal).catch(cannotRead);
    await this.confirmUnchanged();
    if (sum === undefined) throw changed();
    return sum;
  }

  /** The content, read one piece ahead, each into a buffer from `room`. It ends only if nothing changed. */
  async *pieces(room: () => Buffer, signal: AbortSignal): AsyncGenerator<Buffer> {
    const { size } = this.record;
    // A write through a mapping need not move the file's times, so only a second reading shows it.
    const hash = size > SMALL_FILE && (await isMappedForWriting(this.#before)) && createHash('sha256');
    let position = 0;
    const readNext = () => {
      if (position >= size) return undefined;
      const into = room().subarray(0, size - position);
      const piece = this.#read(into, position);
      position += into.length;
      piece.catch(() => undefined);
      return piece;
    };
    let ahead = readNext();
    try {
      while (ahead) {
        const piece: Buffer = await ahead;
        ahead = readNext();
        if (hash) hash.update(piece);
        yield piece;
      }
    } finally {
      await ahead?.catch(() => undefined);
    }
    if (hash && hash.digest('base64') !== (await this.sum(signal))) throw changed();
    await this.confirmUnchanged();
  }

  async confirmUnchanged(): Promise<void> {
    const before = this.#before;
    const after = await system.fstat(this.#fd).catch(cannotRead);
    if (after.size !== before.size || after.mtimeNs !== before.mtimeNs || after.ctimeNs !== before.ctimeNs) {
      throw changed();
    }
    // Files such as those in /proc claim to be empty and are not.
    if (before.size === 0n && (await readExactly(this.#fd, Buffer.alloc(1), 0).catch(cannotRead))) {
      throw new SourceError('it holds more than its size says; copy it to an ordinary file first');
    }
  }

  async #read(into: Buffer, position: number): Promise<Buffer> {
    if (!(await readExactly(this.#fd, into, position).catch(cannotRead))) throw changed();
    return into;
  }
}
