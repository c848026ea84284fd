import { protocolError } from '../../api/errors.js';
import { Semaphore } from '../concurrency.js';
import type { Folder } from '../destination/folder.js';
import { FILES_LISTED_AHEAD } from '../protocol/records.js';
import { type ListedFile, type Run, fileAt } from './level.js';

/** Files of one run that are simply to be written. Each holds the run's level. */
export interface WantedRows {
  run: Run;
  folder: Folder;
  rows: number[];
}

/** The files that have been asked for, in that order, which is the order in which they come. */
export class FileRequests {
  /** Bounds the files that have been listed, and neither skipped nor begun. */
  readonly window: Semaphore;
  /** Unset once the content stream has ended. */
  #queue: (WantedRows | ListedFile)[] | undefined = [];

  constructor(signal: AbortSignal) {
    this.window = new Semaphore(FILES_LISTED_AHEAD, signal);
  }

  /** The sender must be told before anything is awaited. */
  push(request: WantedRows | ListedFile): void {
    if (!this.#queue) throw protocolError('it ended before it had sent every file');
    this.#queue.push(request);
  }

  /** The next file, and with it up to `count` in all that were asked for together. */
  take(count: number): WantedRows | ListedFile | undefined {
    const next = this.#queue?.[0];
    const isPart = next && 'rows' in next && next.rows.length > count;
    const taken = isPart ? { ...next, rows: next.rows.splice(0, count) } : this.#queue?.shift();
    if (taken) this.window.give('rows' in taken ? taken.rows.length : 1);
    return taken;
  }

  takeOne(): ListedFile | undefined {
    const next = this.take(1);
    return next && 'rows' in next ? fileAt(next.run, next.rows[0] ?? 0, next.folder) : next;
  }

  /** No more content will come. */
  end(): void {
    this.#queue = undefined;
  }
}
