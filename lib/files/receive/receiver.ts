import { Deletion } from '../destination/deletion.js';
import type { Landing } from '../destination/destination.js';
import { Guards } from '../destination/guards.js';
import { NameTaken, type Policy } from '../destination/policy.js';
import { asLatin1 } from '../fs/file-system.js';
import { FileChannel, type TransferOptions } from '../protocol/channel.js';
import type { TransferConnection } from '../protocol/connection.js';
import { FileRun, LONGEST_RUN } from '../protocol/file-run.js';
import { FileTable } from '../protocol/file-table.js';
import { RecordStreamReader } from '../protocol/record-streams.js';
import { Tag, type TransferRecord, outOfTurn } from '../protocol/records.js';
import { BundleWriter } from './bundle-writer.js';
import { FileWriter } from './file-writer.js';
import { FolderStack } from './folder-stack.js';
import type { Relay } from '../relay/relay.js';
import { IncomingContent } from './incoming.js';
import { ArrivalLedger } from './ledger.js';
import type { ListedFile } from './level.js';
import type { ListingLimits } from './listing-position.js';
import type { Reception } from './reception.js';
import { FileRequests } from './requests.js';
import { Selection, isCompareOnly } from './selection.js';
import { findExtras } from './extras.js';
import { whereabouts } from './whereabouts.js';

const TOP = Buffer.of();

/** What the receiving end takes. */
export interface ReceiveOptions extends TransferOptions, ListingLimits {
  policy: Policy;
  /** Set where this is one of many receivers, which fetch their content from one another. */
  relay?: Relay;
  /** Opens the destination. */
  open(outline: TransferRecord<'begin'>): Promise<Landing>;
}

const isPlainFile = (item: TransferRecord | Buffer | undefined): item is TransferRecord<'file'> =>
  !Buffer.isBuffer(item) && item?.kind === 'file' && !item.isStream && item.linkGroup === undefined;

/**
 * Follows the sender's listing: makes folders and links, and asks for the files that are needed. Their content
 * comes meanwhile on a stream of its own.
 */
class TreeReceiver {
  readonly #reception: Reception;
  readonly #listing: RecordStreamReader;
  readonly #incoming: IncomingContent;
  readonly #requests: FileRequests;
  readonly #writer: FileWriter;
  readonly #bundles: BundleWriter;
  /** A record of the listing that has been read too early. */
  #unread: TransferRecord | undefined;

  constructor(reception: Reception, listing: RecordStreamReader) {
    this.#reception = reception;
    this.#listing = listing;
    this.#incoming = new IncomingContent(reception.channel, reception.ledger.report, reception.relay);
    this.#requests = new FileRequests(reception.channel.stopped);
    this.#writer = new FileWriter(reception, this.#incoming);
    this.#bundles = new BundleWriter(reception, this.#incoming, this.#requests, this.#writer);
  }

  async run(surveys: boolean): Promise<void> {
    const { channel, ledger, landing, guards, deletion } = this.#reception;
    const stop = (error: unknown) => channel.stop(error);
    await ledger.replies.write(await whereabouts(landing.root));
    const content = this.#readContent().catch(stop);
    await this.#hearOfOverlap();
    const isItself = guards.at('') !== undefined;
    if (isItself) await ledger.warnOfItself();
    else await this.#beginTop(surveys);
    if (isItself && surveys) await findExtras(this.#reception, undefined, () => this.#next());

    const folders = new FolderStack(this.#reception, isItself);
    const selection = new Selection(this.#reception, folders, this.#requests);
    await Promise.all([this.#readListing(folders, selection).catch(stop), content]);
    await selection.settle();
    await this.#bundles.settle();
    await this.#writer.settle();
    await folders.close();
    channel.stopped.throwIfAborted();

    const root = isItself ? undefined : landing.root;
    deletion.noteExtras(TOP, root);
    await this.#deleteExtras(!ledger.hasSourceFailed);
    const complaint = await ledger.attempt(TOP, async () => root?.finish());
    if (complaint) await ledger.complain(TOP, complaint);
    await ledger.close();
    await this.#hearOfRemoval();
  }

  /** A sender that removes its sources has the last word: which of them it could not. */
  async #hearOfRemoval(): Promise<void> {
    const { ledger, policy } = this.#reception;
    if (!policy.options.removeSources || policy.options.dryRun) return;
    for (let record; (record = await this.#next()).kind !== 'done';) {
      if (record.kind !== 'problem') throw outOfTurn(record);
      ledger.hear(record);
    }
  }

  async #next(): Promise<TransferRecord> {
    for (;;) {
      const record = this.#unread ?? (await this.#listing.next());
      this.#unread = undefined;
      if (Buffer.isBuffer(record)) throw outOfTurn(record);
      if (record.kind !== 'owner') return record;
      const { options, owners } = this.#reception.policy;
      if (options[record.of === 'user' ? 'owner' : 'group']) owners.learn(record);
    }
  }

  /** Nothing is changed until the sender has said which of its sources lie in the destination. */
  async #hearOfOverlap(): Promise<void> {
    const { landing, ledger, guards, policy } = this.#reception;
    const markUntilNext = async (name?: string) => {
      await ledger.replies.write({
        kind: 'marked',
        name: name === undefined ? undefined : Buffer.from(name),
      });
      return this.#next();
    };
    for (let record = await this.#next(); ;) {
      if (record.kind === 'mark') {
        const root = policy.options.dryRun ? undefined : landing.root;
        record = (await root?.withProbe('', markUntilNext)) ?? (await markUntilNext());
      } else if (record.kind === 'guard') {
        guards.add(record);
        record = await this.#next();
      } else {
        this.#unread = record;
        return;
      }
    }
  }

  async #beginTop(surveys: boolean): Promise<void> {
    const { landing, ledger, policy, deletesLast } = this.#reception;
    const { root, top } = landing;
    if (top) {
      ledger.arrived.listed.folder++;
      await ledger.noteFolder(TOP, root?.isNew ?? true, (await root?.adopt(top)) ?? '');
    }
    if (surveys) {
      const isComplete = await findExtras(this.#reception, policy.options.deletes && root, () =>
        this.#next(),
      );
      await this.#deleteExtras(isComplete);
    }
    await ledger.attempt(
      TOP,
      async () => root?.readNames(deletesLast && top !== undefined && !top.isImplied),
      'list',
    );
  }

  /** What looks extra may be something that the sender could not read, or the old form of what did not arrive. */
  async #deleteExtras(isSourceComplete: boolean): Promise<void> {
    const { landing, ledger, deletion, policy } = this.#reception;
    if (!landing.root || !deletion.hasExtras) return;
    const { times, deletes } = policy.options;
    if (isSourceComplete && !ledger.hasWriteFailed)
      return deletion.deleteExtras(landing.root, times && deletes !== 'before');
    deletion.forgetExtras();
    const cause = isSourceComplete
      ? 'part of the copy could not be written'
      : 'part of the source could not be read';
    await ledger.tell({
      kind: 'warning',
      text: `Nothing was deleted, because ${cause}. Mend that, and run it again.`,
    });
  }

  async #readListing(folders: FolderStack, selection: Selection): Promise<void> {
    for (;;) {
      const record = await this.#next();
      if (record.kind === 'files') await selection.offerFiles(new FileRun(record));
      else if (record.kind === 'file') await selection.offerFiles(await this.#gather(record), record);
      else if (record.kind === 'link') await selection.offerLink(record);
      else if (record.kind === 'folder') await folders.enter(record);
      else if (record.kind === 'leave') await folders.leave();
      else if (record.kind === 'omitted') await selection.passOver(record);
      else if (record.kind === 'problem' || record.kind === 'warning') this.#reception.ledger.hear(record);
      else if (record.kind === 'done' && folders.isAtTop) break;
      else throw outOfTurn(record);
    }
    await selection.settle();
  }

  /** Makes a run of a file that is listed by itself, and of those like it that have come with it. */
  async #gather(first: TransferRecord<'file'>) {
    const files = [first];
    for (
      let next;
      isPlainFile(first) && files.length < LONGEST_RUN.files && isPlainFile((next = this.#listing.peek()));
    ) {
      files.push(next);
      await this.#listing.next();
    }
    return { names: files.map(({ name }) => asLatin1(name)), table: FileTable.of(files) };
  }

  async #readContent(): Promise<void> {
    for (;;) {
      const record = await this.#incoming.nextRecord();
      if (record.kind === 'problem') {
        this.#reception.ledger.hear(record);
        continue;
      }
      if (record.kind === 'bundle') {
        await this.#bundles.receive(record);
        continue;
      }
      const file = this.#requests.takeOne();
      if (!file && record.kind === 'done') return this.#requests.end();
      if (!file) throw outOfTurn(record);
      const isFile =
        record.kind === 'file' && record.name.equals(file.listedName) && !record.isStream === !file.isStream;
      if (isFile && !isCompareOnly(file)) await this.#writer.receive(file, record);
      else await this.#takeVerdict(file, record);
    }
  }

  /** Takes what the sender says in place of a file's content. */
  async #takeVerdict(file: ListedFile, verdict: TransferRecord): Promise<void> {
    const { ledger, policy } = this.#reception;
    const outcome = await ledger.attempt(file.path, async () => {
      if (verdict.kind === 'abandoned') return undefined;
      if (verdict.kind === 'same' && file.isCompared) return ledger.keepFile(file);
      if (verdict.kind !== 'differs' || !isCompareOnly(file)) throw outOfTurn(verdict);
      if (!policy.options.dryRun) throw new NameTaken();
      return ledger.noteFile(file);
    });
    ledger.report.progress.files++;
    ledger.report.progress.bytes += file.listed.size;
    file.release(outcome);
  }
}

/** The record that opens a listing. */
export async function readOutline(listing: RecordStreamReader): Promise<TransferRecord<'begin'>> {
  const outline = await listing.next();
  if (Buffer.isBuffer(outline) || outline.kind !== 'begin') throw outOfTurn(outline);
  return outline;
}

/** Receives one transfer. Faults of single entries go to the report. */
export async function receiveFiles(connection: TransferConnection, options: ReceiveOptions): Promise<void> {
  const channel = new FileChannel(connection, 'receiver', options);
  const { policy, relay, report, excludes } = options;
  await channel.run(async () => {
    const listing = new RecordStreamReader(channel, Tag.listing);
    const outline = await readOutline(listing);
    const landing = await options.open(outline);
    const ledger = new ArrivalLedger(channel, report, policy);
    const guards = new Guards();
    const deletion = new Deletion({
      protects: (path, stats) =>
        guards.covers(path, stats) ||
        (!policy.options.deleteExcluded && (excludes?.(path, stats.isDirectory()) ?? false)),
      onDeleted: (path, type) => ledger.noteDeleted(path, type),
      attempt: (path, work) => ledger.attempt(path, work, 'delete'),
    });
    const surveys = outline.surveys ?? false;
    const deletesLast = policy.options.deletes !== undefined && !surveys;
    const reception = {
      channel,
      relay,
      landing,
      limits: options,
      policy,
      ledger,
      guards,
      deletion,
      deletesLast,
    };
    try {
      if (landing.root) await relay?.landsIn(landing.root.pathOf(TOP));
      await new TreeReceiver(reception, listing).run(surveys);
    } finally {
      await landing.root?.close();
    }
  });
}
