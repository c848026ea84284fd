import type { BigIntStats } from 'node:fs';
import { Tasks } from '../concurrency.js';
import type { Folder } from '../destination/folder.js';
import {
  type Place,
  leadsTo,
  linksTo,
  placeHardLink,
  placeLink,
  sumOfExisting,
} from '../destination/placement.js';
import { NameTaken } from '../destination/policy.js';
import { applySettings } from '../destination/settings.js';
import { asLatin1, factsOf, fromLatin1, identityOf } from '../fs/file-system.js';
import { SMALL_FILE, type TransferRecord, problem } from '../protocol/records.js';
import type { FolderStack } from './folder-stack.js';
import { HardLinks, type Membership, type Original } from './hard-links.js';
import { type Level, type ListedFile, type Run, fileAt } from './level.js';
import type { Reception } from './reception.js';
import type { FileRequests } from './requests.js';

const LOOKUPS_AT_ONCE = 32;
const RUNS_AT_ONCE = 8;

/** Whether the content is of no use even if it differs. */
export function isCompareOnly({ isCompared, folder: { policy } }: ListedFile): boolean {
  return isCompared === true && (policy.onConflict === 'keep' || policy.options.dryRun);
}

/** Compares what the sender lists with what the destination has, and asks for the files that are needed. */
export class Selection {
  readonly #reception: Reception;
  readonly #folders: FolderStack;
  readonly #requests: FileRequests;
  readonly #hardLinks: HardLinks;
  readonly #lookups: Tasks;
  readonly #runs: Tasks;
  #fileCount = 0;
  #lastRun = Promise.resolve();

  constructor(reception: Reception, folders: FolderStack, requests: FileRequests) {
    const { channel } = (this.#reception = reception);
    this.#folders = folders;
    this.#requests = requests;
    this.#hardLinks = new HardLinks(channel.stopped);
    this.#lookups = new Tasks(LOOKUPS_AT_ONCE, (error) => channel.stop(error));
    this.#runs = new Tasks(RUNS_AT_ONCE, (error) => channel.stop(error));
  }

  /** Resolves when everything that has been offered has its answer. */
  async settle(): Promise<void> {
    await this.#runs.settle();
    await this.#lookups.settle();
    this.#reception.ledger.sendSkipped();
  }

  /** Takes the next files of the listing. `record` is given for one that is a pipe, or has other names. */
  async offerFiles(
    { names, table }: Pick<Run, 'names' | 'table'>,
    record?: TransferRecord<'file'>,
  ): Promise<void> {
    const { arrived } = this.#reception.ledger;
    const { level } = this.#folders;
    const run = { level, names, table, firstNumber: this.#fileCount + 1, isStream: record?.isStream };
    this.#fileCount += names.length;
    arrived.listed.file += names.length;
    arrived.listedBytes = Math.min(arrived.listedBytes + table.totalSize(), Number.MAX_SAFE_INTEGER);
    await this.#requests.window.take(names.length);
    const barred = await this.#folders.admit(names, { kind: 'file' });
    level.hold();
    const answered = this.#answerRun(run, barred, record?.linkGroup, this.#lastRun);
    this.#lastRun = this.#runs.add(answered.finally(() => level.release()));
    await this.#runs.vacancy();
  }

  async offerLink(record: TransferRecord<'link'>): Promise<void> {
    const { ledger } = this.#reception;
    const { level } = this.#folders;
    const name = asLatin1(record.name);
    ledger.arrived.listed.link++;
    ledger.arrived.listedBytes += record.target.length;
    if ((await this.#folders.admit([name], record)) || level.isPassedOver) return;
    level.hold();
    const taken = ledger.attempt(level.pathOf(name), () => this.#takeLink(level, name, record));
    void this.#lookups.add(taken.finally(() => level.release()));
    await this.#lookups.vacancy();
  }

  /** Takes an entry that is neither copied nor deleted. */
  async passOver(record: TransferRecord<'omitted'>): Promise<void> {
    const { arrived } = this.#reception.ledger;
    if (record.type) arrived.listed[record.type]++;
    arrived.listedBytes = Math.min(arrived.listedBytes + (record.size ?? 0), Number.MAX_SAFE_INTEGER);
    await this.#folders.admit([asLatin1(record.name)], record);
  }

  /** One look at all the files settles those that are up to date or plainly to be written, which is nearly all. */
  async #answerRun(
    run: Run,
    barred: Set<number> | undefined,
    linkGroup: number | undefined,
    earlier: Promise<void>,
  ) {
    const { ledger, policy } = this.#reception;
    const { level, names, table } = run;
    const { folder } = level;
    if (folder && !folder.isNew)
      run.existing = await folder.lookUpFiles(level.rename ? [level.rename] : names);
    if (
      run.existing &&
      !barred &&
      linkGroup === undefined &&
      !run.isStream &&
      policy.areUpToDate(table, run.existing)
    ) {
      ledger.arrived.identical += names.length;
      this.#skip(run.firstNumber, table.totalSize(), names.length);
      return earlier;
    }
    // Files are asked for in the order of the listing, which keeps those of one folder together.
    await earlier;
    const wanted: number[] = [];
    for (let row = 0; row < names.length; row++) {
      const verdict = level.isPassedOver || barred?.has(row) ? 'pass' : this.#judge(run, row, linkGroup);
      if (verdict === 'write' && folder && !policy.options.dryRun) {
        wanted.push(row);
      } else if (verdict === 'examine' && folder) {
        await this.#ask(run, folder, wanted.splice(0));
        level.hold();
        const membership = linkGroup === undefined ? undefined : this.#hardLinks.join(linkGroup);
        void this.#lookups.add(this.#answer(fileAt(run, row, folder), level, membership));
        await this.#lookups.vacancy();
      } else {
        if (verdict === 'same') ledger.arrived.identical++;
        else if (verdict !== 'pass') await this.#pretend(run, row, linkGroup);
        this.#skip(run.firstNumber + row, table.sizeAt(row));
      }
    }
    if (folder) await this.#ask(run, folder, wanted);
  }

  /** 'examine' where the tables alone do not settle it. */
  #judge(run: Run, row: number, linkGroup: number | undefined): 'write' | 'same' | 'pass' | 'examine' {
    const { policy } = this.#reception;
    const { level, table, existing } = run;
    const isAbsent = existing?.isAbsent(row) ?? true;
    if (!isAbsent && !existing?.has(row)) return 'examine';
    if (policy.passesOver(!isAbsent)) return 'pass';
    if (linkGroup !== undefined || run.isStream) return 'examine';
    if (existing && !isAbsent) {
      const [listed, ours] = [table.at(row), existing.at(row)];
      const verdict = policy.judge(listed, ours);
      if (verdict === 'pass') return verdict;
      if (verdict === 'same')
        return policy.differences(policy.settingsOf(listed, ours), ours, listed) === '' ? 'same' : 'examine';
      if (verdict !== 'write' || policy.onConflict === 'keep') return 'examine';
    }
    const leftovers = table.sizeAt(row) > SMALL_FILE ? level.folder?.names?.leftovers : undefined;
    return leftovers?.has(fromLatin1(level.nameFor(run.names[row] ?? ''))) ? 'examine' : 'write';
  }

  /** Accounts for a file that a dry run would write. */
  async #pretend({ level, names, table, existing }: Run, row: number, linkGroup: number | undefined) {
    const { ledger } = this.#reception;
    const path = level.pathOf(names[row] ?? '');
    const membership = linkGroup === undefined ? undefined : this.#hardLinks.join(linkGroup);
    const original = await membership?.earlier();
    membership?.settle({ path: asLatin1(path), isWritten: true });
    const file = { path, listed: table.at(row), existing: existing?.has(row) ? existing.at(row) : undefined };
    await (original ? ledger.noteHardLink(file, fromLatin1(original.path)) : ledger.noteFile(file));
  }

  async #ask(run: Run, folder: Folder, rows: number[]): Promise<void> {
    if (rows.length === 0) return;
    const fileNumbers = rows.map((row) => run.firstNumber + row);
    run.level.hold(rows.length);
    this.#requests.push({ run, folder, rows });
    await this.#reception.ledger.replies.write({ kind: 'wants', fileNumbers });
  }

  #skip(firstNumber: number, bytes: number, count = 1): void {
    this.#requests.window.give(count);
    this.#reception.ledger.skip(firstNumber, bytes, count);
  }

  async #answer(file: ListedFile, level: Level, membership: Membership | undefined): Promise<void> {
    const { ledger } = this.#reception;
    const { inode } = file.listed;
    file.release = (outcome) => {
      // A name that was given to another file after the listing no longer stands for the rest of its group.
      const isOriginal = outcome && file.listed.inode === inode;
      membership?.settle(
        isOriginal ? { path: asLatin1(file.path), isWritten: outcome === 'written' } : undefined,
      );
      level.release();
    };
    const outcome = await ledger.attempt(file.path, async () =>
      this.#examine(file, await membership?.earlier()),
    );
    if (outcome === 'requested') return;
    file.release(outcome);
    this.#skip(file.fileNumber, file.listed.size);
  }

  /** Settles a file whose content is not needed, and otherwise asks for that. */
  async #examine(file: ListedFile, original: Original | undefined) {
    const { ledger, policy, channel } = this.#reception;
    const { folder, name, listed, fileNumber } = file;
    const found = await folder.lookUp(name);
    if (policy.passesOver(Boolean(found))) return undefined;
    const existing = (file.existing = found?.isFile() ? factsOf(found) : undefined);
    const verdict = existing && !file.isStream ? policy.judge(listed, existing) : 'write';
    if (verdict === 'pass') return undefined;
    if (found && (original || verdict === 'write')) await this.#planWay(file, file.path, found);
    if (original) return this.#linkTo(original, file, found);
    if (verdict === 'same') return ledger.keepFile(file);
    const unlessSum =
      verdict === 'compare' ? await sumOfExisting(folder, name, listed.size, channel.stopped) : undefined;
    if (!unlessSum && policy.options.dryRun) return ledger.noteFile(file);
    file.isCompared = unlessSum !== undefined;
    const compareOnly = isCompareOnly(file) || undefined;
    const resumes =
      (!compareOnly && listed.size > SMALL_FILE && folder.names?.leftovers.has(name)) || undefined;
    file.resumes = resumes ?? false;
    this.#requests.push(file);
    await ledger.replies.write({ kind: 'want', fileNumber, unlessSum, compareOnly, resumes });
    return 'requested';
  }

  /** Throws NameTaken unless what was `found` may be replaced. A folder goes only once its successor is whole. */
  async #planWay(place: Place, path: Buffer, found: BigIntStats): Promise<void> {
    const { policy, deletion, ledger } = this.#reception;
    const { folder, name } = place;
    if (found.isDirectory()) {
      await deletion.checkWay(folder, name, path, Boolean(policy.options.deletes) && !ledger.hasSourceFailed);
      place.clearWay = () => deletion.clearWay(folder, name, path);
      if (policy.options.dryRun) await place.clearWay();
    } else if (policy.onConflict === 'keep') {
      // Without hard links a name is claimed by an empty file, which a kill can leave beside the partial one.
      if (!found.isFile() || found.size > 0n || !folder.names?.leftovers.has(name)) throw new NameTaken();
      place.clearWay = () => folder.discard(folder.pathOf(name));
    }
  }

  async #linkTo(original: Original, file: ListedFile, found: BigIntStats | undefined) {
    const { landing, ledger, policy } = this.#reception;
    const { dryRun } = policy.options;
    const cut = original.path.lastIndexOf('/') + 1;
    const name = fromLatin1(original.path.slice(cut));
    const link = async (folder: Folder) => {
      const stats = found && (await folder.lookUp(name));
      if (found && stats && identityOf(stats) === identityOf(found)) return false;
      if (!dryRun) await placeHardLink(file, folder.pathOf(name));
      return true;
    };
    const isLinked =
      (dryRun && original.isWritten) || (await landing.root?.visitPath(original.path.slice(0, cut), link));
    if (isLinked) await ledger.noteHardLink(file, fromLatin1(original.path));
    else ledger.arrived.identical++;
    await ledger.confirm(file.folder, [file.path], isLinked ? undefined : found);
    return undefined;
  }

  async #takeLink(level: Level, listedName: string, record: TransferRecord<'link'>): Promise<void> {
    const { ledger, policy } = this.#reception;
    const { folder } = level;
    const { target } = record;
    const [name, path] = [fromLatin1(level.nameFor(listedName)), level.pathOf(listedName)];
    const found = await folder?.lookUp(name);
    if (policy.passesOver(Boolean(found))) return;
    if (!folder) return ledger.noteLink(path, record, undefined);
    const place = { folder, name };
    const existing = found?.isSymbolicLink() ? factsOf(found) : undefined;
    const settings = { ...policy.settingsOf(record, undefined), mode: existing?.mode ?? 0 };
    const { dryRun } = policy.options;
    let complaint: string | undefined;
    if (existing && policy.onConflict !== 'replace' && (await linksTo(place, target))) {
      const differs = policy.onConflict === 'update' ? policy.differences(settings, existing) : '';
      if (differs && !dryRun) complaint = await applySettings(folder.pathOf(name), settings, existing, true);
      ledger.arrived.identical++;
      if (differs) await ledger.list({ action: 'touch', type: 'link', path, differs, target });
    } else {
      if (found && (await leadsTo(record, place, found))) {
        const reason = 'it is a link to the very thing that it would replace; add -L to copy that';
        return ledger.tell(problem('failed', path, reason));
      }
      if (found) await this.#planWay(place, path, found);
      const placed = dryRun ? undefined : await placeLink(place, target, settings);
      complaint = placed?.complaint;
      if (placed?.isIdentical) ledger.arrived.identical++;
      else await ledger.noteLink(path, record, existing);
    }
    await (complaint ? ledger.complain(path, complaint) : ledger.confirm(folder, [path], found));
  }
}
