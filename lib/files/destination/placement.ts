import { type BigIntStats, closeSync, constants, openSync, renameSync, unlinkSync } from 'node:fs';
import { realpath } from 'node:fs/promises';
import { codeOf, protocolError } from '../../api/errors.js';
import {
  READ_NO_LINK,
  asLatin1,
  attributesOf,
  fingerprintOf,
  pathOfDescriptor,
  readBuffer,
  readExactly,
  sumOfFile,
  tolerate,
  withPinnedName,
  writeExactly,
} from '../fs/file-system.js';
import { system } from '../fs/system-calls.js';
import { type FilePiece, PIECE_SIZE, SMALL_FILE, type TransferRecord } from '../protocol/records.js';
import type { Folder } from './folder.js';
import { partialNameFor, releasePartial, temporaryName, whileOurs } from './partial-files.js';
import { NameTaken, type FileSettings } from './policy.js';
import { applySettings } from './settings.js';

const NO_HARD_LINKS = ['EPERM', 'ENOTSUP', 'ENOSYS', 'EMLINK'];

/** A file's pieces. Iteration throws unless the sender vouches for all of them. */
export type Content = Iterable<FilePiece> | AsyncIterable<FilePiece>;

/** Where a file or link goes. */
export interface Place {
  folder: Folder;
  name: Buffer;
  /** Set where what has the name must go first. It is called once the entry is whole. */
  clearWay?: (() => Promise<void>) | undefined;
}

/** What became of a file or link. */
export interface Placed {
  /** Another sender got there first, with the same. */
  isIdentical: boolean;
  /** Set where it could not be given its settings. */
  complaint?: string | undefined;
}

/** How a large file carries on from an earlier run, and leaves something for a later one. */
export interface Resumption {
  /** From `partialNameFor`. */
  partialName: string;
  /** Whether a partial file is worth keeping after this failure. */
  survives(error: unknown): boolean;
  /** Set where there is a partial file. Tells the sender what it holds, until done or `isWanted` is false. */
  describe?: ((fd: number, length: number, isWanted: () => boolean) => Promise<void>) | undefined;
}

/** Gives a file whose content is right its settings. Resolves to a complaint, if any. */
export function refreshFile({ folder, name }: Place, settings: FileSettings): Promise<string | undefined> {
  return withPinnedName(folder.pathOf(name), async (pinned, stats) =>
    stats.isFile() ? applySettings(pinned, settings, attributesOf(stats)) : undefined,
  );
}

/** Makes a file that was there already durable. Whoever wrote it may not have. */
export function syncFile({ folder, name }: Place): Promise<void> {
  return reading(folder.pathOf(name), system.fsyncLarge);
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
    if (error instanceof NameTaken && folder.policy.onConflict !== 'keep') return undefined;
    throw error;
  }
}

/** Compares every byte of the file that has this name with `content`. Throws NameTaken if any differs. */
async function confirmHeld(folder: Folder, name: Buffer, content: Content): Promise<void> {
  return reading(folder.pathOf(name), async (fd) => {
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
async function publish({ folder, name, clearWay }: Place, temporary: Buffer): Promise<boolean> {
  await clearWay?.();
  const path = folder.pathOf(name);
  if (folder.policy.onConflict !== 'keep') {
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
  await folder.discard(temporary);
  return true;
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

async function openPartial({ folder, name }: Place, temporary: Buffer, resumption: Resumption | undefined) {
  const claim = async () => folder.names?.leftovers.claim(name, temporary);
  const isClaimed = resumption?.describe && (await folder.write(claim));
  const flags =
    constants.O_RDWR | constants.O_NOFOLLOW | (isClaimed ? 0 : constants.O_CREAT | constants.O_EXCL);
  return folder.write(() => system.open(temporary, flags, 0o600));
}

/** Writes a file under a temporary name, and gives it the real one once it is whole and synced. */
export async function placeFile(
  place: Place,
  settings: FileSettings,
  content: Content,
  resumption?: Resumption,
): Promise<Placed> {
  const { folder, name } = place;
  const temporary = folder.pathOf(Buffer.from(resumption?.partialName ?? partialNameFor(name)));
  const describe = resumption?.describe;
  let isPublished = false;
  let isWorthKeeping = false;
  try {
    const fd = await openPartial(place, temporary, resumption);
    let size: number;
    let complaint: string | undefined;
    try {
      size = await whileOurs(temporary, content, (pieces) =>
        describe ? fillAndDescribe(fd, pieces, describe) : fill(fd, pieces, 0),
      );
      complaint = await applySettings(pathOfDescriptor(fd), settings, attributesOf(await system.fstat(fd)));
      await (size > SMALL_FILE ? system.fsyncLarge(fd) : system.fsync(fd));
    } catch (error) {
      isWorthKeeping = Boolean(resumption?.survives(error)) && (await system.fstat(fd)).size > 0n;
      throw error;
    } finally {
      // A network file system may report a failed write only now, so this comes before the name.
      await system.close(fd);
    }
    isPublished = await publish(place, temporary);
    if (isPublished) return { isIdentical: false, complaint };
    // Another sender got there first. The outcome is what it would have been had they come in turn.
    const theirs = await system.lstat(folder.pathOf(name));
    if (!theirs?.isFile() || Number(theirs.size) !== size) throw new NameTaken();
    await reading(temporary, (ours) => confirmHeld(folder, name, piecesOf(ours, size)));
    return { isIdentical: true };
  } finally {
    if (isWorthKeeping) await folder.write(() => releasePartial(temporary)).catch(() => undefined);
    else if (!isPublished) await folder.discard(temporary);
  }
}

/** Whether the entry at `place` is a link to `target`. */
export async function linksTo({ folder, name }: Place, target: Buffer): Promise<boolean> {
  return (await tolerate(system.readlink(folder.pathOf(name)), 'EINVAL', 'ENOENT'))?.equals(target) ?? false;
}

/** Whether a link leads to, or into, the file or folder that it would replace: at the sender, or once it is here. */
export async function leadsTo(
  link: TransferRecord<'link'>,
  place: Place,
  existing: BigIntStats,
): Promise<boolean> {
  if (existing.isSymbolicLink()) return false;
  if (link.referent === fingerprintOf(existing)) return true;
  const target = asLatin1(link.target).startsWith('/') ? link.target : place.folder.pathOf(link.target);
  const real = (path: Buffer) =>
    realpath(path, 'latin1').then(
      (text) => `${text}/`,
      () => undefined,
    );
  const [theirs, ours] = [await real(target), await real(place.folder.pathOf(place.name))];
  return ours !== undefined && theirs?.startsWith(ours) === true;
}

/** Makes a symbolic link in the same way as a file. */
export async function placeLink(place: Place, target: Buffer, settings: FileSettings): Promise<Placed> {
  const { folder } = place;
  const temporary = folder.pathOf(Buffer.from(temporaryName()));
  let isPublished = false;
  try {
    await folder.write(() => system.symlink(target, temporary));
    const made = await system.lstat(temporary);
    const complaint = made && (await applySettings(temporary, settings, attributesOf(made), true));
    isPublished = await publish(place, temporary);
    if (!isPublished && !(await linksTo(place, target))) throw new NameTaken();
    return { isIdentical: !isPublished, complaint };
  } finally {
    if (!isPublished) await folder.discard(temporary);
  }
}

/** Gives the file at `original` another name. */
export async function placeHardLink(place: Place, original: Buffer): Promise<void> {
  const { folder } = place;
  const temporary = folder.pathOf(Buffer.from(temporaryName()));
  try {
    await folder.write(() => system.link(original, temporary));
    await publish(place, temporary);
  } finally {
    // A rename does nothing if both names are of one file already.
    await folder.discard(temporary);
  }
}
