import { protocolError } from '../../api/errors.js';
import type { FileChannel } from '../protocol/channel.js';
import type { FileTable } from '../protocol/file-table.js';
import { type RecordStreamItem, RecordStreamReader } from '../protocol/record-streams.js';
import { type FilePiece, SMALL_FILE, Tag, type TransferRecord, outOfTurn } from '../protocol/records.js';
import type { Relay } from '../relay/relay.js';
import type { Report } from '../report.js';

/** The sender gave up on a file, and reports why itself. */
export class Abandoned extends Error {}

/** The receiver's side of the content stream. It checks that each record and piece comes in its turn. */
export class IncomingContent {
  readonly #stream: RecordStreamReader;
  readonly #report: Report;
  readonly #relay: Relay | undefined;
  /** Bytes still to come of the current file: Infinity for a pipe, and unset between files. */
  #remaining: number | undefined;
  /** Bytes of the current file so far. */
  size = 0;

  constructor(channel: FileChannel, report: Report, relay?: Relay) {
    this.#relay = relay;
    this.#stream = new RecordStreamReader(channel, Tag.content);
    this.#report = report;
  }

  get isInFile(): boolean {
    return this.#remaining !== undefined;
  }

  /** The next record, after whatever is left of the current file. */
  async nextRecord(): Promise<TransferRecord> {
    while (this.isInFile) await this.#nextPiece();
    const next = await this.#next();
    if (Buffer.isBuffer(next)) throw outOfTurn(next);
    if (next.kind === 'file') {
      this.#remaining = next.isStream ? Infinity : next.size;
      this.size = 0;
    }
    return next;
  }

  /** The current file's pieces, each valid until the next is taken. Throws Abandoned unless it is whole. */
  async *content(): AsyncGenerator<FilePiece> {
    for (let piece; (piece = await this.#nextPiece()) !== 'whole';) {
      if (piece === 'abandoned') throw new Abandoned();
      yield piece;
    }
  }

  /** A copy of all of the current file, which must be small. Undefined if the sender gave up on it. */
  async load(): Promise<FilePiece[] | undefined> {
    const copies = [];
    for (let piece; (piece = await this.#nextPiece()) !== 'whole';) {
      if (piece === 'abandoned') return undefined;
      copies.push(Buffer.isBuffer(piece) ? Buffer.from(piece) : piece);
    }
    return copies;
  }

  /** The bytes of the bundle whose record has just come, which are valid until the next is taken. */
  async contentOfBundle(table: FileTable): Promise<Buffer> {
    const total = table.totalSize();
    const next = total === 0 ? Buffer.of() : await this.#next();
    let areSmall = true;
    for (let row = 0; row < table.length; row++) areSmall &&= table.sizeAt(row) <= SMALL_FILE;
    if (!Buffer.isBuffer(next) || next.length !== total || !areSmall)
      throw protocolError('a bundle does not hold the small files that it lists');
    this.#report.progress.files += table.length;
    this.#report.progress.bytes += total;
    this.#report.bytesSent += total;
    return next;
  }

  async #nextPiece(): Promise<FilePiece | 'whole' | 'abandoned'> {
    const next = await this.#next();
    const remaining = this.#remaining ?? 0;
    const { progress } = this.#report;
    if (Buffer.isBuffer(next) || next.kind === 'hole' || next.kind === 'keep') {
      if (next.length > remaining)
        throw protocolError(`${next.length} bytes of a file came where ${remaining} were due`);
      this.#remaining = remaining - next.length;
      this.size += next.length;
      progress.bytes += next.length;
      if (Buffer.isBuffer(next)) this.#report.bytesSent += next.length;
      return next;
    }
    const missing = remaining === Infinity ? 0 : remaining;
    if (next.kind !== 'abandoned' && (next.kind !== 'whole' || missing > 0)) {
      throw protocolError(`"${next.kind}" came in a file, with ${missing} bytes still due`);
    }
    this.#remaining = undefined;
    progress.files++;
    progress.bytes += missing;
    return next.kind;
  }

  async #next(): Promise<RecordStreamItem> {
    for (;;) {
      const item = await this.#stream.next();
      if (Buffer.isBuffer(item)) return item;
      if (item.kind === 'relayed' && this.#relay) return this.#relay.take(item.length);
      if (item.kind !== 'totals') return item;
      this.#report.totals = item;
    }
  }
}
