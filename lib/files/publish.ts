import { closeSync, openSync, renameSync, unlinkSync } from 'node:fs';
import { link, rename, unlink } from 'node:fs/promises';
import { codeOf } from '../errors.js';

const NO_HARD_LINKS = ['EPERM', 'ENOTSUP', 'ENOSYS', 'EMLINK'];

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

/** Gives a finished file its name. Without `overwrite` it rejects with EEXIST, however late the other came. */
export async function publish(temporary: Buffer, path: Buffer, overwrite: boolean): Promise<void> {
  if (overwrite) return rename(temporary, path);
  try {
    await link(temporary, path);
  } catch (error) {
    if (!NO_HARD_LINKS.includes(codeOf(error) ?? '')) throw error;
    return claimThenRename(temporary, path);
  }
  await unlink(temporary);
}
