import { Semaphore, Tasks } from '../concurrency.js';
import type { Folder } from '../destination/folder.js';
import { NameTaken } from '../destination/policy.js';
import { asLatin1, fromLatin1 } from '../fs/file-system.js';
import { type TransferRecord, problem } from '../protocol/records.js';
import { Level } from './level.js';
import { type Listed, ListingPosition } from './listing-position.js';
import type { Reception } from './reception.js';

/** Folders that the listing has left, and whose descriptors are held for files that are still to come. */
const FOLDERS_AWAITING_FILES = 128;

/** Where the listing is in the destination. It makes and finishes the folders on the way. */
export class FolderStack {
  /** The folder that the listing is in. */
  level: Level;
  readonly #reception: Reception;
  readonly #position: ListingPosition;
  readonly #finishing: Tasks;
  readonly #window: Semaphore;
  readonly #openFolders = new Set<Folder>();
  readonly #parents: Level[] = [];

  constructor(reception: Reception, isPassedOver: boolean) {
    const { channel, landing, limits } = (this.#reception = reception);
    this.#position = new ListingPosition(limits, landing.rename !== undefined);
    this.#finishing = new Tasks(Infinity, (error) => channel.stop(error));
    this.#window = new Semaphore(FOLDERS_AWAITING_FILES, channel.stopped);
    this.level = new Level('', () => undefined);
    this.level.isPassedOver = isPassedOver;
    this.level.folder = isPassedOver ? undefined : landing.root;
    this.level.rename = landing.rename && asLatin1(landing.rename);
  }

  get isAtTop(): boolean {
    return this.#position.isAtTop;
  }

  /**
   * Checks the next names of the listing, in Latin-1. Resolves to the rows, if any, that must not be written: they
   * would land on a source, or on one another.
   */
  async admit(names: readonly string[], as: Listed): Promise<Set<number> | undefined> {
    const { level } = this;
    const { guards, ledger } = this.#reception;
    const { spellings, folder } = level;
    this.#position.check(names, as);
    folder?.names?.notice(level.rename ? [level.rename] : names);
    if (as.kind === 'omitted' || !spellings || (guards.isEmpty && !spellings.mayClash(names)))
      return undefined;
    let barred: Set<number> | undefined;
    for (let row = 0; row < names.length; row++) {
      const listed = names[row] ?? '';
      const name = level.nameFor(listed);
      const guard = guards.isEmpty ? undefined : guards.at(level.prefix + name);
      const rival = spellings.rivalOf(name);
      if (guard === 'itself') {
        await ledger.warnOfItself();
      } else if (guard) {
        const reason = 'a source of this copy has that name at the receiver; choose another destination';
        await ledger.tell(problem('failed', level.pathOf(listed), reason));
      } else if (rival !== undefined && (await spellings.clashes(name, rival))) {
        const reason = `the receiver's file system cannot tell its name from "${fromLatin1(rival).toString()}"; rename or exclude one`;
        await ledger.tell(problem('failed', level.pathOf(listed), reason));
      } else {
        continue;
      }
      (barred ??= new Set()).add(row);
    }
    return barred;
  }

  /** Descends into a folder, which is made if need be. */
  async enter(record: TransferRecord<'folder'>): Promise<void> {
    const { ledger } = this.#reception;
    const name = asLatin1(record.name);
    const barred = await this.admit([name], record);
    this.#position.enter();
    const parent = this.level;
    this.#parents.push(parent);
    const level = new Level(this.#position.prefix, (idle) => void this.#finishing.add(this.#finish(idle)));
    this.level = level;
    ledger.arrived.listed.folder++;
    if (parent.isPassedOver || barred) return;
    await ledger.attempt(level.path, () =>
      this.#open(level, parent, fromLatin1(parent.nameFor(name)), record),
    );
    if (level.isPassedOver) level.folder = undefined;
  }

  /** Returns to the parent. The folder is finished once its last entry is released. */
  async leave(): Promise<void> {
    const { level } = this;
    this.#position.leave();
    this.level = this.#parents.pop() ?? level;
    await this.#window.take();
    level.release();
  }

  /** Closes every folder. Call once no entry is under way, since a write goes through its folder's descriptor. */
  async close(): Promise<void> {
    await this.#finishing.settle();
    for (const folder of this.#openFolders) await folder.close();
  }

  async #open(level: Level, { folder: parent }: Level, name: Buffer, record: TransferRecord<'folder'>) {
    const { ledger, policy, deletesLast } = this.#reception;
    const { dryRun, removeSources } = policy.options;
    const existing = await parent?.lookUp(name);
    const isThere = existing?.isDirectory() ?? false;
    if (!isThere && policy.passesOver(Boolean(existing))) return;
    if (!isThere && existing && policy.onConflict === 'keep') throw new NameTaken();
    let differs = '';
    if (parent && (isThere || !dryRun)) {
      const folder = (level.folder = await parent.enter(name, record, existing));
      this.#openFolders.add(folder);
      differs = await folder.adopt(record, isThere ? existing : undefined);
      await ledger.attempt(level.path, () => folder.readNames(deletesLast && !record.isImplied), 'list');
      // A file is not durable until the folders above it are.
      if (removeSources && !dryRun) await parent.sync();
    }
    level.isPassedOver = false;
    await ledger.noteFolder(level.path, !isThere, differs);
  }

  async #finish({ folder, isPassedOver, path }: Level): Promise<void> {
    const { ledger, deletion } = this.#reception;
    deletion.noteExtras(path, folder);
    await ledger.attempt(path, async () => {
      const complaint = await folder?.finish();
      if (complaint) await ledger.complain(path, complaint);
      if (!isPassedOver) ledger.arrived.folders++;
    });
    if (folder && this.#openFolders.delete(folder)) await folder.close();
    this.#window.give();
  }
}
