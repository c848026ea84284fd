import { type BigIntStats, closeSync, constants, openSync, renameSync, unlinkSync } from 'node:fs';
import { chmod, utimes } from 'node:fs/promises';
import { codeOf, protocolError } from '../../api/errors.js';
import {
  READ_NO_LINK,
  attributesOf,
  readBuffer,
  readExactly,
  sumOfFile,
  timesOf,
  tolerate,
  whereAllowed,
  withPinnedName,
  writeExactly,
} from '../fs/file-system.js';
import { type Folder, NameTaken } from './folder.js';
import { partialNameFor, releasePartial } from './partial-files.js';
import {
  type Attributes,
  KEPT_MODE_BITS,
  PIECE_SIZE,
  type FilePiece,
  SMALL_FILE,
  type TransferRecord,
} from '../protocol/records.js';
import { system } from '../fs/system-calls.js';

const NO_HARD_LINKS = ['EPERM', 'ENOTSUP', 'ENOSYS', 'EMLINK'];
/** Microseconds. Some file systems keep only whole milliseconds or seconds. */
const TIME_STEPS = [1, 1e3, 1e6];

type FileRecord = TransferRecord<'file'>;

/** A file's pieces. Iteration throws unless the sender vouches for all of them. */
export type Content = Iterable<FilePiece> | AsyncIterable<FilePiece>;

/** What became of a file or link. */
export type PlacementOutcome = 'written' | 'identical';

/** How a large file carries on from an earlier run, and leaves something for a later one. */
export interface Resumption {
  /** Whether a partial file is worth keeping after this failure. */
  survives(error: unknown): boolean;
  /** Set where there is a partial file. Tells the sender what it holds, until done or `isWanted` is false. */
  describe?: ((fd: number, length: number, isWanted: () => boolean) => Promise<void>) | undefined;
}

/** Whether a file must be written, need not be, or could be the same, which only its content can tell. */
export function judgeFile(
  { rules }: Folder,
  record: FileRecord,
  existing: BigIntStats | undefined,
): 'write' | 'same' | 'compare' {
  if (!existing || rules.existing === 'replace') return 'write';
  const isComparable = existing.isFile() && Number(existing.size) === record.size && !record.isStream;
  if (!isComparable && rules.existing === 'keep') throw new NameTaken();
  if (!isComparable) return 'write';
  // For `receive`, equal sizes and times would not prove that an earlier run delivered this file.
  if (rules.existing === 'keep' || rules.checksum) return 'compare';
  const { modified } = attributesOf(existing);
  return TIME_STEPS.some((step) => Math.floor(record.modified / step) * step === modified) ? 'same' : 'write';
}

/** Gives a file whose content is right the source's mode and time, where the rules update. */
export async function refreshFile(
  folder: Folder,
  name: Buffer,
  record: Attributes,
  existing: BigIntStats,
): Promise<void> {
  if (folder.rules.existing !== 'update' || folder.rules.dryRun) return;
  const { mode, modified } = attributesOf(existing);
  if (mode === (record.mode & KEPT_MODE_BITS) && modified === record.modified) return;
  await withPinnedName(folder.pathOf(name), async (pinned, stats) => {
    if (!stats.isFile()) return;
    await whereAllowed(chmod(pinned, record.mode & KEPT_MODE_BITS));
    await whereAllowed(utimes(pinned, ...timesOf(record)));
  });
}

async function reading<Result>(path: Buffer, work: (fd: number) => Promise<Result>): Promise<Result> {
  const fd = await tolerate(system.open(path, READ_NO_LINK), 'EACCES');
  if (fd === undefined) throw new NameTaken('a file that cannot be read, and so compared,');
  try {
    return await work(fd);
  } finally {
    await system.close(fd);
  }
}

/** The checksum of the file that has this name, or undefined where it cannot be had and need not be. */
export async function sumOfExisting(folder: Folder, name: Buffer, size: number, signal: AbortSignal) {
  try {
    const sum = await reading(folder.pathOf(name), (fd) => sumOfFile(fd, size, signal));
    if (sum === undefined) throw new NameTaken();
    return sum;
  } catch (error) {
    if (error instanceof NameTaken && folder.rules.existing !== 'keep') return undefined;
    throw error;
  }
}

/** Compares every byte of the file that has this name with `content`. Throws NameTaken if any differs. */
export async function confirmHeld(folder: Folder, name: Buffer, content: Content): Promise<PlacementOutcome> {
  return reading<PlacementOutcome>(folder.pathOf(name), async (fd) => {
    let buffer = Buffer.of();
    let position = 0;
    for await (const piece of content) {
      if (buffer.length < piece.length) buffer = readBuffer(piece.length);
      const present = buffer.subarray(0, piece.length);
      const isSame =
        Buffer.isBuffer(piece) && (await readExactly(fd, present, position)) && present.equals(piece);
      if (!isSame) throw new NameTaken();
      position += piece.length;
    }
    return 'identical';
  });
}

async function* piecesOf(fd: number, size: number): AsyncGenerator<Buffer> {
  const buffer = readBuffer(Math.min(size, PIECE_SIZE));
  for (let position = 0; position < size; position += PIECE_SIZE) {
    const piece = buffer.subarray(0, Math.min(PIECE_SIZE, size - position));
    if (!(await readExactly(fd, piece, position))) throw new NameTaken();
    yield piece;
  }
}

/** Synchronous, so that the empty file that claims the name lasts only from one call to the next. */
function claimThenRename(temporary: Buffer, path: Buffer): void {
  closeSync(openSync(path, 'wx', 0));
  try {
    renameSync(temporary, path);
  } catch (error) {
    unlinkSync(path);
    throw error;
  }
}

/** Gives a finished entry its name, and says whether it could. Under 'keep' it never replaces another. */
async function publish(folder: Folder, temporary: Buffer, name: Buffer): Promise<boolean> {
  const path = folder.pathOf(name);
  if (folder.rules.existing !== 'keep') {
    await folder.write(() => system.rename(temporary, path));
    return true;
  }
  try {
    try {
      await folder.write(() => system.link(temporary, path));
    } catch (error) {
      if (!NO_HARD_LINKS.includes(codeOf(error) ?? '')) throw error;
      await folder.write(async () => claimThenRename(temporary, path));
      return true;
    }
  } catch (error) {
    if (codeOf(error) === 'EEXIST') return false;
    throw error;
  }
  await discard(folder, temporary);
  return true;
}

function discard(folder: Folder, temporary: Buffer): Promise<void> {
  return tolerate(
    folder.write(() => system.unlink(temporary)),
    'ENOENT',
  );
}

/** Writes `content` over the `held` bytes of an earlier run, and returns the size. */
async function fill(fd: number, content: Content, held: number): Promise<number> {
  let position = 0;
  let length = held;
  for await (const piece of content) {
    const end = position + piece.length;
    if (Buffer.isBuffer(piece)) {
      await writeExactly(fd, piece, position);
      length = Math.max(length, end);
    } else if (piece.kind === 'hole') {
      if (position < held) await writeExactly(fd, Buffer.alloc(Math.min(end, held) - position), position);
    } else if (end > held) {
      throw protocolError('it told the receiver to keep bytes that it does not have');
    }
    position = end;
  }
  if (length !== position) await system.ftruncate(fd, position);
  return position;
}

async function fillAndDescribe(fd: number, content: Content, describe: NonNullable<Resumption['describe']>) {
  const held = Number((await system.fstat(fd)).size);
  let isFilling = true;
  const filled = fill(fd, content, held).finally(() => (isFilling = false));
  const described = describe(fd, held, () => isFilling);
  // Both use the descriptor, so both must end before it is closed.
  await Promise.allSettled([filled, described]);
  await described;
  return filled;
}

/** Writes a file under a temporary name, and gives it the real one once it is whole and synced. */
export async function placeFile(
  folder: Folder,
  record: FileRecord,
  content: Content,
  resumption?: Resumption,
): Promise<PlacementOutcome> {
  const { name } = record;
  const temporary = folder.pathOf(Buffer.from(partialNameFor(name)));
  const describe = resumption?.describe;
  let isPublished = false;
  let isWorthKeeping = false;
  try {
    const isClaimed = describe && (await folder.write(async () => folder.leftovers?.claim(name, temporary)));
    const flags =
      constants.O_RDWR | constants.O_NOFOLLOW | (isClaimed ? 0 : constants.O_CREAT | constants.O_EXCL);
    const fd = await folder.write(() => system.open(temporary, flags, 0o600));
    let size: number;
    try {
      size = await (describe ? fillAndDescribe(fd, content, describe) : fill(fd, content, 0));
      await whereAllowed(system.fchmod(fd, record.mode & KEPT_MODE_BITS));
      await whereAllowed(system.futimes(fd, ...timesOf(record)));
      await (size > SMALL_FILE ? system.fsyncLarge(fd) : system.fsync(fd));
    } catch (error) {
      isWorthKeeping = Boolean(resumption?.survives(error)) && (await system.fstat(fd)).size > 0n;
      throw error;
    } finally {
      // A network file system may report a failed write only now, so this comes before the name.
      await system.close(fd);
    }
    isPublished = await publish(folder, temporary, name);
    if (isPublished) return 'written';
    // Another sender got there first. The outcome is what it would have been had they come in turn.
    judgeFile(folder, { ...record, size }, await system.lstat(folder.pathOf(name)));
    return await reading(temporary, (ours) => confirmHeld(folder, name, piecesOf(ours, size)));
  } finally {
    if (isWorthKeeping) await folder.write(() => releasePartial(temporary)).catch(() => undefined);
    else if (!isPublished) await discard(folder, temporary).catch(() => undefined);
  }
}

/** Makes a link in the same way, unless the one that has its name may stay. */
export async function placeLink(
  folder: Folder,
  record: TransferRecord<'link'>,
  existing: BigIntStats | undefined,
): Promise<PlacementOutcome> {
  const { name, target } = record;
  const { rules } = folder;
  const path = folder.pathOf(name);
  const isThere = async () => (await tolerate(system.readlink(path), 'EINVAL', 'ENOENT'))?.equals(target);
  const setTimes = (link: Buffer) => whereAllowed(system.lutimes(link, ...timesOf(record)));
  if (existing && rules.existing !== 'replace' && (await isThere())) {
    const isStale = rules.existing === 'update' && attributesOf(existing).modified !== record.modified;
    if (isStale && !rules.dryRun) await setTimes(path);
    return 'identical';
  }
  if (existing && rules.existing === 'keep') throw new NameTaken();
  if (rules.dryRun) return 'written';
  const temporary = folder.pathOf(Buffer.from(partialNameFor(name)));
  try {
    await folder.write(() => system.symlink(target, temporary));
    await setTimes(temporary);
    if (await publish(folder, temporary, name)) return 'written';
    if (await isThere()) return 'identical';
    throw new NameTaken();
  } finally {
    await discard(folder, temporary).catch(() => undefined);
  }
}
