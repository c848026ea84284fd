import { FILES_IN_TRIP } from '../fs/batches.js';
import { Tasks } from '../concurrency.js';
import type { Folder } from '../destination/folder.js';
import type { TransferRecord } from '../protocol/records.js';

/** As many as the thread pool runs, and as many again to follow them. */
const BATCHES_AT_ONCE = 8;

/** A small file that has arrived whole. */
export interface SmallFile {
  record: TransferRecord<'file'>;
  content: Buffer;
  /** Called once, with whether the file is in place. If not, it must be written by itself. */
  settle(isPlaced: boolean): Promise<void>;
}

/** Gathers the small files that arrive for one folder, and writes and syncs them together. */
export class SmallFileWriter {
  readonly tasks: Tasks;
  /** Where a whole batch has failed, as each does in a read-only folder, or where modes or times are refused. */
  readonly unsuited = new WeakSet<Folder>();
  #batch: { folder: Folder; files: SmallFile[]; due: NodeJS.Immediate } | undefined;

  constructor(onFailure: (error: unknown) => void) {
    this.tasks = new Tasks(BATCHES_AT_ONCE, onFailure);
  }

  /** A batch leaves when it is full or the event loop turns, so nothing ever waits for one to fill. */
  add(folder: Folder, file: SmallFile): void {
    if (this.#batch?.folder !== folder) this.flush();
    this.#batch ??= { folder, files: [], due: setImmediate(() => this.flush()) };
    if (this.#batch.files.push(file) === FILES_IN_TRIP) this.flush();
  }

  flush(): void {
    if (!this.#batch) return;
    const { folder, files, due } = this.#batch;
    this.#batch = undefined;
    clearImmediate(due);
    void this.tasks.add(this.#write(folder, files));
  }

  async #write(folder: Folder, files: SmallFile[]): Promise<void> {
    const placed = await folder.replaceAll(files);
    if (files.length === FILES_IN_TRIP && !placed.includes(true)) this.unsuited.add(folder);
    for (const [index, file] of files.entries()) await file.settle(placed[index] === true);
  }
}
