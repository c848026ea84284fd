import { type LoadedFiles, readFiles } from '../fs/batches.js';
import { SMALL_FILE } from '../protocol/records.js';
import type { Wanted } from './offers.js';

/** Batches that are read, or held, at once. */
const BATCHES_AHEAD = 8;

/** Reads the batches of small files before their turn comes. */
export class ReadAhead {
  readonly #followsLinks: boolean;
  readonly #waiting: Wanted[] = [];
  readonly #started = new Map<Wanted, Promise<LoadedFiles | undefined>>();
  /** They are used in turn, and grow as needed. */
  readonly #buffers: Buffer[] = [];
  #turn = 0;

  constructor(followsLinks: boolean) {
    this.#followsLinks = followsLinks;
  }

  add(wanted: Wanted): void {
    const { terms, size, offer } = wanted;
    if (terms && (size > SMALL_FILE || terms.resumes || offer.stream)) return;
    this.#waiting.push(wanted);
    this.#startSome();
  }

  /**
   * Takes each in the order added. What it gives is valid until `release`. A file that it lacks must be read by
   * itself, which also finds what is wrong with it.
   */
  take(wanted: Wanted): Promise<LoadedFiles | undefined> | undefined {
    return this.#started.get(wanted);
  }

  release(wanted: Wanted): void {
    if (this.#started.delete(wanted)) this.#startSome();
  }

  #startSome(): void {
    for (const wanted of this.#waiting.splice(0, BATCHES_AHEAD - this.#started.size))
      this.#started.set(
        wanted,
        this.#read(wanted).catch(() => undefined),
      );
  }

  async #read({ offer: { folder, names, table }, rows, size }: Wanted): Promise<LoadedFiles | undefined> {
    const slot = this.#turn++ % BATCHES_AHEAD;
    let into = this.#buffers[slot];
    // The addon cannot hold an empty buffer.
    if (!into || into.length <= size) into = this.#buffers[slot] = Buffer.allocUnsafeSlow(size + 1);
    const files = rows.map((row) => ({ name: names[row] ?? '', size: table.sizeAt(row) }));
    const loaded = folder && (await readFiles(folder.path, files, this.#followsLinks, into));
    await folder?.confirm();
    return loaded;
  }
}
