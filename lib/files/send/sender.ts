import type { TransferConnection } from '../protocol/connection.js';
import { Semaphore } from '../concurrency.js';
import { asLatin1 } from '../fs/file-system.js';
import { OwnerNames } from '../owners.js';
import { FileChannel, type TransferOptions } from '../protocol/channel.js';
import { RecordStreamReader, RecordStreamWriter } from '../protocol/record-streams.js';
import { FILES_LISTED_AHEAD, Tag, type TransferRecord, outOfTurn } from '../protocol/records.js';
import type { Feed } from '../relay/distribution.js';
import type { Report, Totals } from '../report.js';
import { FileOffers } from './offers.js';
import { OutgoingContent } from './outgoing.js';
import { findOverlap } from './overlap.js';
import { Removal } from './removal.js';
import { StrayLinks } from './stray-links.js';
import { type DestinationTest, type Files, type Tree, filesOf } from './tree.js';

/**
 * After this many bytes the listing waits for its files. It would otherwise fill what the connection holds
 * unreceived, and shut out the content that the receiver is waiting for before it reads on.
 */
const LISTING_STRETCH = 4 * 2 ** 20;
/** Milliseconds after which a copy is long enough for its progress to be worth a second walk. */
const COUNT_AFTER = 3000;

/** Transfers of one tree count it once. Undefined where the count was given up. */
const counts = new WeakMap<Tree, Promise<Totals | undefined>>();

/** What the sending end takes. */
export interface SendOptions extends TransferOptions {
  /** Where sources are removed, whether one may go now that this receiver has stored this version of it. */
  mayRemove?: (version: string) => boolean;
  /** Set where the receiver is one of many, and fetches its content from the others. */
  feed?: Feed;
}

function addUp(totals: Totals, { table }: Files): void {
  totals.files += table.length;
  totals.bytes += table.totalSize();
}

/** Lists a tree, and sends the files that the receiver asks for, both at once. */
class TreeSender {
  readonly #channel: FileChannel;
  #tree: Tree;
  readonly #report: Report;
  readonly #replies: RecordStreamReader;
  readonly #listing: RecordStreamWriter;
  readonly #outgoing: OutgoingContent;
  /** Bounds what has been listed and not yet dealt with. */
  readonly #window: Semaphore;
  readonly #offers = new FileOffers();
  readonly #owners: OwnerNames;
  readonly #removal: Removal | undefined;
  #state: 'listing' | 'listed' | 'done' = 'listing';

  constructor(channel: FileChannel, tree: Tree, { report, mayRemove, feed }: SendOptions) {
    const { options } = tree;
    this.#channel = channel;
    this.#tree = tree;
    this.#report = report;
    this.#replies = new RecordStreamReader(channel, Tag.replies);
    this.#listing = new RecordStreamWriter(channel, Tag.listing);
    this.#outgoing = new OutgoingContent(channel, report, options, feed);
    this.#window = new Semaphore(FILES_LISTED_AHEAD, channel.stopped);
    this.#owners = new OwnerNames(options);
    this.#removal = options.removeSources && !options.dryRun ? new Removal(tree, mayRemove) : undefined;
  }

  async run(): Promise<void> {
    const outline = await this.#tree.outline();
    const { options } = this.#tree;
    const { deletes } = options;
    const surveys = outline.holds !== 'stream' && (deletes === 'before' || deletes === 'during');
    await this.#listing.write({ ...outline, surveys });
    const ready = await this.#replies.next();
    if (Buffer.isBuffer(ready) || ready.kind !== 'ready') throw outOfTurn(ready);
    const { isDestination, isTotal } = await findOverlap(this.#tree, ready, this.#listing, this.#replies);
    if (isTotal)
      this.#tree = { sources: [], options, mayRepeat: false, outline: async () => outline, walk: () => [] };
    const list = async () => {
      if (outline.top)
        for (const owner of this.#owners.introduce(outline.top)) await this.#listing.write(owner);
      if (surveys) await this.#survey(isDestination);
      const totals = await this.#list(isDestination);
      this.#state = 'listed';
      // A pipe's size is never known.
      if (outline.holds !== 'stream') await this.#announce(totals);
      this.#endIfAnswered();
    };
    const timer = setInterval(() => {
      // While nothing needs sending, the listing is as quick as a count would be.
      if (this.#report.progress.bytes === 0) return;
      clearInterval(timer);
      this.#count(isDestination).catch((error: unknown) => this.#channel.stop(error));
    }, COUNT_AFTER);
    try {
      await Promise.all([list(), this.#sendAll(), this.#readReplies()]);
    } finally {
      clearInterval(timer);
    }
    if (!this.#removal) return;
    for (const fault of await this.#removal.finish()) {
      this.#report.add(fault);
      await this.#listing.write(fault);
    }
    await this.#listing.write({ kind: 'done' });
    await this.#listing.finish();
  }

  /** A first listing, from which the receiver deletes before it needs the room. The second tells of the faults. */
  async #survey(isDestination: DestinationTest): Promise<void> {
    let isComplete = true;
    for await (const group of this.#tree.walk(isDestination)) {
      for (const { record } of group) {
        if (record.kind !== 'problem') await this.#listing.write(record);
        else if (record.outcome === 'failed') isComplete = false;
      }
    }
    await this.#listing.write({ kind: 'surveyed', isComplete });
  }

  async #list(isDestination: DestinationTest): Promise<Totals> {
    const totals = { files: 0, bytes: 0 };
    const strayLinks = new StrayLinks(this.#tree.sources);
    let stretchEnd = this.#listing.bytesSent + LISTING_STRETCH;
    for await (const group of this.#tree.walk(isDestination)) {
      for (const found of group) {
        const { record, folder } = found;
        if (record.kind === 'problem') this.#report.add(record);
        if (record.kind === 'link' && folder)
          strayLinks.consider(folder.shownPathOf(asLatin1(record.name)), record.target);
        this.#removal?.follow(found);
        const files = filesOf(found);
        const owned = files?.table ?? ('user' in record ? record : undefined);
        if (owned) for (const owner of this.#owners.introduce(owned)) await this.#listing.write(owner);
        if (files) {
          await this.#window.take(files.names.length);
          this.#offers.add(found, files);
          addUp(totals, files);
        }
        await this.#listing.write(record);
        if (this.#listing.bytesSent < stretchEnd) continue;
        stretchEnd = this.#listing.bytesSent + LISTING_STRETCH;
        await this.#window.take(FILES_LISTED_AHEAD);
        this.#window.give(FILES_LISTED_AHEAD);
      }
    }
    const warning = strayLinks.warning();
    if (warning) {
      this.#report.add(warning);
      await this.#listing.write(warning);
    }
    await this.#listing.write({ kind: 'done' });
    return totals;
  }

  /** A second walk, ahead of the first, so that the copy starts at once and no list of the tree is held. */
  async #count(isDestination: DestinationTest): Promise<void> {
    const isOfUse = () => this.#state === 'listing' && !this.#channel.stopped.aborted;
    const walk = async () => {
      const totals = { files: 0, bytes: 0 };
      for await (const group of this.#tree.walk(isDestination)) {
        if (!isOfUse()) return undefined;
        for (const files of group.map(filesOf)) if (files) addUp(totals, files);
      }
      return totals;
    };
    // Sources that have been removed by now would be missed.
    if (!isOfUse() || this.#removal) return;
    if (!counts.has(this.#tree)) counts.set(this.#tree, walk());
    const totals = await counts.get(this.#tree);
    if (totals && isOfUse()) await this.#announce(totals);
  }

  #announce(totals: Totals): Promise<void> {
    this.#report.totals = totals;
    return this.#outgoing.stream.write({ kind: 'totals', ...totals });
  }

  #endIfAnswered(): void {
    if (this.#state === 'listed' && this.#offers.isEmpty) this.#outgoing.end();
  }

  async #sendAll(): Promise<void> {
    await this.#outgoing.run((count) => this.#window.give(count));
    this.#state = 'done';
    await this.#outgoing.stream.write({ kind: 'done' });
  }

  async #readReplies(): Promise<void> {
    for (;;) {
      const reply = await this.#replies.next();
      if (Buffer.isBuffer(reply)) throw outOfTurn(reply);
      if (reply.kind === 'skip' || reply.kind === 'want' || reply.kind === 'wants') this.#takeAnswer(reply);
      else if (reply.kind === 'sum') this.#outgoing.addSum(reply);
      else if (reply.kind === 'unwanted') this.#outgoing.unwantedFileNumber = reply.fileNumber;
      else if (reply.kind === 'problem' || reply.kind === 'warning' || reply.kind === 'change')
        this.#report.add(reply);
      else if (reply.kind === 'stored' && this.#removal) await this.#removal.stored(reply);
      else if (reply.kind === 'arrived' && this.#state === 'done') return void (this.#report.arrived = reply);
      else throw outOfTurn(reply);
    }
  }

  #takeAnswer(answer: TransferRecord<'skip' | 'want' | 'wants'>): void {
    const outgoing = this.#outgoing;
    if (answer.kind === 'skip') {
      const { files, bytes } = this.#offers.skip(answer);
      this.#report.spare(files, bytes);
      this.#window.give(files);
    } else if (answer.kind === 'want') {
      outgoing.add(this.#offers.want(answer));
    } else {
      for (const wanted of this.#offers.wantAll(answer, outgoing.batchSize)) outgoing.add(wanted);
    }
    this.#endIfAnswered();
  }
}

/** Resolves once the receiver has accounted for everything. Faults of single entries go to the report. */
export async function sendFiles(
  connection: TransferConnection,
  tree: Tree,
  options: SendOptions,
): Promise<void> {
  const channel = new FileChannel(connection, 'sender', options);
  await channel.run(() => new TreeSender(channel, tree, options).run());
}
