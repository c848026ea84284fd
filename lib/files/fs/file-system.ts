import { createHash, hash } from 'node:crypto';
import { type BigIntStats, constants, readFileSync } from 'node:fs';
import { constants as systemConstants } from 'node:os';
import { dirname } from 'node:path';
import { getSystemErrorMap } from 'node:util';
import { addon } from '../../binding/addon.js';
import { codeOf, messageOf } from '../../api/errors.js';
import type { FileFacts } from '../protocol/file-table.js';
import { type Attributes, type EntryType, PIECE_SIZE } from '../protocol/records.js';
import { system } from './system-calls.js';

const SLASH = 0x2f;
/** Node has no name for this flag, which opens a file without any right to read it. */
export const O_PATH = 0o10000000;

/** Flags to read a name that may have become a link or a pipe since it was looked at. */
export const READ_NO_LINK = constants.O_RDONLY | constants.O_NOFOLLOW | constants.O_NONBLOCK;

/** Paths are bytes throughout, since a name need not be valid UTF-8. */
export function joinPath(folder: Buffer, name: Buffer): Buffer {
  if (folder.length === 0) return name;
  const start = folder.length + (folder.at(-1) === SLASH ? 0 : 1);
  const path = Buffer.allocUnsafe(start + name.length);
  path.set(folder);
  path[start - 1] = SLASH;
  path.set(name, start);
  return path;
}

/** A path as text with one character for each byte, which patterns and `node:path` can work on. */
export const asLatin1 = (path: Buffer): string => path.toString('latin1');

/** The reverse of `asLatin1`. */
export const fromLatin1 = (path: string): Buffer => Buffer.from(path, 'latin1');

/** A path that leads to an open file or folder, whatever has happened to its name. Node has no openat. */
export const pathOfDescriptor = (fd: number): Buffer => Buffer.from(`/proc/self/fd/${fd}`);

/** Errors of cluster file systems for which Node has neither a code nor words. */
const UNNAMED_ERRORS = new Map([
  [-systemConstants.errno.EDQUOT, ['EDQUOT', 'disk quota exceeded']],
  [-systemConstants.errno.ESTALE, ['ESTALE', 'stale file handle']],
]);

const errnoOf = (error: unknown) => (error instanceof Error && 'errno' in error ? Number(error.errno) : NaN);

/** The code of an error, such as 'EDQUOT'. */
export function systemCodeOf(error: unknown): string {
  return UNNAMED_ERRORS.get(errnoOf(error))?.[0] ?? codeOf(error) ?? '';
}

/** Such as 'permission denied (EACCES)': a system error without the path that Node puts in its message. */
export function reasonOf(error: unknown): string {
  const known = UNNAMED_ERRORS.get(errnoOf(error)) ?? getSystemErrorMap().get(errnoOf(error));
  return known ? `${known[1]} (${known[0]})` : messageOf(error);
}

/** Resolves to undefined where `operation` fails with one of `codes`. */
export function tolerate<Result>(
  operation: Promise<Result>,
  ...codes: string[]
): Promise<Result | undefined> {
  return operation.catch((error: unknown) => {
    if (codes.includes(systemCodeOf(error))) return undefined;
    throw error;
  });
}

/** Does `work` on whatever has the name now, by a path that no later swap can lead elsewhere. */
export async function withPinnedName<Result>(
  path: Buffer,
  work: (pinned: Buffer, stats: BigIntStats) => Promise<Result>,
): Promise<Result> {
  const fd = await system.open(path, O_PATH | constants.O_NOFOLLOW);
  try {
    return await work(pathOfDescriptor(fd), await system.fstat(fd));
  } finally {
    await system.close(fd);
  }
}

/**
 * Room to read a file into, which starts at a page boundary. A large Buffer starts 16 bytes after one, and AMD's
 * processors take three times as long to copy a file's pages there.
 */
export function readBuffer(length: number): Buffer<ArrayBuffer> {
  const { pageSize } = addon();
  const memory = Buffer.allocUnsafeSlow(length + pageSize);
  const start = Number(-addon().addressOf(memory) & BigInt(pageSize - 1));
  return memory.subarray(start, start + length);
}

/** Fills `into` from `position`, and says whether the file had that much. */
export async function readExactly(fd: number, into: Buffer, position: number): Promise<boolean> {
  for (let filled = 0; filled < into.length;) {
    const bytesRead = await system.read(fd, filled === 0 ? into : into.subarray(filled), position + filled);
    if (bytesRead === 0) return false;
    filled += bytesRead;
  }
  return true;
}

/** Writes all of `bytes` at `position`. */
export async function writeExactly(fd: number, bytes: Buffer, position: number): Promise<void> {
  for (let written = 0; written < bytes.length;) {
    written += await system.write(fd, written === 0 ? bytes : bytes.subarray(written), position + written);
  }
}

/** The checksum by which the two ends compare bytes that do not travel. */
export function sumOf(bytes: Buffer): string {
  return hash('sha256', bytes, 'base64');
}

/** The same checksum of a file's first `size` bytes, or undefined if it has fewer. */
export async function sumOfFile(fd: number, size: number, signal: AbortSignal): Promise<string | undefined> {
  const sum = createHash('sha256');
  const buffer = readBuffer(Math.min(size, PIECE_SIZE));
  for (let position = 0; position < size; position += PIECE_SIZE) {
    signal.throwIfAborted();
    const piece = buffer.subarray(0, Math.min(PIECE_SIZE, size - position));
    if (!(await readExactly(fd, piece, position))) return undefined;
    sum.update(piece);
  }
  return sum.digest('base64');
}

/** Names the running kernel. Empty where that is hidden, as by systemd's ProcSubset=pid. */
export function bootId(): string {
  try {
    return readFileSync('/proc/sys/kernel/random/boot_id', 'utf8').trim();
  } catch {
    return '';
  }
}

/** Names a file or folder within one running kernel. */
export function identityOf(stats: BigIntStats): string {
  return `${stats.dev}:${stats.ino}`;
}

/** Tells a file from others at one moment, also to another host that shares its file system. */
export function fingerprintOf(stats: BigIntStats): string {
  return `${stats.ino}:${stats.ctimeNs}`;
}

/** The time is cut to the microsecond, which is as fine as Node can set it. */
export function attributesOf(stats: BigIntStats): Attributes {
  const { mode, mtimeNs, uid, gid } = stats;
  return {
    mode: Number(mode) & 0o7777,
    modified: Number(mtimeNs / 1000n),
    user: Number(uid),
    group: Number(gid),
  };
}

/** The same as a row of a `FileTable` has. */
export function factsOf(stats: BigIntStats): FileFacts {
  const { size, ctimeNs, ino } = stats;
  return { size: Number(size), changed: Number(ctimeNs / 1000n), inode: Number(ino), ...attributesOf(stats) };
}

/**
 * The access time, which is now, and `modified`, as Node's `utimes` takes them. They are text, because a negative
 * number would mean now. The quarter microsecond outweighs the rounding of a double, which would lose a whole one.
 */
export function timesOf({ modified }: Pick<Attributes, 'modified'>): [string, string] {
  return [String(Date.now() / 1000), String(modified / 1e6 + (modified % 1e6 === 0 ? 0 : 0.25e-6))];
}

/** An absolute path in Latin-1, after each of the folders above it, from the root down. */
export function foldersAlong(path: string): string[] {
  return path === '/' ? [path] : [...foldersAlong(dirname(path)), path];
}

/** Devices and the like count as files. */
export function typeOf(stats: BigIntStats): EntryType {
  return stats.isDirectory() ? 'folder' : stats.isSymbolicLink() ? 'link' : 'file';
}
