import { asLatin1, fromLatin1, joinPath, tolerate } from '../fs/file-system.js';
import type { Folder } from './folder.js';
import { mayBeInUse } from './partial-files.js';
import type { Exclusion } from '../patterns.js';
import type { Attributes } from '../protocol/records.js';
import { system } from '../fs/system-calls.js';

/** What deleting needs of the transfer. Paths are from its top. */
export interface DeletionRules {
  /** What is excluded is also protected. */
  excludes: Exclusion;
  onDeleted(path: Buffer): Promise<void>;
  /** Runs `work`, and reports a failure of it as a fault of `path` alone. */
  attempt(path: Buffer, work: () => Promise<void>): Promise<void>;
}

/** The names that a folder holds and its source does not. */
export interface Extras {
  path: Buffer;
  names: readonly string[];
  source: Attributes | undefined;
}

/** Deletes `name` and all that is in it, but for what is protected, and says whether it is gone. */
async function deleteEntry(folder: Folder, name: Buffer, path: Buffer, rules: DeletionRules) {
  let isGone = false;
  await rules.attempt(path, async () => {
    const stats = await system.lstat(folder.pathOf(name));
    if (!stats) return void (isGone = true);
    const isFolder = stats.isDirectory();
    if (rules.excludes(asLatin1(path), isFolder) || mayBeInUse(asLatin1(name), stats)) return;
    if (isFolder && !(await emptyFolder(folder, name, path, rules))) return;
    const remove = () => (isFolder ? system.rmdir : system.unlink)(folder.pathOf(name));
    if (!folder.rules.dryRun) await tolerate(folder.write(remove), 'ENOENT');
    isGone = true;
    await rules.onDeleted(isFolder ? Buffer.concat([path, Buffer.from('/')]) : path);
  });
  return isGone;
}

/** Deletes what is in the folder `name`, and says whether it is then empty. */
export async function emptyFolder(parent: Folder, name: Buffer, path: Buffer, rules: DeletionRules) {
  const folder = await parent.open(name);
  try {
    folder.allowUnlocking();
    let isEmpty = true;
    for (const each of (await folder.list()).sort().map(fromLatin1)) {
      if (!(await deleteEntry(folder, each, joinPath(path, each), rules))) isEmpty = false;
    }
    return isEmpty;
  } finally {
    await folder.close();
  }
}

/** Deletes `names` from the folder at `path`, which has been finished, and finishes it again. */
export async function deleteExtras(
  root: Folder,
  { path, names, source }: Extras,
  rules: DeletionRules,
): Promise<void> {
  let folder = root;
  try {
    for (const component of asLatin1(path).split('/').filter(Boolean)) {
      const parent = folder;
      folder = await parent.open(fromLatin1(component));
      if (parent !== root) await parent.close();
    }
    folder.allowUnlocking();
    for (const name of names.map(fromLatin1)) await deleteEntry(folder, name, joinPath(path, name), rules);
    await folder.finish(source);
  } finally {
    if (folder !== root) await folder.close();
  }
}
