import { constants } from 'node:fs';
import { access, mkdir } from 'node:fs/promises';
import { basename, dirname } from 'node:path';
import { codeOf } from '../../api/errors.js';
import { asLatin1, fromLatin1, reasonOf, tolerate } from '../fs/file-system.js';
import { Folder, type FolderRules } from './folder.js';
import type { Attributes, TransferRecord } from '../protocol/records.js';
import { system } from '../fs/system-calls.js';

/** Where a transfer lands. */
export interface Landing {
  /** Unset where nothing will be written, and the folder does not exist. */
  root: Folder | undefined;
  /** Set where the transfer's only entry takes this name in place of its own. */
  rename?: Buffer;
  /** Set where the root stands for a folder of the source. */
  top?: Attributes | undefined;
}

/** The folder of `pindown receive`, which is made if need be. The sender has no say in it. */
export async function openReceivingFolder(path: Buffer, rules: FolderRules): Promise<Folder> {
  try {
    await tolerate(mkdir(path, { recursive: true }), 'EEXIST');
    if ((await system.stat(path))?.isDirectory()) await access(path, constants.W_OK | constants.X_OK);
    return await Folder.openRoot(path, rules);
  } catch (cause) {
    throw new Error(`Cannot receive into "${path.toString()}": ${reasonOf(cause)}.`, { cause });
  }
}

async function findLanding(path: Buffer, { holds, top }: TransferRecord<'begin'>, rules: FolderRules) {
  const text = asLatin1(path);
  const stats = await system.stat(path);
  const namesFolder = stats?.isDirectory() || text.endsWith('/');
  if (holds === 'stream' && namesFolder)
    throw new Error('it is a folder, and piped data needs the name of a file');
  if (holds === 'nothing' && !namesFolder) return { root: undefined };
  if (holds !== 'more' && !namesFolder) {
    if (stats && holds === 'empty folder') throw new Error('it is not a folder');
    if (stats && !stats.isFile())
      throw new Error('it is a device or a pipe; use "-" to write to standard output');
    return {
      root: await Folder.openRoot(fromLatin1(dirname(text)), { ...rules, deletes: false }),
      rename: fromLatin1(basename(text)),
    };
  }
  if (stats && !stats.isDirectory())
    throw new Error('it is not a folder, and the source is more than one file');
  if (!stats && rules.dryRun) {
    await access(fromLatin1(dirname(text)), constants.W_OK);
    return { root: undefined };
  }
  if (!stats) await tolerate(mkdir(path, top ? top.mode | 0o700 : 0o777), 'EEXIST');
  return { root: await Folder.openRoot(path, rules, top), top };
}

/** Reads the destination of `pindown sync` as rsync does: the new name of a single entry, or else a folder. */
export async function openDestination(
  path: Buffer,
  outline: TransferRecord<'begin'>,
  rules: FolderRules,
): Promise<Landing> {
  try {
    return await findLanding(path, outline, rules);
  } catch (cause) {
    const remedy = codeOf(cause) === 'ENOENT' ? ' Make the folder above it first.' : '';
    throw new Error(`Cannot copy to "${path.toString()}": ${reasonOf(cause)}.${remedy}`, { cause });
  }
}
