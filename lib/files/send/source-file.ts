import { type BigIntStats, constants } from 'node:fs';
import { setTimeout as sleep } from 'node:timers/promises';
import { codeOf } from '../../api/errors.js';
import { addon } from '../../binding/addon.js';
import { READ_NO_LINK, factsOf, fromLatin1, readBuffer, readExactly, sumOfFile } from '../fs/file-system.js';
import { system } from '../fs/system-calls.js';
import type { CopyOptions } from '../options.js';
import { PIECE_SIZE, type TransferRecord } from '../protocol/records.js';
import { SourceError, type SourceFolder, Vanished, isMissing, unreadable } from './source-folder.js';

/** Milliseconds. The kernel ends another program's lease 45 s after asking for it back, by default. */
const LEASE_PATIENCE = 60_000;
const LEASE_RETRY = 20;
/** Milliseconds after a change of its time in which a file can change again without another. */
const RECENT = 60_000;
/** Seconds. More than the step of any file system's times. */
const BACKDATING = 3;
/** A small file that a job rewrites now and then, such as its status, is soon quiet again. */
const MAX_LOADS = 4;

class Changed extends SourceError {
  /** Set where nothing has been done with what was read, so that it can be read anew. */
  isHarmless = false;
}

const changed = () =>
  new Changed('it changed while it was being read; send it again once nothing writes to it');

function cannotRead(cause: unknown): never {
  throw unreadable(cause);
}

/** Opens without waiting for a writer, in case the name has become a pipe's. That does not wait for a lease either. */
async function open(path: Buffer, followsLinks: boolean, signal: AbortSignal): Promise<number> {
  const flags = followsLinks ? READ_NO_LINK & ~constants.O_NOFOLLOW : READ_NO_LINK;
  for (let waited = 0; ; waited += LEASE_RETRY) {
    try {
      return await system.open(path, flags);
    } catch (error) {
      if (codeOf(error) !== 'EAGAIN' || waited > LEASE_PATIENCE) throw error;
    }
    await sleep(LEASE_RETRY, undefined, { signal });
  }
}

const isRecent = ({ mtimeMs }: BigIntStats) => Math.abs(Date.now() - Number(mtimeMs)) < RECENT;

/**
 * A file being read, as far as it reached when it was opened. If there is any sign of a writer, that part is read
 * a second time, and must be the same. So a log that only grows arrives. Every fault of it is a SourceError.
 */
export class SourceFile {
  readonly record: TransferRecord<'file'>;
  /** In Latin-1. */
  readonly path: string;
  /** Two openings with the same version may share what they read, if each confirms it. */
  readonly version: string;
  readonly #fd: number;
  readonly #before: BigIntStats;
  /** Whether it was open for writing, if the kernel would say. */
  readonly #hadWriter: boolean | undefined;
  readonly #signal: AbortSignal;

  private constructor(
    record: TransferRecord<'file'>,
    path: string,
    fd: number,
    stats: BigIntStats,
    hadWriter: boolean | undefined,
    signal: AbortSignal,
  ) {
    this.record = record;
    this.path = path;
    const { dev, ino, size, mtimeNs, ctimeNs } = stats;
    this.version = [dev, ino, size, mtimeNs, ctimeNs, hadWriter ?? isRecent(stats)].join();
    this.#fd = fd;
    this.#before = stats;
    this.#hadWriter = hadWriter;
    this.#signal = signal;
  }

  /** `name` is in Latin-1. If the file changes during `load`, it is opened anew, and `work` starts again. */
  static async use<Result>(
    file: { folder: SourceFolder; name: string },
    options: CopyOptions,
    signal: AbortSignal,
    work: (file: SourceFile) => Promise<Result>,
  ): Promise<Result> {
    for (let loads = 1; ; loads++) {
      try {
        return await SourceFile.#useOnce(file, options, signal, work);
      } catch (error) {
        if (!(error instanceof Changed && error.isHarmless) || loads === MAX_LOADS) throw error;
      }
    }
  }

  static async #useOnce<Result>(
    { folder, name }: { folder: SourceFolder; name: string },
    { copyLinks, modifyWindow = 0 }: CopyOptions,
    signal: AbortSignal,
    work: (file: SourceFile) => Promise<Result>,
  ): Promise<Result> {
    const fd = await open(folder.pathOf(name), copyLinks, signal).catch(async (error: unknown) => {
      await folder.confirm().catch(cannotRead);
      throw isMissing(error) ? new Vanished() : unreadable(error);
    });
    try {
      await folder.confirm().catch(cannotRead);
      const stats = await system.fstat(fd).catch(cannotRead);
      if (!stats.isFile()) throw changed();
      const hasWriter = await addon().findWriter(fd);
      if (hasWriter) (folder.namesInUse ??= new Set()).add(name);
      const record = { kind: 'file' as const, name: fromLatin1(name), ...factsOf(stats) };
      // Its writer may yet change it and leave its time as it is. An older time makes the next run look again.
      if (hasWriter && isRecent(stats)) record.modified -= (BACKDATING + modifyWindow) * 1e6;
      return await work(new SourceFile(record, folder.path + name, fd, stats, hasWriter, signal));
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
    const readAll = () => this.read(Buffer.allocUnsafe(this.record.size), 0);
    try {
      const content = await readAll();
      await this.#confirm(async () => content.equals(await readAll()));
      return content;
    } catch (error) {
      if (error instanceof Changed) error.isHarmless = true;
      throw error;
    }
  }

  async sum(): Promise<string> {
    const readSum = () => sumOfFile(this.#fd, this.record.size, this.#signal).catch(cannotRead);
    const sum = await readSum();
    if (sum === undefined) throw changed();
    await this.#confirm(async () => sum === (await readSum()));
    return sum;
  }

  /** The content, read one piece ahead, each into a buffer from `room`. It ends only if it is of one version. */
  async *pieces(room: () => Buffer): AsyncGenerator<Buffer> {
    const { size } = this.record;
    let position = 0;
    let checksum = 0n;
    const readNext = () => {
      if (position >= size) return undefined;
      const into = room().subarray(0, size - position);
      const piece = this.read(into, position);
      position += into.length;
      piece.catch(() => undefined);
      return piece;
    };
    let ahead = readNext();
    try {
      while (ahead) {
        const piece: Buffer = await ahead;
        const start = position - piece.length;
        ahead = readNext();
        checksum ^= checksumAt(start, piece);
        yield piece;
      }
    } finally {
      await ahead?.catch(() => undefined);
    }
    await this.confirmChecksum(checksum);
  }

  /** Rejects unless the pieces for which `checksumAt` has given this in all are of one version. */
  confirmChecksum(checksum: bigint): Promise<void> {
    return this.#confirm(async () => checksum === (await this.#checksum()));
  }

  /** Fills `into`. */
  async read(into: Buffer, position: number): Promise<Buffer> {
    if (!(await readExactly(this.#fd, into, position).catch(cannotRead))) throw changed();
    return into;
  }

  async #checksum(): Promise<bigint> {
    const { size } = this.record;
    const buffer = readBuffer(PIECE_SIZE);
    let checksum = 0n;
    for (let position = 0; position < size; position += PIECE_SIZE) {
      this.#signal.throwIfAborted();
      checksum ^= checksumAt(position, await this.read(buffer.subarray(0, size - position), position));
    }
    return checksum;
  }

  /** Throws unless what has been read is a state that the file really had. */
  async #confirm(readsTheSame: () => Promise<boolean>): Promise<void> {
    const before = this.#before;
    const hasWriter = await addon().findWriter(this.#fd);
    // Files such as those in /proc claim to be empty and are not.
    const hasMore = before.size === 0n && (await readExactly(this.#fd, Buffer.alloc(1), 0).catch(cannotRead));
    const after = await system.fstat(this.#fd).catch(cannotRead);
    if (hasMore && after.size === 0n)
      throw new SourceError('it holds more than its size says; copy it to an ordinary file first');
    const hasGrown = after.size > before.size;
    if (!hasGrown && (after.size !== before.size || after.mtimeNs !== before.mtimeNs)) throw changed();
    // A write through a mapping need not move the file's times. A recall from tape moves only its ctime.
    const mayBeWritten = this.#hadWriter === true || (hasWriter ?? isRecent(after));
    if ((hasGrown || mayBeWritten || after.ctimeNs !== before.ctimeNs) && !(await readsTheSame()))
      throw changed();
  }
}

/** What these bytes add to a file's checksum. It is the same wherever the file is cut between pieces. */
export function checksumAt(position: number, bytes: Buffer): bigint {
  let checksum = 0n;
  for (let start = 0; start < bytes.length; start += PIECE_SIZE)
    checksum ^= addon().checksum(
      bytes,
      start,
      Math.min(start + PIECE_SIZE, bytes.length),
      0,
      position + start,
    );
  return checksum;
}
