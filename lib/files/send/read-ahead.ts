import { type LoadedFiles, readFiles } from '../fs/batches.js';
import { SMALL_FILE } from '../protocol/records.js';
import type { Feed } from '../relay/distribution.js';
import type { Wanted } from './offers.js';
import { type SharedFiles, sharedFiles } from './shared-content.js';

/** Batches that are read, or held, at once. */
const BATCHES_AHEAD = 8;

/** The files of a batch that could be read. Their content has no gaps. */
export type LoadedBatch = LoadedFiles | SharedFiles;

const isBatch = ({ terms, size, offer }: Wanted) =>
  !terms || !(size > SMALL_FILE || terms.resumes || offer.stream);

/** Reads the batches of small files before their turn comes. */
export class ReadAhead {
  readonly #followsLinks: boolean;
  readonly #feed: Feed | undefined;
  readonly #waiting: Wanted[] = [];
  readonly #started = new Map<Wanted, Promise<LoadedBatch | undefined>>();
  /** They are used in turn, and grow as needed. */
  readonly #buffers: Buffer[] = [];
  #turn = 0;

  constructor(followsLinks: boolean, feed: Feed | undefined) {
    this.#feed = feed;
    this.#followsLinks = followsLinks;
  }

  add(wanted: Wanted): void {
    // A feed's buffers serve all hosts, so none is held while a large file is sent.
    if (!isBatch(wanted) && !this.#feed) return;
    this.#waiting.push(wanted);
    this.#startSome();
  }

  /**
   * Takes each in the order added. What it gives is valid until `release`. A file that it lacks must be read by
   * itself, which also finds what is wrong with it.
   */
  take(wanted: Wanted): Promise<LoadedBatch | undefined> | undefined {
    return this.#started.get(wanted);
  }

  release(wanted: Wanted): void {
    if (this.#waiting[0] === wanted) this.#waiting.shift();
    this.#started.delete(wanted);
    this.#startSome();
  }

  #startSome(): void {
    for (let next; this.#started.size < BATCHES_AHEAD && (next = this.#waiting[0]) && isBatch(next);) {
      this.#waiting.shift();
      this.#started.set(
        next,
        this.#read(next).catch(() => undefined),
      );
    }
  }

  #roomFor({ size }: Wanted): Buffer {
    const slot = this.#turn++ % BATCHES_AHEAD;
    const buffer = this.#buffers[slot];
    // The addon cannot hold an empty buffer.
    return buffer && buffer.length > size ? buffer : (this.#buffers[slot] = Buffer.allocUnsafeSlow(size + 1));
  }

  async #read(wanted: Wanted): Promise<LoadedBatch | undefined> {
    const { folder, names, table } = wanted.offer;
    if (!folder) return undefined;
    const files = wanted.rows.map((row) => ({ name: names[row] ?? '', size: table.sizeAt(row) }));
    const read = async (into: Buffer) => {
      const loaded = await readFiles(folder.path, files, this.#followsLinks, into);
      await folder.confirm();
      return closeGaps(loaded, files);
    };
    return this.#feed ? sharedFiles(this.#feed, wanted, read) : read(this.#roomFor(wanted));
  }
}

function closeGaps({ table, content }: LoadedFiles, files: readonly { size: number }[]): LoadedFiles {
  let [from, to] = [0, 0];
  for (const [row, { size }] of files.entries()) {
    if (table.has(row) && to < from) content.copyWithin(to, from, from + size);
    if (table.has(row)) to += size;
    from += size;
  }
  return { table, content: content.subarray(0, to) };
}
