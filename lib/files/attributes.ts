import { type FileHandle, lutimes } from 'node:fs/promises';
import { tolerate } from './file-system.js';
import type { Attributes } from './records.js';

/** What a file system without modes or times says, as does a folder that belongs to someone else. */
const REFUSALS = ['EPERM', 'ENOTSUP', 'ENOSYS'];

/**
 * As text, because Node takes a negative number to mean now. The quarter microsecond outweighs the
 * rounding of a double, which would otherwise be truncated to the microsecond before.
 */
function seconds(microseconds: number): string {
  return String(microseconds / 1e6 + (microseconds % 1e6 === 0 ? 0 : 0.25e-6));
}

export async function setMode(file: FileHandle, mode: number): Promise<void> {
  await tolerate(file.chmod(mode), ...REFUSALS);
}

export async function setTimes(file: FileHandle, { accessed, modified }: Attributes): Promise<void> {
  await tolerate(file.utimes(seconds(accessed), seconds(modified)), ...REFUSALS);
}

export async function setLinkTimes(path: Buffer, { accessed, modified }: Attributes): Promise<void> {
  await tolerate(lutimes(path, seconds(accessed), seconds(modified)), ...REFUSALS);
}
