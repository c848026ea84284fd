import { type Readable, addAbortSignal } from 'node:stream';
import { setImmediate as nextTurn, setTimeout as sleep } from 'node:timers/promises';
import { protocolError } from '../../api/errors.js';
import { Handoff } from '../concurrency.js';
import { fromLatin1, readBuffer, sumOf } from '../fs/file-system.js';
import type { CopyOptions } from '../options.js';
import type { FileChannel } from '../protocol/channel.js';
import { RecordStreamWriter } from '../protocol/record-streams.js';
import { PIECE_SIZE, type FilePiece, SMALL_FILE, Tag, type TransferRecord } from '../protocol/records.js';
import type { Feed } from '../relay/distribution.js';
import type { Report } from '../report.js';
import { splitAtHoles } from './holes.js';
import type { Offer, Wanted } from './offers.js';
import { type LoadedBatch, ReadAhead } from './read-ahead.js';
import { sharedPieces, sharedSum } from './shared-content.js';
import { SourceFile } from './source-file.js';
import { SourceError, sourceProblem, unreadable } from './source-folder.js';
import { Throttle } from './throttle.js';

/**
 * Milliseconds from the end of a pipe until its data counts as whole. When a pipeline is stopped, the program that
 * feeds the pipe may die a moment before the signal gets here.
 */
const PIPE_GRACE = 250;

type Terms = TransferRecord<'want'>;
/** Bytes, or the record that stands for them in a copy to many hosts. */
type Data = Buffer | TransferRecord<'relayed'>;

const isData = (piece: FilePiece | Data): piece is Data => Buffer.isBuffer(piece) || piece.kind === 'relayed';

const cut = (data: { length: number }, start: number, end: number): Data =>
  Buffer.isBuffer(data)
    ? data.subarray(start, end)
    : { kind: 'relayed', length: Math.min(end, data.length) - start };

const pathOf = ({ folder, names }: Offer, row: number) => folder?.shownPathOf(names[row]) ?? Buffer.from('-');

/** The sender's side of the content stream: sends each wanted file, or what is needed of it. */
export class OutgoingContent {
  readonly stream: RecordStreamWriter;
  /** The most bytes of small files to send together. */
  readonly batchSize: number;
  /** The receiver has no use for the rest of this file. */
  unwantedFileNumber = 0;
  readonly #channel: FileChannel;
  readonly #report: Report;
  readonly #options: CopyOptions;
  readonly #feed: Feed | undefined;
  readonly #queue: Handoff<Wanted>;
  readonly #readAhead: ReadAhead;
  readonly #throttle: Throttle | undefined;
  #buffers: Buffer[] | undefined;
  /** The sums of the partial file that is being resumed, until the receiver has sent the last. */
  #sums: { queue: Handoff<string>; maxLeft: number } | undefined;

  constructor(channel: FileChannel, report: Report, options: CopyOptions, feed: Feed | undefined) {
    this.stream = new RecordStreamWriter(channel, Tag.content);
    this.#channel = channel;
    this.#report = report;
    this.#options = options;
    this.#feed = feed;
    this.#queue = new Handoff(channel.stopped);
    this.#readAhead = new ReadAhead(options.copyLinks, feed);
    this.#throttle = options.bytesPerSecond
      ? new Throttle(options.bytesPerSecond, channel.stopped)
      : undefined;
    this.batchSize = Math.min(PIECE_SIZE, this.#throttle?.burst ?? Infinity);
  }

  add(wanted: Wanted): void {
    this.#readAhead.add(wanted);
    this.#queue.push(wanted);
  }

  /** Nothing more will be added. */
  end(): void {
    this.#queue.end();
  }

  /** Sends what is added, in turn, until the end. It tells `onSent` how many files it has dealt with. */
  async run(onSent: (count: number) => void): Promise<void> {
    for (let batches; (batches = await this.#queue.take(Infinity)).length > 0;) {
      for (const wanted of batches) {
        const {
          offer,
          rows: [row = 0],
          terms,
        } = wanted;
        const loaded = await this.#readAhead.take(wanted);
        this.#report.currentPath = pathOf(offer, row);
        if (terms) await this.#send(offer, row, terms, loaded, this.#feed);
        else await this.#sendBatch(wanted, loaded);
        if (loaded && !Buffer.isBuffer(loaded.content)) loaded.content.discard();
        this.#readAhead.release(wanted);
        onSent(wanted.rows.length);
      }
    }
  }

  /** The files that have been loaded go as bundles, and each other one by itself. */
  async #sendBatch({ offer, rows }: Wanted, loaded: LoadedBatch | undefined): Promise<void> {
    const sizeAt = (index: number) => offer.table.sizeAt(rows[index] ?? 0);
    if (loaded && !Buffer.isBuffer(loaded.content)) await loaded.content.announce();
    for (let start = 0, end = 0, offset = 0; start < rows.length; start = end) {
      const first = offset;
      while (loaded?.table.has(end)) offset += sizeAt(end++);
      if (loaded && end > start) {
        await this.#throttle?.admit(offset - first);
        await this.stream.write({ kind: 'bundle', facts: loaded.table.toBytes(start, end) });
        if (offset > first) await this.#write(cut(loaded.content, first, offset));
        this.#report.progress.files += end - start;
      } else {
        const row = rows[end++] ?? 0;
        // It is not relayed, since the receiver is still in the middle of the batch's piece.
        await this.#send(offer, row, { kind: 'want', fileNumber: offer.firstNumber + row });
      }
    }
  }

  /** A file that could not be read ahead is read now, and a fault is reported. */
  async #send(offer: Offer, row: number, terms: Terms, loaded?: LoadedBatch, feed?: Feed): Promise<void> {
    const { folder, record, stream, names, table } = offer;
    const name = names[row] ?? '';
    const { stopped } = this.#channel;
    const { progress } = this.#report;
    const bytesBefore = progress.bytes;
    try {
      if (loaded?.table.has(0)) {
        await this.#sendSmall(
          terms,
          { kind: 'file', name: fromLatin1(name), ...loaded.table.at(0) },
          loaded.content,
        );
      } else if (folder) {
        await SourceFile.use({ folder, name }, this.#options, stopped, async (file) => {
          if (file.record.size > SMALL_FILE || terms.resumes) await this.#sendLarge(terms, file, feed);
          else await this.#sendSmall(terms, file.record, await file.load());
        });
      } else if (stream) {
        await this.#sendStream(record, stream);
      }
    } catch (error) {
      stopped.throwIfAborted();
      if (!(error instanceof SourceError)) throw error;
      await this.stream.write({ kind: 'abandoned' });
      const fault = sourceProblem(pathOf(offer, row), error);
      this.#report.add(fault);
      await this.stream.write(fault);
    }
    progress.files++;
    progress.bytes = Math.max(progress.bytes, bytesBefore + table.sizeAt(row));
  }

  /** Takes the receiver's next sum. One that is empty is the last. */
  addSum({ sum }: TransferRecord<'sum'>): void {
    if (!this.#sums || this.#sums.maxLeft-- < 0) throw protocolError('"sum" came out of turn');
    if (sum !== undefined) return this.#sums.queue.push(sum);
    this.#sums.queue.end();
    this.#sums = undefined;
  }

  /** Answers a receiver that only wanted to compare, or has the same bytes, and says whether it did. */
  async #answerComparison(isSame: boolean, { compareOnly }: Terms): Promise<boolean> {
    if (!isSame && !compareOnly) return false;
    await this.stream.write({ kind: isSame ? 'same' : 'differs' });
    return true;
  }

  #write(piece: FilePiece | Data): Promise<void> {
    if (isData(piece)) this.#report.bytesSent += piece.length;
    this.#report.progress.bytes += piece.length;
    return this.stream.write(piece);
  }

  async #sendPiece(piece: FilePiece | Data): Promise<void> {
    const throttle = this.#throttle;
    if (!throttle || !isData(piece)) return this.#write(piece);
    for (let at = 0; at < piece.length; at += throttle.burst) {
      const burst = cut(piece, at, at + throttle.burst);
      await throttle.admit(burst.length);
      await this.#write(burst);
    }
  }

  async #sendSmall(
    terms: Terms,
    record: TransferRecord<'file'>,
    content: LoadedBatch['content'],
  ): Promise<void> {
    const { unlessSum } = terms;
    const sum = unlessSum && (Buffer.isBuffer(content) ? sumOf(content) : content.sum);
    if (sum && (await this.#answerComparison(sum === unlessSum, terms))) return;
    if (!Buffer.isBuffer(content)) await content.announce();
    await this.stream.write(record);
    if (content.length > 0) await this.#sendPiece(cut(content, 0, content.length));
    await this.stream.write({ kind: 'whole' });
  }

  async #sendLarge(terms: Terms, file: SourceFile, feed: Feed | undefined): Promise<void> {
    const { stopped } = this.#channel;
    const { unlessSum } = terms;
    const sum = unlessSum && (await (feed ? sharedSum(feed, file) : file.sum()));
    if (sum && (await this.#answerComparison(sum === unlessSum, terms))) return;
    let sums = terms.resumes ? new Handoff<string>(stopped) : undefined;
    if (sums) this.#sums = { queue: sums, maxLeft: Math.ceil(file.record.size / PIECE_SIZE) };
    await this.stream.write(file.record);
    // What goes as it is, in large messages, is read straight into the stream. The rest takes turns in two buffers.
    const goesAsItIs = !sums && !file.isSparse && !this.#throttle;
    const room = () => (goesAsItIs ? this.stream.lend() : this.#nextBuffer());
    try {
      for await (const piece of feed ? sharedPieces(feed, file) : file.pieces(room)) {
        if (this.unwantedFileNumber === terms.fileNumber)
          return await this.stream.write({ kind: 'abandoned' });
        const [theirs] = (await sums?.take(1)) ?? [];
        if (theirs === undefined) sums = undefined;
        if (theirs && theirs === (Buffer.isBuffer(piece) ? sumOf(piece) : await piece.sum()))
          await this.#sendPiece({ kind: 'keep', length: piece.length });
        else if (!Buffer.isBuffer(piece))
          for (const run of await piece.announce()) await this.#sendPiece(run);
        else if (file.isSparse) for (const run of splitAtHoles(piece)) await this.#sendPiece(run);
        else await this.#sendPiece(piece);
      }
      await this.stream.write({ kind: 'whole' });
    } finally {
      // The next file's sums must not mix with these.
      while (sums && (await sums.take(Infinity)).length > 0);
    }
  }

  #nextBuffer(): Buffer {
    this.#buffers ??= [readBuffer(PIECE_SIZE), readBuffer(PIECE_SIZE)];
    return this.#buffers.reverse()[0] as Buffer;
  }

  async #sendStream(record: TransferRecord, stream: Readable): Promise<void> {
    await this.stream.write(record);
    try {
      for await (const chunk of addAbortSignal(this.#channel.stopped, stream) as AsyncIterable<Buffer>) {
        if (this.unwantedFileNumber > 0) return await this.stream.write({ kind: 'abandoned' });
        for (let at = 0; at < chunk.length; at += PIECE_SIZE)
          await this.#sendPiece(chunk.subarray(at, at + PIECE_SIZE));
      }
    } catch (cause) {
      throw unreadable(cause);
    }
    await sleep(PIPE_GRACE, undefined, { signal: this.#channel.stopped });
    // If this process was held up, the timer may have come before a signal that was waiting.
    await nextTurn();
    await this.stream.write({ kind: 'whole' });
  }
}
