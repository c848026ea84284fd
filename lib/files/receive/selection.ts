import type { BigIntStats } from 'node:fs';
import { protocolError } from '../../api/errors.js';
import type { FileChannel } from '../protocol/channel.js';
import { Semaphore, Tasks } from '../concurrency.js';
import type { FileRun } from '../protocol/file-run.js';
import type { AwaitedFile } from './file-writer.js';
import type { FolderStack, ListedEntry, ListedRun } from './folder-stack.js';
import type { ArrivalLedger } from './ledger.js';
import { judgeFile, placeLink, refreshFile, sumOfExisting } from '../destination/placement.js';
import { FILES_LISTED_AHEAD, KEPT_MODE_BITS, SMALL_FILE, type TransferRecord } from '../protocol/records.js';

const LOOKUPS_AT_ONCE = 32;
const RUNS_AT_ONCE = 4;

/** A file that has been asked for, as it was listed, and what has its name if they are being compared. */
export type RequestedFile = AwaitedFile & {
  listed: TransferRecord<'file'>;
  compared: BigIntStats | undefined;
};

/** Whether the content is of no use even if it differs. */
export function isCompareOnly({ compared, folder: { rules } }: RequestedFile): boolean {
  return compared !== undefined && (rules.existing === 'keep' || rules.dryRun === true);
}

/** Compares what the sender lists with what the destination has, and asks for the files that are needed. */
export class Selection {
  readonly #channel: FileChannel;
  readonly #ledger: ArrivalLedger;
  readonly #folders: FolderStack;
  readonly #lookups: Tasks;
  readonly #runs: Tasks;
  readonly #fileWindow: Semaphore;
  /** In the order asked, which is the order in which they come. Unset once the content stream has ended. */
  #requested: RequestedFile[] | undefined = [];
  #fileNumber = 0;
  #lastRun = Promise.resolve();

  constructor(channel: FileChannel, ledger: ArrivalLedger, folders: FolderStack) {
    this.#channel = channel;
    this.#ledger = ledger;
    this.#folders = folders;
    this.#lookups = new Tasks(LOOKUPS_AT_ONCE, (error) => channel.stop(error));
    this.#runs = new Tasks(RUNS_AT_ONCE, (error) => channel.stop(error));
    this.#fileWindow = new Semaphore(FILES_LISTED_AHEAD, channel.stopped);
  }

  /** Resolves when there is room for another entry. */
  vacancy(): Promise<void> {
    return this.#lookups.vacancy();
  }

  /** Resolves when everything that has been offered has its answer. */
  async settle(): Promise<void> {
    await this.#runs.settle();
    await this.#lookups.settle();
    this.#ledger.sendSkipped();
  }

  /** The file whose content comes next, if any has been asked for. */
  takeRequested(): RequestedFile | undefined {
    const file = this.#requested?.shift();
    if (file) this.#fileWindow.give();
    return file;
  }

  /** No more content will come. */
  end(): void {
    this.#requested = undefined;
  }

  offerLink(record: TransferRecord<'link'>): void {
    void this.#lookups.add(this.#takeLink(this.#folders.admit(record), record));
  }

  async offerFile(record: TransferRecord<'file'>): Promise<void> {
    await this.#fileWindow.take();
    void this.#lookups.add(this.#answer(this.#folders.admit(record), record, ++this.#fileNumber));
  }

  async offerRun(run: FileRun): Promise<void> {
    await this.#fileWindow.take(run.names.length);
    const listed = this.#folders.admitRun(run.names);
    const answered = this.#answerRun(listed, run, this.#fileNumber + 1, this.#lastRun);
    this.#lastRun = this.#runs.add(answered.finally(() => listed.release()));
    this.#fileNumber += run.names.length;
    await this.#runs.vacancy();
  }

  /** One look at all the files settles those that are up to date or plainly missing, which is nearly all. */
  async #answerRun(
    listed: ListedRun,
    run: FileRun,
    firstNumber: number,
    earlier: Promise<void>,
  ): Promise<void> {
    const { names, table } = run;
    const { folder } = listed;
    const existing = folder && !folder.isNew ? await folder.lookUpFiles(names) : undefined;
    const goesByTime = folder?.rules.existing === 'update' && !folder.rules.checksum;
    // Files are asked for in the order of the listing, which keeps those of one folder together.
    await earlier;
    const wanted: number[] = [];
    const ask = () =>
      wanted.length > 0 && this.#ledger.replies.write({ kind: 'wants', fileNumbers: wanted.splice(0) });
    for (let row = 0; row < names.length; row++) {
      const fileNumber = firstNumber + row;
      if (
        goesByTime &&
        existing?.sizeAt(row) === table.sizeAt(row) &&
        existing.modeAt(row) === table.modeAt(row) &&
        existing.modifiedAt(row) === table.modifiedAt(row) &&
        (existing.modeAt(row) & ~KEPT_MODE_BITS) === 0
      ) {
        this.#ledger.arrived.identical++;
        this.#skip(fileNumber, table.sizeAt(row));
        continue;
      }
      const record = run.at(row);
      const entry = listed.entryOf(record.name);
      const { name, path, release } = entry;
      if (
        folder &&
        !folder.rules.dryRun &&
        (existing?.isAbsent(row) ?? true) &&
        !folder.leftovers?.has(name)
      ) {
        this.#request({
          fileNumber,
          folder,
          name,
          path,
          release,
          listed: record,
          compared: undefined,
          use: 'write',
        });
        wanted.push(fileNumber);
      } else {
        await ask();
        void this.#lookups.add(this.#answer(entry, record, fileNumber));
        await this.#lookups.vacancy();
      }
    }
    await ask();
  }

  /** The sender must be told before anything is awaited, since it answers in the order asked. */
  #request(file: RequestedFile): void {
    if (!this.#requested) throw protocolError('it ended before it had sent every file');
    this.#requested.push(file);
  }

  #skip(fileNumber: number, size: number): void {
    this.#fileWindow.give();
    this.#ledger.skip(fileNumber, size);
  }

  async #answer(entry: ListedEntry, listed: TransferRecord<'file'>, fileNumber: number): Promise<void> {
    let isRequested = false;
    await this.#ledger.attempt(entry.path, async () => {
      const file = await this.#examine(entry, listed, fileNumber);
      if (!file) return;
      const { folder, name } = file;
      const unlessSum =
        file.compared && (await sumOfExisting(folder, name, listed.size, this.#channel.stopped));
      if (!unlessSum) file.compared = undefined;
      if (!unlessSum && folder.rules.dryRun) return this.#ledger.count('written', entry.path, listed.size);
      const compareOnly = isCompareOnly(file) || undefined;
      const resumes = (!compareOnly && listed.size > SMALL_FILE && folder.leftovers?.has(name)) || undefined;
      file.use = resumes ? 'resume' : 'write';
      this.#request(file);
      isRequested = true;
      await this.#ledger.replies.write({ kind: 'want', fileNumber, unlessSum, compareOnly, resumes });
    });
    if (isRequested) return;
    entry.release();
    this.#skip(fileNumber, listed.size);
  }

  /** Settles a file whose content is not needed, and otherwise returns what to do with that. */
  async #examine(
    entry: ListedEntry,
    listed: TransferRecord<'file'>,
    fileNumber: number,
  ): Promise<RequestedFile | undefined> {
    const { folder, name, path, release } = entry;
    if (!folder) {
      if (!entry.isRefused) await this.#ledger.count('written', path, listed.size);
      return undefined;
    }
    const existing = await this.#folders.makeWay(folder, entry);
    const verdict = judgeFile(folder, listed, existing);
    if (existing && verdict === 'same') {
      await refreshFile(folder, name, listed, existing);
      await this.#ledger.count('identical', path);
      return undefined;
    }
    const compared = verdict === 'compare' ? existing : undefined;
    return { fileNumber, folder, name, path, release, listed, compared, use: 'write' };
  }

  async #takeLink(entry: ListedEntry, record: TransferRecord<'link'>): Promise<void> {
    const { folder, isRefused, name, path } = entry;
    await this.#ledger.attempt(path, async () => {
      const outcome =
        folder && (await placeLink(folder, { ...record, name }, await this.#folders.makeWay(folder, entry)));
      if (!isRefused) await this.#ledger.count(outcome ?? 'written', path);
    });
    entry.release();
  }
}
