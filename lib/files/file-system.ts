import type { BigIntStats } from 'node:fs';
import { type FileHandle, readFile } from 'node:fs/promises';
import { getSystemErrorMap } from 'node:util';
import { codeOf, messageOf } from '../errors.js';

const SLASH = Buffer.from('/');

/** Paths are bytes throughout, since a name need not be valid UTF-8. */
export function joinPath(folder: Buffer, name: Buffer): Buffer {
  return folder.length === 0 ? name : Buffer.concat([folder, SLASH, name]);
}

/** Such as 'permission denied (EACCES)': a system error without the path that Node puts in its message. */
export function reasonOf(error: unknown): string {
  const errno = error instanceof Error && 'errno' in error ? Number(error.errno) : NaN;
  const known = getSystemErrorMap().get(errno);
  return known ? `${known[1]} (${known[0]})` : messageOf(error);
}

/** Resolves to undefined where `operation` fails with one of `codes`. */
export async function tolerate<Result>(
  operation: Promise<Result>,
  ...codes: string[]
): Promise<Result | undefined> {
  try {
    return await operation;
  } catch (error) {
    if (codes.includes(codeOf(error) ?? '')) return undefined;
    throw error;
  }
}

/** Fills `into` from `position`, and says whether the file had that much. */
export async function readExactly(file: FileHandle, into: Buffer, position: number): Promise<boolean> {
  for (let filled = 0; filled < into.length;) {
    const { bytesRead } = await file.read(into, filled, into.length - filled, position + filled);
    if (bytesRead === 0) return false;
    filled += bytesRead;
  }
  return true;
}

/** Names the running kernel, within which a device and an inode name one folder. */
export async function bootId(): Promise<string> {
  return (await readFile('/proc/sys/kernel/random/boot_id', 'utf8')).trim();
}

export function identityOf(stats: BigIntStats): string {
  return `${stats.dev}:${stats.ino}`;
}
