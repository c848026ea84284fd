import type { BigIntStats } from 'node:fs';
import { asLatin1, fromLatin1, joinPath, tolerate, typeOf } from '../fs/file-system.js';
import { system } from '../fs/system-calls.js';
import type { EntryType } from '../protocol/records.js';
import type { Folder } from './folder.js';
import { mayBeInUse } from './partial-files.js';
import { NameTaken } from './policy.js';

/** What deleting needs of the transfer. Paths are from its top. */
export interface DeletionRules {
  protects(path: string, stats: BigIntStats): boolean;
  onDeleted(path: Buffer, type: EntryType): Promise<void>;
  /** Runs `work`, and reports a failure of it as a fault of `path` alone. */
  attempt(path: Buffer, work: () => Promise<void>): Promise<void>;
}

/** As in rsync, -x also keeps deletion out of a file system that is mounted in the destination. */
async function isOutOfBounds(parent: Folder, folder: Folder): Promise<boolean> {
  return parent.policy.options.oneFileSystem > 0 && (await parent.stat()).dev !== (await folder.stat()).dev;
}

/** Deletes what the source does not have. What another copy has deleted meanwhile counts as gone. */
export class Deletion {
  readonly #rules: DeletionRules;
  readonly #extras: { path: Buffer; names: readonly string[] }[] = [];

  constructor(rules: DeletionRules) {
    this.#rules = rules;
  }

  get hasExtras(): boolean {
    return this.#extras.length > 0;
  }

  /** Call when the listing of the folder at `path` has ended, and its entries have been looked up. */
  noteExtras(path: Buffer, folder: Folder | undefined): void {
    const names = folder?.names?.extras() ?? [];
    if (names.length > 0) this.#extras.push({ path, names });
  }

  forgetExtras(): void {
    this.#extras.length = 0;
  }

  /** With `keepsTimes`, their folders keep the times that they have now. */
  async deleteExtras(root: Folder, keepsTimes: boolean): Promise<void> {
    for (const { path, names } of this.#extras.splice(0)) {
      const prune = async (folder: Folder) => {
        const deleteAll = () => this.#deleteAll(folder, names, path, false);
        await (keepsTimes ? folder.keepingTime(deleteAll) : deleteAll());
        if (folder !== root) await folder.finish();
      };
      await this.#rules.attempt(path, () => tolerate(root.visitPath(asLatin1(path), prune), 'ENOENT'));
    }
  }

  /** Throws NameTaken unless the folder `name` could give way to a file or link. It deletes nothing. */
  async checkWay(parent: Folder, name: Buffer, path: Buffer, mayDelete: boolean): Promise<void> {
    const { onConflict, options } = parent.policy;
    if (onConflict !== 'update') throw new NameTaken('a folder', 'move it away, since none is ever replaced');
    const isClear = await parent.visit(name, async (folder) => {
      if (await isOutOfBounds(parent, folder)) return false;
      const names = await folder.list();
      return names.length === 0 || (mayDelete && this.#deleteAll(folder, names, path, true));
    });
    const remedy = options.deletes ? 'move it away' : 'move it away, or add --delete';
    if (!isClear) throw new NameTaken('a folder that is not empty', remedy);
  }

  /** Deletes that folder. Call only once what takes its place is whole. */
  async clearWay(parent: Folder, name: Buffer, path: Buffer): Promise<void> {
    if (parent.policy.options.deletes) await this.#empty(parent, name, path, false);
    await this.#remove(parent, name, true);
  }

  async #deleteAll(
    folder: Folder,
    names: readonly string[],
    path: Buffer,
    isTrial: boolean,
  ): Promise<boolean> {
    let areGone = true;
    for (const each of names) {
      const name = fromLatin1(each);
      if (!(await this.#delete(folder, name, joinPath(path, name), isTrial))) areGone = false;
    }
    return areGone;
  }

  /** Deletes `name` and all that is in it, but for what is protected, and says whether it is gone. */
  async #delete(folder: Folder, name: Buffer, path: Buffer, isTrial: boolean): Promise<boolean> {
    let isGone = false;
    await this.#rules.attempt(path, async () => {
      const stats = await system.lstat(folder.pathOf(name));
      if (stats && (this.#rules.protects(asLatin1(path), stats) || mayBeInUse(asLatin1(name), stats))) return;
      if (stats?.isDirectory() && !(await this.#empty(folder, name, path, isTrial))) return;
      if (stats && !isTrial && (await this.#remove(folder, name, stats.isDirectory())))
        await this.#rules.onDeleted(path, typeOf(stats));
      isGone = true;
    });
    return isGone;
  }

  async #empty(parent: Folder, name: Buffer, path: Buffer, isTrial: boolean): Promise<boolean> {
    const emptied = parent.visit(
      name,
      async (folder) =>
        !(await isOutOfBounds(parent, folder)) && this.#deleteAll(folder, await folder.list(), path, isTrial),
    );
    return (await tolerate(emptied, 'ENOENT', 'ESTALE')) ?? true;
  }

  /** Says whether it was this copy that removed it. */
  async #remove(folder: Folder, name: Buffer, isFolder: boolean): Promise<boolean> {
    if (folder.policy.options.dryRun) return true;
    const removed = folder.write(() => (isFolder ? system.rmdir : system.unlink)(folder.pathOf(name)));
    return (
      (await tolerate(
        removed.then(() => true),
        'ENOENT',
        'ESTALE',
      )) ?? false
    );
  }
}
