import { type Readable, addAbortSignal } from 'node:stream';
import { protocolError } from '../../api/errors.js';
import { type LoadedFile, readFiles } from '../fs/batches.js';
import type { FileChannel } from '../protocol/channel.js';
import { Handoff } from '../concurrency.js';
import { readBuffer, sumOf } from '../fs/file-system.js';
import { FileTable } from '../protocol/file-table.js';
import { RecordStreamWriter } from '../protocol/record-streams.js';
import {
  MAX_BUNDLED,
  PIECE_SIZE,
  type FilePiece,
  SMALL_FILE,
  Tag,
  type TransferRecord,
  problem,
} from '../protocol/records.js';
import type { Report } from '../report.js';
import { SourceError, SourceFile } from './source-file.js';
import { whyUnreadable } from './walk.js';

/** The smallest hole, which is a block of most file systems. */
const ZERO_BLOCK = Buffer.alloc(4096);

/** A file that the receiver wants, and on what terms. */
export interface WantedFile extends Omit<TransferRecord<'want'>, 'kind'> {
  path: Buffer;
  record: TransferRecord<'file'>;
  stream?: Readable | undefined;
}

const isSmallFile = ({ record, stream, resumes }: WantedFile) =>
  record.size <= SMALL_FILE && !stream && !resumes;

/** Splits a piece into its runs of data and of zeros. */
function* splitAtHoles(piece: Buffer): Generator<FilePiece> {
  const { length } = ZERO_BLOCK;
  const isZero = (at: number) =>
    at + length <= piece.length && ZERO_BLOCK.compare(piece, at, at + length) === 0;
  for (let start = 0, end = 0; start < piece.length; start = end) {
    const isHole = isZero(start);
    do end = Math.min(end + length, piece.length);
    while (end < piece.length && isZero(end) === isHole);
    yield isHole ? { kind: 'hole', length: end - start } : piece.subarray(start, end);
  }
}

/** The sender's side of the content stream: sends each wanted file, or what is needed of it. */
export class Outgoing {
  readonly stream: RecordStreamWriter;
  /** The receiver has no use for the rest of this file. */
  unwantedFileNumber = 0;
  readonly #channel: FileChannel;
  readonly #report: Report;
  readonly #copyLinks: boolean;
  readonly #buffers = [readBuffer(PIECE_SIZE), readBuffer(PIECE_SIZE)];
  /** The sums of the partial file that is being resumed, until the receiver has sent the last. */
  #sums: { queue: Handoff<string>; maxLeft: number } | undefined;

  constructor(channel: FileChannel, report: Report, copyLinks: boolean) {
    this.stream = new RecordStreamWriter(channel, Tag.content);
    this.#channel = channel;
    this.#report = report;
    this.#copyLinks = copyLinks;
  }

  /** Sends the files in turn. The small ones are read first, all at once. */
  async sendAll(items: WantedFile[]): Promise<void> {
    const small = items.filter(isSmallFile);
    const contents = await readFiles(small, this.#copyLinks);
    const loaded = new Map<unknown, LoadedFile | undefined>(
      small.map((file, index) => [file, contents[index]]),
    );
    // One file alone may be going to a pipe, which takes no bundle.
    const bundles = small.length > 1;
    const bundle: LoadedFile[] = [];
    for (const item of items) {
      const file = loaded.get(item);
      const joins = bundles && file && !item.unlessSum;
      if (bundle.length === MAX_BUNDLED / 8 || (!joins && bundle.length > 0))
        await this.#sendBundle(bundle.splice(0));
      if (!joins) await this.#send(item, file);
      else if (bundle.push(file) === 1) this.#report.currentPath = item.path;
    }
    if (bundle.length > 0) await this.#sendBundle(bundle);
  }

  async #sendBundle(files: LoadedFile[]): Promise<void> {
    const facts = FileTable.of(files.map((file) => file.facts)).toBytes(0, files.length);
    const content = Buffer.concat(files.map((file) => file.content));
    await this.stream.write({ kind: 'bundle', facts });
    if (content.length > 0) await this.#sendPiece(content);
    this.#report.progress.files += files.length;
  }

  /** A file that could not be read ahead is read now, and a fault is reported. */
  async #send(wanted: WantedFile, preloaded: LoadedFile | undefined): Promise<void> {
    const { progress } = this.#report;
    const bytesBefore = progress.bytes;
    this.#report.currentPath = wanted.path;
    try {
      if (preloaded) await this.#sendSmall(wanted, preloaded);
      else if (wanted.stream) await this.#sendStream(wanted.record, wanted.stream);
      else await this.#sendFromDisk(wanted);
    } catch (error) {
      this.#channel.stopped.throwIfAborted();
      if (!(error instanceof SourceError)) throw error;
      await this.stream.write({ kind: 'abandoned' });
      const fault = problem('failed', wanted.path, error.message);
      this.#report.add(fault);
      await this.stream.write(fault);
    }
    progress.files++;
    progress.bytes = Math.max(progress.bytes, bytesBefore + wanted.record.size);
  }

  /** Takes the receiver's next sum. One that is empty is the last. */
  addSum({ sum }: TransferRecord<'sum'>): void {
    if (!this.#sums || this.#sums.maxLeft-- < 0) throw protocolError('"sum" came out of turn');
    if (sum !== undefined) return this.#sums.queue.push(sum);
    this.#sums.queue.end();
    this.#sums = undefined;
  }

  #sendFromDisk(wanted: WantedFile): Promise<void> {
    const source = { path: wanted.path, name: wanted.record.name, copyLinks: this.#copyLinks };
    return SourceFile.use(source, async (file) => {
      if (file.record.size > SMALL_FILE || wanted.resumes) return this.#sendLarge(wanted, file);
      return this.#sendSmall(wanted, { facts: file.record, content: await file.load() });
    });
  }

  /** Answers a receiver that only wanted to compare, or has the same bytes, and says whether it did. */
  async #answerComparison(isSame: boolean, { compareOnly }: WantedFile): Promise<boolean> {
    if (!isSame && !compareOnly) return false;
    await this.stream.write({ kind: isSame ? 'same' : 'differs' });
    return true;
  }

  #sendPiece(piece: FilePiece): Promise<void> {
    if (Buffer.isBuffer(piece)) this.#report.bytesSent += piece.length;
    this.#report.progress.bytes += piece.length;
    return this.stream.write(piece);
  }

  async #sendSmall(wanted: WantedFile, { facts, content }: LoadedFile): Promise<void> {
    const { unlessSum } = wanted;
    if (unlessSum && (await this.#answerComparison(sumOf(content) === unlessSum, wanted))) return;
    await this.stream.write({ kind: 'file', ...facts, name: wanted.record.name });
    if (content.length > 0) await this.#sendPiece(content);
    await this.stream.write({ kind: 'whole' });
  }

  async #sendLarge(wanted: WantedFile, file: SourceFile): Promise<void> {
    const { stopped } = this.#channel;
    const { unlessSum } = wanted;
    if (unlessSum && (await this.#answerComparison((await file.sum(stopped)) === unlessSum, wanted))) return;
    let sums = wanted.resumes ? new Handoff<string>(stopped) : undefined;
    if (sums) this.#sums = { queue: sums, maxLeft: Math.ceil(file.record.size / PIECE_SIZE) };
    await this.stream.write(file.record);
    // What goes as it is, in large messages, is read straight into the stream. The rest takes turns in two buffers.
    const goesAsItIs = !sums && !file.isSparse;
    const room = () => (goesAsItIs ? this.stream.lend() : (this.#buffers.reverse()[0] as Buffer));
    try {
      for await (const piece of file.pieces(room, stopped)) {
        if (this.unwantedFileNumber === wanted.fileNumber)
          return await this.stream.write({ kind: 'abandoned' });
        const [theirs] = (await sums?.take(1)) ?? [];
        if (theirs === undefined) sums = undefined;
        if (theirs && theirs === sumOf(piece)) await this.#sendPiece({ kind: 'keep', length: piece.length });
        else if (file.isSparse) for (const run of splitAtHoles(piece)) await this.#sendPiece(run);
        else await this.#sendPiece(piece);
      }
      await this.stream.write({ kind: 'whole' });
    } finally {
      // The next file's sums must not mix with these.
      while (sums && (await sums.take(Infinity)).length > 0);
    }
  }

  async #sendStream(record: TransferRecord<'file'>, stream: Readable): Promise<void> {
    await this.stream.write(record);
    try {
      for await (const chunk of addAbortSignal(this.#channel.stopped, stream) as AsyncIterable<Buffer>) {
        if (this.unwantedFileNumber > 0) return await this.stream.write({ kind: 'abandoned' });
        for (let at = 0; at < chunk.length; at += PIECE_SIZE)
          await this.#sendPiece(chunk.subarray(at, at + PIECE_SIZE));
      }
    } catch (cause) {
      throw new SourceError(whyUnreadable(cause), { cause });
    }
    await this.stream.write({ kind: 'whole' });
  }
}
