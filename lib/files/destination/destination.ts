import { constants } from 'node:fs';
import { access, mkdir, realpath } from 'node:fs/promises';
import { basename, dirname } from 'node:path';
import { codeOf } from '../../api/errors.js';
import { asLatin1, fromLatin1, reasonOf, tolerate } from '../fs/file-system.js';
import { system } from '../fs/system-calls.js';
import type { TransferRecord } from '../protocol/records.js';
import { Folder, modeToMake } from './folder.js';
import type { Policy } from './policy.js';

type Outline = TransferRecord<'begin'>;

/** Where a transfer lands. */
export interface Landing {
  /** Unset where nothing will be written, and the folder does not exist. */
  root: Folder | undefined;
  /** Set where the transfer's only entry takes this name in place of its own. */
  rename?: Buffer;
  /** Set where the root stands for a folder of the source. */
  top?: Outline['top'];
}

const parentOf = (path: Buffer) => fromLatin1(dirname(asLatin1(path)));

/** Makes a folder durably, and with `makesParents` those above it. Says whether it was this call that made it. */
async function makeFolder(
  path: Buffer,
  mode: number,
  policy: Policy,
  makesParents: boolean,
): Promise<boolean> {
  const above = parentOf(path);
  if (makesParents && !(await system.stat(above))) await makeFolder(above, 0o777, policy, true);
  const isNew = await tolerate(
    system.mkdir(path, mode).then(() => true),
    'EEXIST',
  );
  const parent = await Folder.open(above, policy);
  await parent.sync().finally(() => parent.close());
  return isNew ?? false;
}

/** The folder of `pindown receive`, which is made if need be. The sender has no say in it. */
export async function openReceivingFolder(path: Buffer, policy: Policy): Promise<Folder> {
  try {
    await tolerate(mkdir(path, { recursive: true }), 'EEXIST');
    if ((await system.stat(path))?.isDirectory()) await access(path, constants.W_OK | constants.X_OK);
    return await Folder.open(path, policy);
  } catch (cause) {
    throw new Error(`Cannot receive into "${path.toString()}": ${reasonOf(cause)}.`, { cause });
  }
}

/** The landing of one entry, which takes the name that `path` ends with. */
async function landingAs(path: Buffer, policy: Policy): Promise<Landing> {
  const { makePath, dryRun } = policy.options;
  const [above, rename] = [parentOf(path), fromLatin1(basename(asLatin1(path)))];
  if (makePath && !(await system.stat(above))) {
    if (dryRun) return { root: undefined, rename };
    await makeFolder(above, 0o777, policy, true);
  }
  return { root: await Folder.open(above, policy), rename };
}

async function findLanding(path: Buffer, { holds, top }: Outline, policy: Policy): Promise<Landing> {
  const { makePath, dryRun } = policy.options;
  const stats = await system.stat(path);
  const namesFolder = stats?.isDirectory() || asLatin1(path).endsWith('/');
  if (holds === 'stream' && namesFolder)
    throw new Error('it is a folder, and piped data needs the name of a file');
  if (holds === 'nothing' && !namesFolder) return { root: undefined };
  if (holds !== 'more' && !namesFolder) {
    if (stats && holds === 'empty folder') throw new Error('it is not a folder');
    if (stats && !stats.isFile())
      throw new Error('it is a device or a pipe; use "-" to write to standard output');
    // As after `cat >`, piped data ends up in the file that a link leads to.
    return landingAs(stats && holds === 'stream' ? await realpath(path, 'buffer') : path, policy);
  }
  if (stats && !stats.isDirectory())
    throw new Error('it is not a folder, and the source is more than one file');
  if (!stats && dryRun) {
    if (!makePath) await access(parentOf(path), constants.W_OK);
    return { root: undefined, top };
  }
  const isNew = !stats && (await makeFolder(path, top ? modeToMake(top, policy) : 0o777, policy, makePath));
  return { root: await Folder.open(path, policy, isNew), top };
}

/** Reads the destination of `pindown sync` as rsync does: the new name of a single entry, or else a folder. */
export async function openDestination(path: Buffer, outline: Outline, policy: Policy): Promise<Landing> {
  try {
    return await findLanding(path, outline, policy);
  } catch (cause) {
    const remedy = codeOf(cause) === 'ENOENT' ? ' Make the folder above it first, or add --mkpath.' : '';
    throw new Error(`Cannot copy to "${path.toString()}": ${reasonOf(cause)}.${remedy}`, { cause });
  }
}
