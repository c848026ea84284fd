import type { BigIntStats } from 'node:fs';
import { protocolError } from '../errors.js';
import type { Connection } from '../index.js';
import { FileChannel, type TransferOptions } from './channel.js';
import { Semaphore, Tasks } from './concurrency.js';
import type { Landing } from './destination.js';
import { FileRun } from './file-run.js';
import { type AwaitedFile, FileWriter } from './file-writer.js';
import { type ListedEntry, type ListedRun, FolderStack, type ListingLimits } from './folder-stack.js';
import { NameTaken } from './folder.js';
import { Incoming } from './incoming.js';
import { LaneReader } from './lanes.js';
import { ArrivalLedger } from './ledger.js';
import { judgeFile, placeLink, refreshFile, sumOfExisting } from './placement.js';
import {
  FILES_LISTED_AHEAD,
  KEPT_MODE_BITS,
  SMALL_FILE,
  Tag,
  type TransferRecord,
  outOfTurn,
} from './records.js';

const LOOKUPS_AT_ONCE = 32;
const RUNS_AT_ONCE = 4;

/** What the receiving end takes. */
export interface ReceiveOptions extends TransferOptions, ListingLimits {
  /** Opens the destination. A sender of version 1 gives no outline. */
  open(outline: TransferRecord<'begin'>): Promise<Landing>;
  /** Reports each thing that is copied or deleted. */
  listsChanges?: boolean | undefined;
}

/** A file that has been asked for, as it was listed, and what has its name if they are being compared. */
type RequestedFile = AwaitedFile & { listed: TransferRecord<'file'>; compared: BigIntStats | undefined };

/**
 * Follows the sender's listing: makes folders and links, and asks for the files that are needed. Their content
 * comes meanwhile on a lane of its own. In version 1 there is one lane, and every file comes unasked.
 */
class TreeReceiver {
  readonly #channel: FileChannel;
  readonly #incoming: Incoming;
  readonly #ledger: ArrivalLedger;
  readonly #folders: FolderStack;
  readonly #writer: FileWriter;
  readonly #lookups: Tasks;
  readonly #runs: Tasks;
  readonly #fileWindow: Semaphore;
  /** In the order asked, which is the order in which they come. Unset once the content lane has ended. */
  #requested: RequestedFile[] | undefined = [];
  #fileNumber = 0;
  #lastRun = Promise.resolve();

  constructor(channel: FileChannel, landing: Landing, options: ReceiveOptions) {
    this.#channel = channel;
    this.#incoming = new Incoming(channel, options.report);
    this.#ledger = new ArrivalLedger(channel, options.report, options.listsChanges);
    this.#folders = new FolderStack(channel, landing, this.#ledger, options);
    this.#writer = new FileWriter(channel, this.#incoming, this.#ledger);
    this.#lookups = new Tasks(LOOKUPS_AT_ONCE, (error) => channel.stop(error));
    this.#runs = new Tasks(RUNS_AT_ONCE, (error) => channel.stop(error));
    this.#fileWindow = new Semaphore(FILES_LISTED_AHEAD, channel.stopped);
  }

  async run(listing: LaneReader | undefined, identity: string | undefined): Promise<void> {
    await this.#ledger.open(identity);
    const lanes = [this.#readListing(listing), ...(listing ? [this.#readContent()] : [])];
    await Promise.all(lanes.map((lane) => lane.catch((error: unknown) => this.#channel.stop(error))));
    await this.#settleLookups();
    await this.#writer.settle();
    await this.#folders.close();
    this.#channel.stopped.throwIfAborted();
    await this.#folders.finishTop();
    await this.#ledger.close();
  }

  async #readListing(listing: LaneReader | undefined): Promise<void> {
    for (;;) {
      await this.#lookups.vacancy();
      const record = await (listing ? listing.next() : this.#incoming.nextRecord());
      if (Buffer.isBuffer(record)) throw outOfTurn(record);
      if (record.kind === 'file') await (listing ? this.#offerFile(record) : this.#takeUnaskedFile(record));
      else if (record.kind === 'files' && listing) await this.#offerRun(new FileRun(record));
      else if (record.kind === 'link')
        void this.#lookups.add(this.#takeLink(this.#folders.admit(record), record));
      else if (record.kind === 'folder') await this.#folders.enter(record);
      else if (record.kind === 'leave') await this.#folders.leave();
      else if (record.kind === 'omitted') this.#folders.admit(record).release();
      else if (record.kind === 'problem' || record.kind === 'warning') this.#ledger.hear(record);
      else if (record.kind === 'done' && this.#folders.isAtTop) break;
      else throw outOfTurn(record);
    }
    await this.#settleLookups();
    this.#ledger.sendSkipped();
  }

  async #settleLookups(): Promise<void> {
    await this.#runs.settle();
    await this.#lookups.settle();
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

  async #offerFile(record: TransferRecord<'file'>): Promise<void> {
    await this.#fileWindow.take();
    void this.#lookups.add(this.#answer(this.#folders.admit(record), record, ++this.#fileNumber));
  }

  async #offerRun(run: FileRun): Promise<void> {
    await this.#fileWindow.take(run.names.length);
    const listed = this.#folders.admitRun(run.names);
    const answered = this.#answerRun(listed, run, this.#fileNumber + 1, this.#lastRun);
    this.#lastRun = this.#runs.add(answered.finally(() => listed.release()));
    this.#fileNumber += run.names.length;
    await this.#runs.vacancy();
  }

  /** One look at all the files settles those that are up to date, which in a repeated copy is nearly all. */
  async #answerRun(
    listed: ListedRun,
    run: FileRun,
    firstNumber: number,
    earlier: Promise<void>,
  ): Promise<void> {
    const { names, table } = run;
    const { folder } = listed;
    const goesByTime = folder?.rules.existing === 'update' && !folder.rules.checksum && !folder.isNew;
    const existing = goesByTime ? await folder.lookUpFiles(names) : undefined;
    // Files are asked for in the order of the listing, which keeps those of one folder together.
    await earlier;
    for (let row = 0; row < names.length; row++) {
      const fileNumber = firstNumber + row;
      if (existing?.agrees(table, row) && (existing.modeAt(row) & ~KEPT_MODE_BITS) === 0) {
        this.#ledger.arrived.identical++;
        this.#skip(fileNumber, table.sizeAt(row));
      } else {
        const record = run.at(row);
        void this.#lookups.add(this.#answer(listed.entryOf(record.name), record, fileNumber));
        await this.#lookups.vacancy();
      }
    }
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
      if (!this.#requested) throw protocolError('it ended before it had sent every file');
      this.#requested.push(file);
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
    return { fileNumber, folder, name, path, release, listed, compared, use: compared ? 'confirm' : 'write' };
  }

  /** Takes what the sender says in place of a file's content. */
  async #takeVerdict(file: RequestedFile, verdict: TransferRecord): Promise<void> {
    const { folder, name, path, listed, compared } = file;
    const { progress } = this.#ledger.report;
    await this.#ledger.attempt(path, async () => {
      if (verdict.kind === 'same' && compared) {
        await refreshFile(folder, name, listed, compared);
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
    const entry = this.#folders.admit(record);
    const fileNumber = ++this.#fileNumber;
    let file: AwaitedFile | undefined;
    await this.#ledger.attempt(entry.path, async () => {
      file = await this.#examine(entry, record, fileNumber);
    });
    if (file) return this.#writer.receive(file, record);
    entry.release();
    await this.#writer.decline(fileNumber);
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
      await new TreeReceiver(channel, landing, options).run(listing, await landing.root?.identity());
    } finally {
      await landing.root?.close();
    }
  });
}
