import { hostname } from 'node:os';
import type { Connection } from '../index.js';
import { FileChannel, type TransferOptions } from './channel.js';
import { Handoff, Semaphore } from './concurrency.js';
import { bootId } from './file-system.js';
import { LaneReader, LaneWriter } from './lanes.js';
import { Outgoing, type WantedFile } from './outgoing.js';
import { FILES_LISTED_AHEAD, Tag, type TransferRecord, outOfTurn } from './records.js';
import type { Report, Totals } from './report.js';
import { StrayLinks } from './stray-links.js';
import type { Found, Tree } from './walk.js';

const FILES_READ_AT_ONCE = 16;
/** Milliseconds after which a copy is long enough for its progress to be worth a second walk. */
const COUNT_AFTER = 3000;

function isThisHost(ready: TransferRecord<'ready'>): boolean {
  const ours = bootId();
  return ours && ready.bootId ? ready.bootId === ours : (ready.host ?? hostname()) === hostname();
}

/**
 * Lists a tree, and sends the files that the receiver asks for, both at once. A receiver of version 1 cannot
 * ask: every file counts as wanted, and the listing goes in line with the content.
 */
class TreeSender {
  readonly #channel: FileChannel;
  readonly #tree: Tree;
  readonly #report: Report;
  readonly #replies: LaneReader;
  readonly #listing: LaneWriter | undefined;
  readonly #outgoing: Outgoing;
  /** Bounds what has been listed and not yet dealt with. */
  readonly #window: Semaphore;
  readonly #unanswered = new Map<number, WantedFile>();
  readonly #toSend: Handoff<WantedFile | TransferRecord>;
  readonly #listed: Totals = { files: 0, bytes: 0 };
  #state: 'listing' | 'listed' | 'done' = 'listing';

  constructor(channel: FileChannel, tree: Tree, report: Report) {
    this.#channel = channel;
    this.#tree = tree;
    this.#report = report;
    this.#replies = new LaneReader(channel, Tag.record);
    this.#listing = channel.version > 1 ? new LaneWriter(channel, Tag.listing) : undefined;
    this.#outgoing = new Outgoing(channel, report, tree.copyLinks);
    this.#window = new Semaphore(FILES_LISTED_AHEAD, channel.stopped);
    this.#toSend = new Handoff(channel.stopped);
  }

  async run(): Promise<void> {
    await this.#listing?.write(await this.#tree.outline());
    const ready = await this.#replies.next();
    if (Buffer.isBuffer(ready) || ready.kind !== 'ready') throw outOfTurn(ready);
    const destination = isThisHost(ready) ? ready.folder : undefined;
    const count = () => void this.#count(destination).catch((error: unknown) => this.#channel.stop(error));
    const timer = setTimeout(count, COUNT_AFTER);
    try {
      await Promise.all([this.#list(destination), this.#sendAll(), this.#readReplies()]);
    } finally {
      clearTimeout(timer);
    }
  }

  async #list(destination: string | undefined): Promise<void> {
    const strayLinks = new StrayLinks(this.#tree.sources);
    for await (const group of this.#tree.walk(destination)) {
      for (const found of group) {
        const { record } = found;
        if (record.kind === 'problem') this.#report.add(record);
        else if (record.kind === 'link') strayLinks.consider(found.path, record.target);
        if (record.kind === 'file' || (!this.#listing && record.kind !== 'omitted'))
          await this.#window.take();
        this.#enqueue(found);
        await this.#listing?.write(record);
      }
    }
    const warning = strayLinks.warning();
    if (warning) {
      this.#report.add(warning);
      await this.#listing?.write(warning);
    }
    await this.#listing?.write({ kind: 'done' });
    await this.#announce(this.#listed);
    this.#state = 'listed';
    this.#endIfAnswered();
  }

  #enqueue({ record, path, stream }: Found): void {
    if (record.kind === 'file') {
      const file = { fileNumber: ++this.#listed.files, record, path, stream };
      this.#listed.bytes += record.size;
      if (this.#listing) this.#unanswered.set(file.fileNumber, file);
      else this.#toSend.push(file);
    } else if (!this.#listing && record.kind !== 'omitted') {
      this.#toSend.push(record);
    }
  }

  /** A second walk, ahead of the first, so that the copy starts at once and no list of the tree is held. */
  async #count(destination: string | undefined): Promise<void> {
    const totals = { files: 0, bytes: 0 };
    if (this.#state !== 'listing') return;
    for await (const group of this.#tree.walk(destination)) {
      if (this.#state !== 'listing' || this.#channel.stopped.aborted) return;
      for (const { record } of group) {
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
    await this.#outgoing.lane.write({ kind: 'totals', ...totals });
  }

  #endIfAnswered(): void {
    if (this.#state === 'listed' && this.#unanswered.size === 0) this.#toSend.end();
  }

  async #sendAll(): Promise<void> {
    const outgoing = this.#outgoing;
    for (let group; (group = await this.#toSend.take(FILES_READ_AT_ONCE)).length > 0;) {
      const preloaded = await Promise.all(
        group.map(async (item) => ('kind' in item ? undefined : outgoing.preload(item))),
      );
      for (const [index, item] of group.entries()) {
        await ('kind' in item ? outgoing.lane.write(item) : outgoing.send(item, preloaded[index]));
        this.#window.give();
      }
    }
    this.#state = 'done';
    await outgoing.lane.write({ kind: 'done' });
  }

  async #readReplies(): Promise<void> {
    for (;;) {
      const reply = await this.#replies.next();
      if (Buffer.isBuffer(reply)) throw outOfTurn(reply);
      if (reply.kind === 'skip') for (const each of reply.fileNumbers) this.#takeAnswer(each, reply);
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
  #takeAnswer(fileNumber: number, answer: TransferRecord<'skip' | 'want'>): void {
    const file = this.#unanswered.get(fileNumber);
    if (!file) throw outOfTurn(answer);
    this.#unanswered.delete(fileNumber);
    if (answer.kind === 'want') {
      const { unlessSum, compareOnly, resumes } = answer;
      this.#toSend.push(Object.assign(file, { unlessSum, compareOnly, resumes }));
    } else {
      this.#report.spare(file.record.size);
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
