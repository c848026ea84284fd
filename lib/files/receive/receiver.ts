import type { Connection } from '../../index.js';
import { FileChannel, type TransferOptions } from '../protocol/channel.js';
import type { Landing } from '../destination/destination.js';
import { FileRun } from '../protocol/file-run.js';
import { FileWriter } from './file-writer.js';
import { FolderStack, type ListingLimits } from './folder-stack.js';
import { NameTaken } from '../destination/folder.js';
import { Incoming } from './incoming.js';
import { RecordStreamReader } from '../protocol/record-streams.js';
import { ArrivalLedger } from './ledger.js';
import { refreshFile } from '../destination/placement.js';
import { Tag, type TransferRecord, outOfTurn } from '../protocol/records.js';
import { type RequestedFile, Selection, isCompareOnly } from './selection.js';

/** What the receiving end takes. */
export interface ReceiveOptions extends TransferOptions, ListingLimits {
  /** Opens the destination. */
  open(outline: TransferRecord<'begin'>): Promise<Landing>;
  /** Reports each thing that is copied or deleted. */
  listsChanges?: boolean | undefined;
}

/**
 * Follows the sender's listing: makes folders and links, and asks for the files that are needed. Their content
 * comes meanwhile on a stream of its own.
 */
class TreeReceiver {
  readonly #channel: FileChannel;
  readonly #incoming: Incoming;
  readonly #ledger: ArrivalLedger;
  readonly #folders: FolderStack;
  readonly #writer: FileWriter;
  readonly #selection: Selection;

  constructor(channel: FileChannel, landing: Landing, options: ReceiveOptions) {
    this.#channel = channel;
    this.#incoming = new Incoming(channel, options.report);
    this.#ledger = new ArrivalLedger(channel, options.report, options.listsChanges);
    this.#folders = new FolderStack(channel, landing, this.#ledger, options);
    this.#writer = new FileWriter(channel, this.#incoming, this.#ledger);
    this.#selection = new Selection(channel, this.#ledger, this.#folders);
  }

  async run(listing: RecordStreamReader, identity: string | undefined): Promise<void> {
    await this.#ledger.open(identity);
    const readers = [this.#readListing(listing), this.#readContent()];
    await Promise.all(readers.map((reader) => reader.catch((error: unknown) => this.#channel.stop(error))));
    await this.#selection.settle();
    await this.#writer.settle();
    await this.#folders.close();
    this.#channel.stopped.throwIfAborted();
    await this.#folders.finishTop();
    await this.#ledger.close();
  }

  async #readListing(listing: RecordStreamReader): Promise<void> {
    for (;;) {
      await this.#selection.vacancy();
      const record = await listing.next();
      if (Buffer.isBuffer(record)) throw outOfTurn(record);
      if (record.kind === 'file') await this.#selection.offerFile(record);
      else if (record.kind === 'files') await this.#selection.offerRun(new FileRun(record));
      else if (record.kind === 'link') this.#selection.offerLink(record);
      else if (record.kind === 'folder') await this.#folders.enter(record);
      else if (record.kind === 'leave') await this.#folders.leave();
      else if (record.kind === 'omitted') this.#folders.admit(record).release();
      else if (record.kind === 'problem' || record.kind === 'warning') this.#ledger.hear(record);
      else if (record.kind === 'done' && this.#folders.isAtTop) break;
      else throw outOfTurn(record);
    }
    await this.#selection.settle();
  }

  async #readContent(): Promise<void> {
    for (;;) {
      const record = await this.#incoming.nextRecord();
      if (record.kind === 'problem') {
        this.#ledger.hear(record);
        continue;
      }
      if (record.kind === 'bundle') {
        await this.#takeBundle(record);
        continue;
      }
      const file = this.#selection.takeRequested();
      if (!file && record.kind === 'done') return this.#selection.end();
      if (!file) throw outOfTurn(record);
      const isFile = record.kind === 'file' && record.name.equals(file.listed.name);
      if (isFile && !isCompareOnly(file)) await this.#writer.receive(file, record);
      else await this.#takeVerdict(file, record);
    }
  }

  async #takeBundle(bundle: TransferRecord<'bundle'>): Promise<void> {
    for (const { facts, content } of await this.#incoming.unbundle(bundle)) {
      const file = this.#selection.takeRequested();
      if (file?.use !== 'write' || isCompareOnly(file)) throw outOfTurn(bundle);
      this.#ledger.report.currentPath = file.path;
      const record = { kind: 'file', name: file.name, ...facts } as const;
      const vacancy = this.#writer.receiveLoaded(file, record, [content]);
      if (vacancy) await vacancy;
    }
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
}

/** The record that opens a listing. */
export async function readOutline(listing: RecordStreamReader): Promise<TransferRecord<'begin'>> {
  const outline = await listing.next();
  if (Buffer.isBuffer(outline) || outline.kind !== 'begin') throw outOfTurn(outline);
  return outline;
}

/** Receives one transfer. Faults of single entries go to the report. */
export async function receiveFiles(connection: Connection, options: ReceiveOptions): Promise<void> {
  const channel = new FileChannel(connection, 'receiver', options);
  await channel.run(async () => {
    const listing = new RecordStreamReader(channel, Tag.listing);
    const landing = await options.open(await readOutline(listing));
    try {
      await new TreeReceiver(channel, landing, options).run(listing, await landing.root?.identity());
    } finally {
      await landing.root?.close();
    }
  });
}
