import type { BigIntStats } from 'node:fs';
import { protocolError } from '../../api/errors.js';
import type { FileChannel } from '../protocol/channel.js';
import { Semaphore, Tasks } from '../concurrency.js';
import { type DeletionRules, type Extras, deleteExtras, emptyFolder } from '../destination/deletion.js';
import type { Landing } from '../destination/destination.js';
import { asLatin1, fromLatin1, joinPath, tolerate } from '../fs/file-system.js';
import { type Folder, NameTaken } from '../destination/folder.js';
import type { ArrivalLedger } from './ledger.js';
import type { Exclusion } from '../patterns.js';
import { type Attributes, DEEPEST_FOLDER, type TransferRecord } from '../protocol/records.js';
import { system } from '../fs/system-calls.js';

/** Folders that the listing has left, and whose descriptors are held for files that are still to come. */
const FOLDERS_AWAITING_FILES = 64;
const SLASH = Buffer.from('/');

type Listed = TransferRecord<'file' | 'link' | 'folder' | 'omitted'>;

/** What a listing must keep to. */
export interface ListingLimits {
  /** What the sender must leave out, and what must not be deleted. */
  excludes?: Exclusion;
  /** Whether the sender may put this name at the top. */
  expects?: (name: Buffer) => boolean;
}

/** A folder of the transfer that is not finished. */
interface Level {
  /** Unset where it was refused, or in a dry run would be made. */
  folder: Folder | undefined;
  /** Everything in it is passed over. */
  isRefused: boolean;
  /** From the top of the transfer. */
  path: Buffer;
  /** The same in Latin-1, with a final slash unless it is empty. */
  prefix: string;
  source: Attributes | undefined;
  lastName: string;
  /** Its entries that are under way, and 1 until the listing leaves it. */
  holds: number;
}

/** An entry of the listing that has been checked. Its folder stays open until it is released. */
export interface ListedEntry extends Pick<Level, 'folder' | 'isRefused'> {
  /** Its name in `folder`. */
  name: Buffer;
  /** From the top of the transfer. */
  path: Buffer;
  release: () => void;
}

/** A run of files whose names have been checked. Their folder stays open until it is released. */
export interface ListedRun {
  /** Unset where there is nothing to find under these names. */
  folder: Folder | undefined;
  entryOf(name: Buffer): ListedEntry;
  release(): void;
}

/** Where the listing is in the destination. It makes, finishes and prunes the folders on the way. */
export class FolderStack {
  readonly #landing: Landing;
  readonly #ledger: ArrivalLedger;
  readonly #limits: ListingLimits;
  readonly #finishing: Tasks;
  readonly #folderWindow: Semaphore;
  readonly #deletion: DeletionRules;
  readonly #openFolders = new Set<Folder>();
  readonly #extras: Extras[] = [];
  readonly #parents: Level[] = [];
  #level: Level;

  constructor(channel: FileChannel, landing: Landing, ledger: ArrivalLedger, limits: ListingLimits) {
    this.#landing = landing;
    this.#ledger = ledger;
    this.#limits = limits;
    this.#finishing = new Tasks(Infinity, (error) => channel.stop(error));
    this.#folderWindow = new Semaphore(FOLDERS_AWAITING_FILES, channel.stopped);
    this.#deletion = {
      excludes: limits.excludes ?? (() => false),
      onDeleted: (path) => ledger.noteChange('delete', path),
      attempt: (path, work) => ledger.attempt(path, work, 'delete'),
    };
    this.#level = {
      folder: landing.root,
      isRefused: false,
      path: Buffer.of(),
      prefix: '',
      lastName: '',
      source: landing.top,
      holds: 1,
    };
  }

  get isAtTop(): boolean {
    return this.#parents.length === 0;
  }

  /** Checks an entry of the present folder, and holds that open for it. */
  admit({ name, kind }: Listed): ListedEntry {
    this.#check(asLatin1(name), kind);
    return this.#entryIn(this.#level, name, this.#rename);
  }

  /** The same for a run of files, whose entries are made only on demand. Its names are in Latin-1. */
  admitRun(names: readonly string[]): ListedRun {
    for (const name of names) this.#check(name, 'file');
    const [level, rename] = [this.#level, this.#rename];
    level.holds++;
    return {
      folder: rename ? undefined : level.folder,
      entryOf: (name) => this.#entryIn(level, name, rename),
      release: () => this.#release(level),
    };
  }

  /** Returns what has the name of a file or link. A folder gives way only to `sync`, and only once it is empty. */
  async makeWay(folder: Folder, { name, path }: ListedEntry): Promise<BigIntStats | undefined> {
    const existing = await folder.lookUp(name);
    if (!existing?.isDirectory()) return existing;
    const { rules } = folder;
    if (rules.existing !== 'update')
      throw new NameTaken('a folder', 'move it away, since none is ever replaced');
    const mayDelete = rules.deletes && !this.#ledger.hasSourceFailed;
    const deletion = mayDelete ? this.#deletion : { ...this.#deletion, excludes: () => true };
    if (!(await emptyFolder(folder, name, path, deletion))) {
      throw new NameTaken(
        'a folder that is not empty',
        rules.deletes ? 'move it away' : 'move it away, or add --delete',
      );
    }
    if (!rules.dryRun)
      await tolerate(
        folder.write(() => system.rmdir(folder.pathOf(name))),
        'ENOENT',
      );
    return undefined;
  }

  /** Descends into a folder, which is made if need be. */
  async enter(record: TransferRecord<'folder'>): Promise<void> {
    const entry = this.admit(record);
    if (this.#parents.length === DEEPEST_FOLDER) {
      throw protocolError(`folders are more than ${DEEPEST_FOLDER} deep`);
    }
    const { name, path } = entry;
    const parent = this.#level;
    const prefix = `${asLatin1(path)}/`;
    const level: Level = {
      folder: undefined,
      isRefused: true,
      path,
      prefix,
      lastName: '',
      source: record,
      holds: 1,
    };
    this.#parents.push(parent);
    this.#level = level;
    if (!parent.isRefused) {
      await this.#ledger.attempt(path, async () => {
        level.folder = await parent.folder?.enter(name, record);
        level.isRefused = false;
        if (level.folder) this.#openFolders.add(level.folder);
        if (level.folder?.isNew !== false)
          await this.#ledger.noteChange('copy', Buffer.concat([path, SLASH]));
      });
    }
    entry.release();
  }

  /** Returns to the parent. The folder is finished once its last entry is released. */
  async leave(): Promise<void> {
    const level = this.#level;
    const parent = this.#parents.pop();
    if (!parent) throw protocolError('it tried to leave the folder being received into');
    this.#level = parent;
    await this.#folderWindow.take();
    this.#release(level);
  }

  /** Closes every folder. Call once no entry is under way, since a write goes through its folder's descriptor. */
  async close(): Promise<void> {
    await this.#finishing.settle();
    for (const folder of this.#openFolders) await folder.close();
  }

  /** Finishes the destination itself. Call after `close`, if the transfer is complete. */
  async finishTop(): Promise<void> {
    const { root, top } = this.#landing;
    if (!root) return;
    this.#noteExtras(this.#level);
    await root.finish(top);
    await this.#deleteExtras(root);
  }

  /** Checks a name, in Latin-1. They must ascend within a folder, which rules out a duplicate without a list. */
  #check(name: string, kind: Listed['kind']): void {
    const level = this.#level;
    const { excludes, expects } = this.#limits;
    const rename = this.#rename;
    if (level.lastName >= name)
      throw protocolError(`the name "${fromLatin1(name).toString()}" is repeated or out of order`);
    const path = level.prefix + name;
    const isExcluded = kind !== 'omitted' && excludes?.(path, kind === 'folder');
    if (isExcluded || (rename && level.lastName) || (this.isAtTop && expects?.(fromLatin1(name)) === false))
      throw protocolError(`it sent "${fromLatin1(path).toString()}", which was not asked for`);
    level.lastName = name;
    level.folder?.notice(rename ? asLatin1(rename) : name);
  }

  #entryIn(level: Level, name: Buffer, rename: Buffer | undefined): ListedEntry {
    const { folder, isRefused, path } = level;
    level.holds++;
    return {
      folder,
      isRefused,
      name: rename ?? name,
      path: joinPath(path, name),
      release: () => this.#release(level),
    };
  }

  get #rename(): Buffer | undefined {
    return this.isAtTop ? this.#landing.rename : undefined;
  }

  #release(level: Level): void {
    if (--level.holds === 0) void this.#finishing.add(this.#finish(level));
  }

  async #finish(level: Level): Promise<void> {
    const { folder, isRefused, path, source } = level;
    this.#noteExtras(level);
    await this.#ledger.attempt(path, async () => {
      await folder?.finish(source);
      if (!isRefused) this.#ledger.arrived.folders++;
    });
    if (folder && this.#openFolders.delete(folder)) await folder.close();
    this.#folderWindow.give();
  }

  #noteExtras({ folder, path, source }: Level): void {
    const names = folder?.extras() ?? [];
    if (names.length > 0) this.#extras.push({ path, names, source });
  }

  /** Comes last, since what looks extra may only be something that the sender could not read. */
  async #deleteExtras(root: Folder): Promise<void> {
    if (this.#extras.length > 0 && this.#ledger.hasSourceFailed) {
      const text =
        'Nothing was deleted, because part of the source could not be read. Mend that, and run it again.';
      return this.#ledger.tell({ kind: 'warning', text });
    }
    for (const extras of this.#extras) {
      const path = extras.path.length > 0 ? extras.path : Buffer.from('.');
      await this.#deletion.attempt(path, () => deleteExtras(root, extras, this.#deletion));
    }
  }
}
