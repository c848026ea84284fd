import { SMALL_FILE, type TransferRecord, outOfTurn } from '../protocol/records.js';
import type { Totals } from '../report.js';
import type { Files, Found } from './tree.js';

/** Files that have been listed together. They have the numbers from `firstNumber` on. */
export interface Offer extends Files, Pick<Found, 'record' | 'folder' | 'stream'> {
  firstNumber: number;
}

/** Files of one offer that the receiver wants. Several are always small, and have no `terms`. */
export interface Wanted {
  offer: Offer;
  rows: number[];
  /** The sum of their sizes, as listed. */
  size: number;
  /** Set for a file that was asked for by itself. */
  terms?: TransferRecord<'want'>;
}

/** The files that await the receiver's answer. It names them by number, so it can ask for nothing that was not listed. */
export class FileOffers {
  readonly #open: { offer: Offer; isAnswered: Uint8Array; left: number }[] = [];
  #nextNumber = 1;

  get isEmpty(): boolean {
    return this.#open.length === 0;
  }

  add({ record, folder, stream }: Found, { names, table }: Files): void {
    const offer = { names, table, record, folder, stream, firstNumber: this.#nextNumber };
    this.#open.push({ offer, isAnswered: new Uint8Array(names.length), left: names.length });
    this.#nextNumber += names.length;
  }

  /** Returns how much is not wanted. */
  skip(answer: TransferRecord<'skip'>): Totals {
    const { ranges } = answer;
    const totals = { files: 0, bytes: 0 };
    for (let index = 0; index < ranges.length; index += 2) {
      let next = ranges[index] ?? 0;
      for (const end = next + (ranges[index + 1] ?? 1); next < end;) {
        const { table, firstNumber } = this.#take(next, answer, end);
        const skipped = table.slice(next - firstNumber, end - firstNumber);
        totals.files += skipped.length;
        totals.bytes += skipped.totalSize();
        next += skipped.length;
      }
    }
    return totals;
  }

  want(terms: TransferRecord<'want'>): Wanted {
    const offer = this.#take(terms.fileNumber, terms);
    const row = terms.fileNumber - offer.firstNumber;
    return { offer, rows: [row], size: offer.table.sizeAt(row), terms };
  }

  /**
   * Gathers small files into batches of up to `maxSize` bytes. Those depend only on the listing and the answer, so
   * receivers that are alike get the same.
   */
  wantAll(answer: TransferRecord<'wants'>, maxSize: number): Wanted[] {
    const batches: Wanted[] = [];
    let batch: Wanted | undefined;
    for (const fileNumber of answer.fileNumbers) {
      const offer = this.#take(fileNumber, answer);
      const row = fileNumber - offer.firstNumber;
      const size = offer.table.sizeAt(row);
      if (size > Math.min(SMALL_FILE, maxSize) || offer.stream) {
        batches.push({ offer, rows: [row], size, terms: { kind: 'want', fileNumber } });
        batch = undefined;
      } else if (batch?.offer === offer && batch.size + size <= maxSize) {
        batch.rows.push(row);
        batch.size += size;
      } else {
        batches.push((batch = { offer, rows: [row], size }));
      }
    }
    return batches;
  }

  /** Takes the files from `first` up to `end`, or as many of them as are in one offer. */
  #take(first: number, answer: TransferRecord, end = first + 1): Offer {
    // Answers come nearly in order, so this ends at once.
    const index = this.#open.findIndex(({ offer }) => first < offer.firstNumber + offer.names.length);
    const open = this.#open[index];
    if (!open) throw outOfTurn(answer);
    const { offer, isAnswered } = open;
    for (
      let row = first - offer.firstNumber;
      row < Math.min(end - offer.firstNumber, isAnswered.length);
      row++
    ) {
      if (isAnswered[row] !== 0) throw outOfTurn(answer);
      isAnswered[row] = 1;
      open.left--;
    }
    if (open.left === 0) this.#open.splice(index, 1);
    return offer;
  }
}
