import { addon } from '../binding/addon.js';
import type { CopyOptions } from './options.js';
import { FileTable } from './protocol/file-table.js';
import type { TransferRecord } from './protocol/records.js';

// As in rsync, owners and groups go by name, since their numbers differ between hosts. The number stands where
// either host has no such name, and root's is always 0.

type Kind = TransferRecord<'owner'>['of'];

const find = (of: Kind, key: string | number) =>
  of === 'user' ? addon().findUser(key) : addon().findGroup(key);

/** The sender's side: gives the name of each id once. */
export class OwnerNames {
  /** Unset for a kind whose names are not needed. */
  readonly #named: Record<Kind, Set<number> | undefined>;

  constructor({ owner, group, numericIds }: CopyOptions) {
    const start = (isKept: boolean) => (isKept && !numericIds ? new Set([0]) : undefined);
    this.#named = { user: start(owner), group: start(group) };
  }

  /** The records to send before this entry, or these files. */
  introduce(owned: Record<Kind, number> | FileTable): TransferRecord<'owner'>[] {
    const records: TransferRecord<'owner'>[] = [];
    const meet = (of: Kind, id: number) => {
      if (this.#named[of]?.has(id) !== false) return;
      this.#named[of].add(id);
      const account = find(of, id);
      if (account) records.push({ kind: 'owner', of, id, name: account.name });
    };
    if (owned instanceof FileTable) {
      for (let row = 0; row < owned.length; row++) {
        meet('user', owned.userAt(row));
        meet('group', owned.groupAt(row));
      }
    } else {
      meet('user', owned.user);
      meet('group', owned.group);
    }
    return records;
  }
}

/** The receiver's side: turns the sender's ids into this host's. */
export class OwnerMap {
  readonly #ids = { user: new Map<number, number>(), group: new Map<number, number>() };

  learn({ of, id, name }: TransferRecord<'owner'>): void {
    const account = id === 0 ? undefined : find(of, name);
    if (account) this.#ids[of].set(id, account.id);
  }

  user(id: number): number {
    return this.#ids.user.get(id) ?? id;
  }

  group(id: number): number {
    return this.#ids.group.get(id) ?? id;
  }
}
