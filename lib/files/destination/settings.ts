import { codeOf } from '../../api/errors.js';
import { reasonOf, timesOf } from '../fs/file-system.js';
import { system } from '../fs/system-calls.js';
import type { Attributes } from '../protocol/records.js';
import { type FileSettings, UNSET } from './policy.js';

/** What a file system without modes, times or such an owner says, as does an entry that is someone else's. */
const REFUSALS = ['EPERM', 'EACCES', 'ENOTSUP', 'ENOSYS', 'EINVAL'];
const OWNER_ACCESS = 0o700;
const OTHERS_READ_OR_WRITE = 0o066;

/** Resolves to why `change` was refused, if it was. Any other failure rejects. */
export function refusalOf(change: Promise<void>): Promise<string | undefined> {
  return change.then(
    () => undefined,
    (error: unknown) => (REFUSALS.includes(codeOf(error) ?? '') ? reasonOf(error) : Promise.reject(error)),
  );
}

/**
 * Gives the entry at `path` what `now` lacks of `wanted`, by steps at none of which it is more open than before or
 * after. Resolves to what the user must be told, if that was refused. Unless it is a link, `path` is followed.
 */
export async function applySettings(
  path: Buffer,
  wanted: FileSettings,
  now: Attributes,
  isLink = false,
): Promise<string | undefined> {
  const user = wanted.user === now.user ? UNSET : wanted.user;
  const group = wanted.group === now.group ? UNSET : wanted.group;
  let mode = isLink ? wanted.mode : now.mode;
  let complaint: string | undefined;
  if (user !== UNSET || group !== UNSET) {
    const narrow = mode & (wanted.mode | OWNER_ACCESS);
    if (narrow !== mode && !(await refusalOf(system.chmod(path, narrow)))) mode = narrow;
    const refusal = await refusalOf((isLink ? system.lchown : system.chown)(path, user, group));
    if (refusal)
      complaint = `its owner or group cannot be set: ${refusal}; add --no-owner --no-group to do without`;
  }
  const refusal = mode !== wanted.mode && (await refusalOf(system.chmod(path, wanted.mode)));
  // That a file system has no modes matters only if it shows the entry to more people.
  if (refusal && (now.user !== process.geteuid?.() || (mode & ~wanted.mode & OTHERS_READ_OR_WRITE) !== 0)) {
    const modes = `its mode is ${mode.toString(8)}, and cannot be made ${wanted.mode.toString(8)}`;
    complaint = `${modes}: ${refusal}; have its owner change it, or sync with --no-perms`;
  }
  if (!Number.isNaN(wanted.modified) && wanted.modified !== now.modified)
    await refusalOf((isLink ? system.lutimes : system.utimes)(path, ...timesOf(wanted)));
  return complaint;
}
