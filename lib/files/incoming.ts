import { protocolError } from '../errors.js';
import type { Channel } from './channel.js';
import { Inbox } from './inbox.js';
import { PIECE_SIZE, Tag, type TransferRecord, decodeRecord } from './records.js';
import type { Report } from './report.js';

/** The sender gave up on a file, and reports why itself. */
export class Abandoned extends Error {}

/** Reads what the sender sends, as records and content, and checks that each comes in its turn. */
export class Incoming {
  readonly #inbox: Inbox;
  readonly #report: Report;
  /** Bytes still to come of the current file; unset between files. */
  #remaining: number | undefined;

  constructor(channel: Channel, report: Report) {
    this.#inbox = new Inbox(channel);
    this.#report = report;
  }

  get isInFile(): boolean {
    return this.#remaining !== undefined;
  }

  /** The next record, after whatever is left of the current file. */
  async nextRecord(): Promise<TransferRecord> {
    while (this.isInFile) await this.#nextPiece();
    const next = await this.#next();
    if (Buffer.isBuffer(next)) throw protocolError('content came outside a file');
    if (next.kind === 'file') this.#remaining = next.size;
    return next;
  }

  /** The current file's pieces, each valid until the next is taken. Throws Abandoned unless it is whole. */
  async *content(): AsyncGenerator<Buffer> {
    for (;;) {
      const piece = await this.#nextPiece();
      if (piece === 'whole') return;
      if (piece === 'abandoned') throw new Abandoned();
      yield piece;
    }
  }

  async #nextPiece(): Promise<Buffer | 'whole' | 'abandoned'> {
    const next = await this.#next();
    const remaining = this.#remaining ?? 0;
    const { progress } = this.#report;
    if (Buffer.isBuffer(next)) {
      const due = Math.min(remaining, PIECE_SIZE);
      if (due === 0 || next.length !== due) {
        throw protocolError(`${next.length} bytes of a file came where ${due} were due`);
      }
      this.#remaining = remaining - due;
      progress.bytes += due;
      return next;
    }
    if (next.kind !== 'abandoned' && (next.kind !== 'whole' || remaining > 0)) {
      throw protocolError(`"${next.kind}" came in a file, with ${remaining} bytes still due`);
    }
    this.#remaining = undefined;
    progress.files++;
    progress.bytes += remaining;
    return next.kind === 'whole' ? 'whole' : 'abandoned';
  }

  async #next(): Promise<Buffer | TransferRecord> {
    for (;;) {
      const { tag, data } = await this.#inbox.next();
      if (tag === Tag.content) return data;
      const record = decodeRecord(data);
      if (record.kind !== 'totals') return record;
      this.#report.totals = record;
    }
  }
}
