import type { TransferRecord } from './protocol/records.js';

const MAX_LISTED = 1000;

/** An amount of work. */
export interface Totals {
  files: number;
  bytes: number;
}

/** What the receiver has put in place or deleted, and how many files and links it found there already. */
export type Arrived = Omit<TransferRecord<'arrived'>, 'kind'>;

/** What either end has to tell its user. */
export type Notice = TransferRecord<'problem' | 'warning' | 'change'>;

/** The running account of one transfer, at either end. */
export class Report {
  /** The whole tree. Unknown until the sender has counted it, which it does while it sends. */
  totals: Totals | undefined;
  /** The part of it that the receiver did not want. */
  readonly spared: Totals = { files: 0, bytes: 0 };
  /** The part of the rest that has been dealt with. */
  readonly progress: Totals = { files: 0, bytes: 0 };
  /** File data that crossed the connection. */
  bytesSent = 0;
  currentPath: Buffer | undefined;
  /** The sender learns this only at the end. */
  arrived: Arrived | undefined;
  readonly problemCounts = { kept: 0, skipped: 0, vanished: 0, failed: 0 };
  /** The first of them only, so that memory stays bounded. */
  readonly problems: TransferRecord<'problem'>[] = [];
  readonly warnings: string[] = [];
  readonly #onNotice: (notice: Notice) => void;

  constructor(onNotice: (notice: Notice) => void) {
    this.#onNotice = onNotice;
  }

  add(notice: Notice): void {
    if (notice.kind === 'problem') {
      this.problemCounts[notice.outcome]++;
      if (this.problems.length < MAX_LISTED) this.problems.push(notice);
    } else if (notice.kind === 'warning' && this.warnings.length < MAX_LISTED) {
      this.warnings.push(notice.text);
    }
    this.#onNotice(notice);
  }

  spare(files: number, bytes: number): void {
    this.spared.files += files;
    this.spared.bytes += bytes;
  }
}
