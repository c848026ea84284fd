import type { BigIntStats } from 'node:fs';
import { protocolError } from '../errors.js';
import type { Connection } from '../index.js';
import { FileChannel, type TransferOptions } from './channel.js';
import { Semaphore, Tasks } from './concurrency.js';
import { type DeletionRules, deleteExtras, emptyFolder } from './deletion.js';
import type { Landing } from './destination.js';
import { asLatin1, joinPath, tolerate } from './file-system.js';
import { type AwaitedFile, FileWriter } from './file-writer.js';
import { type Folder, NameTaken } from './folder.js';
import { Incoming } from './incoming.js';
import { LaneReader } from './lanes.js';
import { Ledger } from './ledger.js';
import type { Exclusion } from './patterns.js';
import { judgeFile, placeLink, refreshFile, sumOfExisting } from './placement.js';
import {
  type Attributes,
  DEEPEST_FOLDER,
  FILES_LISTED_AHEAD,
  SMALL_FILE,
  Tag,
  type TransferRecord,
  outOfTurn,
} from './records.js';
import { system } from './system-calls.js';

const LOOKUPS_AT_ONCE = 32;
/** Folders that the listing has left, and whose descriptors are held for files that are still to come. */
const FOLDERS_AWAITING_FILES = 64;
const SLASH = Buffer.from('/');

/** What the receiving end takes. */
export interface ReceiveOptions extends TransferOptions {
  /** Opens the destination. A sender of version 1 gives no outline. */
  open(outline: TransferRecord<'begin'>): Promise<Landing>;
  /** What the sender must leave out, and what must not be deleted. */
  excludes?: Exclusion;
  /** Whether the sender may put this name at the top. */
  expects?: (name: Buffer) => boolean;
  /** Reports each thing that is copied or deleted. */
  listsChanges?: boolean | undefined;
}

/** A folder of the transfer that is not finished. */
interface Level {
  /** Unset where it was refused, or in a dry run would be made. */
  folder: Folder | undefined;
  /** Everything in it is passed over. */
  isRefused: boolean;
  /** From the top of the transfer. */
  path: Buffer;
  source: Attributes | undefined;
  lastName?: Buffer;
  /** Its entries that are under way, and 1 until the listing leaves it. */
  holds: number;
}

/** An entry of the listing that has been checked. It holds its level until it is released. */
interface Entry {
  level: Level;
  name: Buffer;
  path: Buffer;
  release(): void;
}

/** A file that has been asked for, as it was listed, and what has its name if they are being compared. */
type RequestedFile = AwaitedFile & { listed: TransferRecord<'file'>; compared: BigIntStats | undefined };

/**
 * Follows the sender's listing: makes folders and links, and asks for the files that are needed. Their content
 * comes meanwhile on a lane of its own. In version 1 there is one lane, and every file comes unasked.
 */
class TreeReceiver {
  readonly #channel: FileChannel;
  readonly #options: ReceiveOptions;
  readonly #landing: Landing;
  readonly #incoming: Incoming;
  readonly #ledger: Ledger;
  readonly #writer: FileWriter;
  readonly #lookups: Tasks;
  readonly #finishing: Tasks;
  readonly #fileWindow: Semaphore;
  readonly #folderWindow: Semaphore;
  readonly #deletion: DeletionRules;
  /** In the order asked, which is the order in which they come. Unset once the content lane has ended. */
  #requested: RequestedFile[] | undefined = [];
  readonly #openFolders = new Set<Folder>();
  readonly #extras: Parameters<typeof deleteExtras>[1][] = [];
  readonly #parents: Level[] = [];
  #level: Level;
  #fileNumber = 0;

  constructor(channel: FileChannel, landing: Landing, options: ReceiveOptions) {
    const stop = (error: unknown) => channel.stop(error);
    this.#channel = channel;
    this.#options = options;
    this.#landing = landing;
    this.#incoming = new Incoming(channel, options.report);
    this.#ledger = new Ledger(channel, options.report, options.listsChanges);
    this.#writer = new FileWriter(channel, this.#incoming, this.#ledger);
    this.#lookups = new Tasks(LOOKUPS_AT_ONCE, stop);
    this.#finishing = new Tasks(Infinity, stop);
    this.#fileWindow = new Semaphore(FILES_LISTED_AHEAD, channel.stopped);
    this.#folderWindow = new Semaphore(FOLDERS_AWAITING_FILES, channel.stopped);
    this.#deletion = {
      excludes: options.excludes ?? (() => false),
      onDeleted: (path) => this.#ledger.noteChange('delete', path),
      attempt: (path, work) => this.#ledger.attempt(path, work, 'delete'),
    };
    this.#level = {
      folder: landing.root,
      isRefused: false,
      path: Buffer.of(),
      source: landing.top,
      holds: 1,
    };
  }

  async run(listing: LaneReader | undefined): Promise<void> {
    const { root, top } = this.#landing;
    await this.#ledger.open(await root?.identity());
    const lanes = listing
      ? [this.#readListing(listing), this.#readContent()]
      : [this.#readListing(undefined)];
    await Promise.all(lanes.map((lane) => lane.catch((error: unknown) => this.#channel.stop(error))));
    // No folder may close while a write still goes through its descriptor.
    for (const tasks of [this.#lookups, this.#writer.tasks, this.#finishing]) await tasks.settle();
    for (const folder of this.#openFolders) await folder.close();
    this.#channel.stopped.throwIfAborted();
    if (root) {
      this.#noteExtras(this.#level);
      await root.finish(top);
      await this.#deleteExtras(root);
    }
    await this.#ledger.close();
  }

  async #readListing(listing: LaneReader | undefined): Promise<void> {
    for (;;) {
      await this.#lookups.vacancy();
      const record = await (listing ? listing.next() : this.#incoming.nextRecord());
      if (Buffer.isBuffer(record)) throw outOfTurn(record);
      if (record.kind === 'file') await (listing ? this.#offerFile(record) : this.#takeUnaskedFile(record));
      else if (record.kind === 'link') void this.#lookups.add(this.#takeLink(this.#admit(record), record));
      else if (record.kind === 'folder') await this.#enter(record);
      else if (record.kind === 'leave') await this.#leave();
      else if (record.kind === 'omitted') this.#admit(record).release();
      else if (record.kind === 'problem' || record.kind === 'warning') this.#ledger.hear(record);
      else if (record.kind === 'done' && this.#parents.length === 0) return;
      else throw outOfTurn(record);
    }
  }

  async #readContent(): Promise<void> {
    for (;;) {
      const record = await this.#incoming.nextRecord();
      if (record.kind === 'problem') {
        this.#ledger.hear(record);
        continue;
      }
      const file = this.#requested?.shift();
      if (!file && record.kind === 'done') return void (this.#requested = undefined);
      if (!file) throw outOfTurn(record);
      this.#fileWindow.give();
      const isFile = record.kind === 'file' && record.name.equals(file.listed.name);
      if (isFile && !isCompareOnly(file)) await this.#writer.receive(file, record);
      else await this.#takeVerdict(file, record);
    }
  }

  /** Checks a name. They must ascend within a folder, which rules out a duplicate without a list of those seen. */
  #admit(record: TransferRecord<'file' | 'link' | 'folder' | 'omitted'>): Entry {
    const level = this.#level;
    const { excludes, expects } = this.#options;
    const isAtTop = this.#parents.length === 0;
    const rename = isAtTop ? this.#landing.rename : undefined;
    if (level.lastName && level.lastName.compare(record.name) >= 0) {
      throw protocolError(`the name "${record.name.toString()}" is repeated or out of order`);
    }
    const path = joinPath(level.path, record.name);
    const isExcluded = record.kind !== 'omitted' && excludes?.(asLatin1(path), record.kind === 'folder');
    if (isExcluded || (rename && level.lastName) || (isAtTop && expects?.(record.name) === false)) {
      throw protocolError(`it sent "${path.toString()}", which was not asked for`);
    }
    level.lastName = record.name;
    level.holds++;
    const name = rename ?? record.name;
    level.folder?.notice(name);
    return { level, name, path, release: () => this.#release(level) };
  }

  async #offerFile(record: TransferRecord<'file'>): Promise<void> {
    await this.#fileWindow.take();
    void this.#lookups.add(this.#answer(this.#admit(record), record, ++this.#fileNumber));
  }

  async #answer(entry: Entry, listed: TransferRecord<'file'>, fileNumber: number): Promise<void> {
    let isRequested = false;
    await this.#ledger.attempt(entry.path, async () => {
      const file = await this.#examine(entry, listed, fileNumber);
      if (!file) return;
      const { folder, name } = file;
      const unlessSum =
        file.compared && (await sumOfExisting(folder, { ...listed, name }, this.#channel.stopped));
      if (!unlessSum) file.compared = undefined;
      if (!unlessSum && folder.rules.dryRun) return this.#ledger.count('written', entry.path, listed.size);
      const compareOnly = isCompareOnly(file) || undefined;
      const resumes = (!compareOnly && listed.size > SMALL_FILE && folder.leftovers?.has(name)) || undefined;
      file.use = resumes ? 'resume' : 'write';
      if (!this.#requested) throw protocolError('it ended before it had sent every file');
      this.#requested.push(file);
      isRequested = true;
      await this.#ledger.replies.write({ kind: 'want', fileNumber, unlessSum, compareOnly, resumes });
    });
    if (isRequested) return;
    entry.release();
    this.#fileWindow.give();
    this.#ledger.skip(fileNumber, listed.size);
  }

  /** Settles a file whose content is not needed, and otherwise returns what to do with that. */
  async #examine(entry: Entry, listed: TransferRecord<'file'>, fileNumber: number) {
    const { level, name, path } = entry;
    const { folder } = level;
    if (!folder)
      return level.isRefused ? undefined : void (await this.#ledger.count('written', path, listed.size));
    const existing = await this.#makeWay(folder, entry);
    const verdict = judgeFile(folder, listed, existing);
    if (existing && verdict === 'same') {
      await refreshFile(folder, { ...listed, name }, existing);
      return void (await this.#ledger.count('identical', path));
    }
    const [use, compared] = verdict === 'compare' ? (['confirm', existing] as const) : (['write'] as const);
    const release = () => entry.release();
    return {
      fileNumber,
      folder,
      name,
      path,
      use,
      release,
      listed,
      compared,
    } satisfies RequestedFile as RequestedFile;
  }

  /** Takes what the sender says in place of a file's content. */
  async #takeVerdict(file: RequestedFile, verdict: TransferRecord): Promise<void> {
    const { folder, name, path, listed, compared } = file;
    const { progress } = this.#ledger.report;
    await this.#ledger.attempt(path, async () => {
      if (verdict.kind === 'same' && compared) {
        await refreshFile(folder, { ...listed, name }, compared);
        await this.#ledger.count('identical', path);
      } else if (verdict.kind === 'differs' && isCompareOnly(file)) {
        if (!folder.rules.dryRun) throw new NameTaken();
        await this.#ledger.count('written', path, listed.size);
      } else if (verdict.kind !== 'abandoned') {
        throw outOfTurn(verdict);
      }
    });
    progress.files++;
    progress.bytes += listed.size;
    file.release();
  }

  async #takeUnaskedFile(record: TransferRecord<'file'>): Promise<void> {
    const entry = this.#admit(record);
    const fileNumber = ++this.#fileNumber;
    let file: AwaitedFile | undefined;
    await this.#ledger.attempt(entry.path, async () => {
      file = await this.#examine(entry, record, fileNumber);
    });
    if (file) return this.#writer.receive(file, record);
    entry.release();
    await this.#writer.decline(fileNumber);
  }

  async #takeLink(entry: Entry, record: TransferRecord<'link'>): Promise<void> {
    const { level, name, path } = entry;
    const { folder } = level;
    await this.#ledger.attempt(path, async () => {
      const outcome =
        folder && (await placeLink(folder, { ...record, name }, await this.#makeWay(folder, entry)));
      if (!level.isRefused) await this.#ledger.count(outcome ?? 'written', path);
    });
    entry.release();
  }

  /** Returns what has the name of a file or link. A folder gives way only to `sync`, and only once it is empty. */
  async #makeWay(folder: Folder, { name, path }: Entry): Promise<BigIntStats | undefined> {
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

  async #enter(record: TransferRecord<'folder'>): Promise<void> {
    const entry = this.#admit(record);
    if (this.#parents.length === DEEPEST_FOLDER) {
      throw protocolError(`folders are more than ${DEEPEST_FOLDER} deep`);
    }
    const { level: parent, name, path } = entry;
    const level: Level = { folder: undefined, isRefused: true, path, source: record, holds: 1 };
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

  async #leave(): Promise<void> {
    const level = this.#level;
    const parent = this.#parents.pop();
    if (!parent) throw protocolError('it tried to leave the folder being received into');
    this.#level = parent;
    this.#noteExtras(level);
    await this.#folderWindow.take();
    this.#release(level);
  }

  #release(level: Level): void {
    if (--level.holds === 0) void this.#finishing.add(this.#finish(level));
  }

  async #finish({ folder, isRefused, path, source }: Level): Promise<void> {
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

/** Whether the content is of no use even if it differs. */
function isCompareOnly({ compared, folder: { rules } }: RequestedFile): boolean {
  return compared !== undefined && (rules.existing === 'keep' || rules.dryRun === true);
}

/** The record that opens a listing. */
export async function readOutline(listing: LaneReader): Promise<TransferRecord<'begin'>> {
  const outline = await listing.next();
  if (Buffer.isBuffer(outline) || outline.kind !== 'begin') throw outOfTurn(outline);
  return outline;
}

/** Receives one transfer. Faults of single entries go to the report. */
export async function receiveFiles(connection: Connection, options: ReceiveOptions): Promise<void> {
  const channel = new FileChannel(connection, 'receiver', options);
  await channel.run(async () => {
    const listing = channel.version > 1 ? new LaneReader(channel, Tag.listing) : undefined;
    const landing = await options.open(
      listing ? await readOutline(listing) : { kind: 'begin', holds: 'more' },
    );
    try {
      await new TreeReceiver(channel, landing, options).run(listing);
    } finally {
      await landing.root?.close();
    }
  });
}
