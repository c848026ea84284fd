import type { Folder } from '../destination/folder.js';
import { asLatin1, fromLatin1 } from '../fs/file-system.js';
import { FileRun } from '../protocol/file-run.js';
import { type TransferRecord, outOfTurn } from '../protocol/records.js';
import { ListingPosition } from './listing-position.js';
import type { Reception } from './reception.js';

/**
 * Follows a listing that comes before the copy, and notes what the destination has besides. It writes nothing.
 * Resolves to whether the sender could read all of the source.
 */
export async function findExtras(
  { landing, limits, ledger, guards, deletion }: Reception,
  root: Folder | undefined,
  next: () => Promise<TransferRecord>,
): Promise<boolean> {
  const position = new ListingPosition(limits, landing.rename !== undefined);

  async function descend(parent: Folder | undefined, record: TransferRecord<'folder'>): Promise<void> {
    const path = position.prefix + asLatin1(record.name);
    const name = (position.isAtTop && landing.rename) || record.name;
    position.enter();
    let followed: Promise<unknown> | undefined;
    // A folder that cannot be opened is reported by the copy.
    const existing = guards.at(path) ? undefined : await parent?.lookUp(name).catch(() => undefined);
    if (parent && existing?.isDirectory())
      await parent
        .visit(name, (folder) => (followed = follow(folder, !record.isImplied)))
        .catch(() => undefined);
    await (followed ?? follow(undefined, false));
  }

  /** Resolves at the folder's end, or at the top to the survey's. */
  async function follow(folder: Folder | undefined, isListedInFull: boolean): Promise<boolean> {
    const path = fromLatin1(position.prefix.slice(0, -1));
    if (folder && isListedInFull) await ledger.attempt(path, () => folder.readNames(true), 'list');
    for (;;) {
      const record = await next();
      if (record.kind === 'leave' || (record.kind === 'surveyed' && position.isAtTop)) {
        deletion.noteExtras(path, folder);
        if (record.kind === 'surveyed') return record.isComplete;
        position.leave();
        return true;
      }
      if (record.kind === 'problem' || record.kind === 'warning') continue;
      const isEntry =
        record.kind === 'file' ||
        record.kind === 'link' ||
        record.kind === 'folder' ||
        record.kind === 'omitted';
      if (!isEntry && record.kind !== 'files') throw outOfTurn(record);
      const names = isEntry ? [asLatin1(record.name)] : new FileRun(record).names;
      position.check(names, record);
      folder?.names?.notice(names);
      if (record.kind === 'folder') await descend(folder, record);
    }
  }

  return follow(root, landing.top !== undefined && !landing.top.isImplied);
}
