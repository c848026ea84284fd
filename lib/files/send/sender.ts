import { hostname } from 'node:os';
import type { Connection } from '../../index.js';
import { FileChannel, type TransferOptions } from '../protocol/channel.js';
import { Handoff, Semaphore } from '../concurrency.js';
import { FileRun } from '../protocol/file-run.js';
import { bootId } from '../fs/file-system.js';
import { RecordStreamReader, RecordStreamWriter } from '../protocol/record-streams.js';
import { Outgoing, type WantedFile } from './outgoing.js';
import { FILES_LISTED_AHEAD, Tag, type TransferRecord, outOfTurn } from '../protocol/records.js';
import type { Report, Totals } from '../report.js';
import { StrayLinks } from './stray-links.js';
import { type DestinationTest, type Found, type Tree, foundIn, oneByOne } from './walk.js';

const FILES_READ_AT_ONCE = 64;
/**
 * After this many bytes the listing waits for its files. It would otherwise fill what the connection holds
 * unreceived, and shut out the content that the receiver is waiting for before it reads on.
 */
const LISTING_STRETCH = 4 * 2 ** 20;
/** Milliseconds after which a copy is long enough for its progress to be worth a second walk. */
const COUNT_AFTER = 3000;

/** Files that have been listed together. Most are never wanted, so the rest is worked out only on demand. */
interface Offer {
  firstNumber: number;
  sizeAt(row: number): number;
  find(row: number): Pick<WantedFile, 'record' | 'path' | 'stream'>;
}

function isThisHost(ready: TransferRecord<'ready'>): boolean {
  const ours = bootId();
  return ours && ready.bootId ? ready.bootId === ours : ready.host === hostname();
}

/** Lists a tree, and sends the files that the receiver asks for, both at once. */
class TreeSender {
  readonly #channel: FileChannel;
  readonly #tree: Tree;
  readonly #report: Report;
  readonly #replies: RecordStreamReader;
  readonly #listing: RecordStreamWriter;
  readonly #outgoing: Outgoing;
  /** Bounds what has been listed and not yet dealt with. */
  readonly #window: Semaphore;
  readonly #unanswered = new Map<number, Offer>();
  readonly #toSend: Handoff<WantedFile>;
  readonly #listed: Totals = { files: 0, bytes: 0 };
  #state: 'listing' | 'listed' | 'done' = 'listing';

  constructor(channel: FileChannel, tree: Tree, report: Report) {
    this.#channel = channel;
    this.#tree = tree;
    this.#report = report;
    this.#replies = new RecordStreamReader(channel, Tag.replies);
    this.#listing = new RecordStreamWriter(channel, Tag.listing);
    this.#outgoing = new Outgoing(channel, report, tree.copyLinks);
    this.#window = new Semaphore(FILES_LISTED_AHEAD, channel.stopped);
    this.#toSend = new Handoff(channel.stopped);
  }

  async run(): Promise<void> {
    await this.#listing.write(await this.#tree.outline());
    const ready = await this.#replies.next();
    if (Buffer.isBuffer(ready) || ready.kind !== 'ready') throw outOfTurn(ready);
    const destination = isThisHost(ready) ? ready.folder : undefined;
    const isDestination = (identity: string) => identity === destination;
    const count = () => void this.#count(isDestination).catch((error: unknown) => this.#channel.stop(error));
    const timer = setTimeout(count, COUNT_AFTER);
    try {
      await Promise.all([this.#list(isDestination), this.#sendAll(), this.#readReplies()]);
    } finally {
      clearTimeout(timer);
    }
  }

  async #list(isDestination: DestinationTest): Promise<void> {
    const strayLinks = new StrayLinks(this.#tree.sources);
    let stretchEnd = LISTING_STRETCH;
    for await (const group of this.#tree.walk(isDestination)) {
      for (const found of group) {
        const { record } = found;
        if (record.kind === 'problem') this.#report.add(record);
        else if (record.kind === 'link') strayLinks.consider(found.path, record.target);
        await this.#enqueue(found);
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
    await this.#announce(this.#listed);
    this.#state = 'listed';
    this.#endIfAnswered();
  }

  async #enqueue({ record, path, stream }: Found): Promise<void> {
    if (record.kind === 'files') {
      const run = new FileRun(record);
      await this.#offer(
        run.names.length,
        (row) => run.table.sizeAt(row),
        (row) => foundIn(path, run, row),
      );
    } else if (record.kind === 'file') {
      await this.#offer(
        1,
        () => record.size,
        () => ({ record, path, stream }),
      );
    }
  }

  async #offer(count: number, sizeAt: Offer['sizeAt'], find: Offer['find']): Promise<void> {
    await this.#window.take(count);
    const offer = { firstNumber: this.#listed.files + 1, sizeAt, find };
    for (let row = 0; row < count; row++) {
      const fileNumber = ++this.#listed.files;
      this.#listed.bytes += sizeAt(row);
      this.#unanswered.set(fileNumber, offer);
    }
  }

  /** A second walk, ahead of the first, so that the copy starts at once and no list of the tree is held. */
  async #count(isDestination: DestinationTest): Promise<void> {
    const totals = { files: 0, bytes: 0 };
    if (this.#state !== 'listing') return;
    for await (const group of this.#tree.walk(isDestination)) {
      if (this.#state !== 'listing' || this.#channel.stopped.aborted) return;
      for (const { record } of group.flatMap(oneByOne)) {
        if (record.kind !== 'file') continue;
        totals.files++;
        totals.bytes += record.size;
      }
    }
    if (this.#state === 'listing') await this.#announce(totals);
  }

  async #announce(totals: Totals): Promise<void> {
    // A pipe's size is never known.
    if (this.#tree.sources.length === 0) return;
    this.#report.totals = totals;
    await this.#outgoing.stream.write({ kind: 'totals', ...totals });
  }

  #endIfAnswered(): void {
    if (this.#state === 'listed' && this.#unanswered.size === 0) this.#toSend.end();
  }

  async #sendAll(): Promise<void> {
    const outgoing = this.#outgoing;
    for (let group; (group = await this.#toSend.take(FILES_READ_AT_ONCE)).length > 0;) {
      await outgoing.sendAll(group);
      this.#window.give(group.length);
    }
    this.#state = 'done';
    await outgoing.stream.write({ kind: 'done' });
  }

  async #readReplies(): Promise<void> {
    for (;;) {
      const reply = await this.#replies.next();
      if (Buffer.isBuffer(reply)) throw outOfTurn(reply);
      if (reply.kind === 'skip' || reply.kind === 'wants')
        for (const each of reply.fileNumbers) this.#takeAnswer(each, reply);
      else if (reply.kind === 'want') this.#takeAnswer(reply.fileNumber, reply);
      else if (reply.kind === 'sum') this.#outgoing.addSum(reply);
      else if (reply.kind === 'unwanted') this.#outgoing.unwantedFileNumber = reply.fileNumber;
      else if (reply.kind === 'problem' || reply.kind === 'warning' || reply.kind === 'change')
        this.#report.add(reply);
      else if (reply.kind === 'arrived' && this.#state === 'done') return void (this.#report.arrived = reply);
      else throw outOfTurn(reply);
    }
  }

  /** The receiver names a file by its number, so it can ask for nothing that was not listed. */
  #takeAnswer(fileNumber: number, answer: TransferRecord<'skip' | 'want' | 'wants'>): void {
    const offer = this.#unanswered.get(fileNumber);
    if (!offer) throw outOfTurn(answer);
    this.#unanswered.delete(fileNumber);
    if (answer.kind !== 'skip') {
      const { unlessSum, compareOnly, resumes }: Partial<WantedFile> = answer.kind === 'want' ? answer : {};
      const { record, path, stream } = offer.find(fileNumber - offer.firstNumber);
      this.#toSend.push({ fileNumber, record, path, stream, unlessSum, compareOnly, resumes });
    } else {
      this.#report.spare(offer.sizeAt(fileNumber - offer.firstNumber));
      this.#window.give();
    }
    this.#endIfAnswered();
  }
}

/** Resolves once the receiver has accounted for everything. Faults of single entries go to the report. */
export async function sendFiles(connection: Connection, tree: Tree, options: TransferOptions): Promise<void> {
  const channel = new FileChannel(connection, 'sender', options);
  await channel.run(() => new TreeSender(channel, tree, options.report).run());
}
