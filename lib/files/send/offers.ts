import { SMALL_FILE, type TransferRecord, outOfTurn } from '../protocol/records.js';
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
export class Offers {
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

  /** Returns the size of each file that is not wanted. */
  skip(answer: TransferRecord<'skip'>): number[] {
    return answer.fileNumbers.map((fileNumber) => {
      const { table, firstNumber } = this.#take(fileNumber, answer);
      return table.sizeAt(fileNumber - firstNumber);
    });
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

  #take(fileNumber: number, answer: TransferRecord): Offer {
    // Answers come nearly in order, so this ends at once.
    const index = this.#open.findIndex(({ offer }) => fileNumber < offer.firstNumber + offer.names.length);
    const open = this.#open[index];
    if (open?.isAnswered[fileNumber - open.offer.firstNumber] !== 0) throw outOfTurn(answer);
    open.isAnswered[fileNumber - open.offer.firstNumber] = 1;
    if (--open.left === 0) this.#open.splice(index, 1);
    return open.offer;
  }
}
