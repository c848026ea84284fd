import { Tasks } from '../concurrency.js';
import { FileTable } from '../protocol/file-table.js';
import { MAX_BUNDLED, SMALL_FILE, type TransferRecord, outOfTurn } from '../protocol/records.js';
import { type FileWriter, landingPathsOf } from './file-writer.js';
import type { IncomingContent } from './incoming.js';
import { fileAt } from './level.js';
import type { Reception } from './reception.js';
import type { FileRequests, WantedRows } from './requests.js';
import { isCompareOnly } from './selection.js';

/** The files and bytes that one trip to the thread pool writes and syncs together. */
const BATCH = { files: 32, bytes: 4 * SMALL_FILE } as const;
/** As many as the thread pool runs, and as many again to follow them. */
const BATCHES_AT_ONCE = 2 * (Number(process.env.UV_THREADPOOL_SIZE) || 4);

/** Puts bundles of small files on disk. Their table and bytes go to the addon as they came. */
export class BundleWriter {
  readonly #reception: Reception;
  readonly #incoming: IncomingContent;
  readonly #requests: FileRequests;
  readonly #writer: FileWriter;
  readonly #tasks: Tasks;
  readonly #freeBuffers: Buffer[] = [];

  /** `writer` takes the files that the addon does not. */
  constructor(reception: Reception, incoming: IncomingContent, requests: FileRequests, writer: FileWriter) {
    this.#reception = reception;
    this.#incoming = incoming;
    this.#requests = requests;
    this.#writer = writer;
    this.#tasks = new Tasks(BATCHES_AT_ONCE, (error) => reception.channel.stop(error));
  }

  /** Resolves when the stream is free for what follows. */
  async receive(bundle: TransferRecord<'bundle'>): Promise<void> {
    const table = FileTable.fromBytes(bundle.facts, MAX_BUNDLED);
    const content = await this.#incoming.contentOfBundle(table);
    for (let start = 0, position = 0; start < table.length;) {
      const request = this.#requests.take(batchLength(table, start));
      if (!request || (!('rows' in request) && (request.resumes || isCompareOnly(request))))
        throw outOfTurn(bundle);
      const facts = table.slice(start, (start += 'rows' in request ? request.rows.length : 1));
      const bytes = content.subarray(position, (position += facts.totalSize()));
      if ('rows' in request) {
        this.#tellRelay(request, facts);
        void this.#tasks.add(this.#writeBatch(request, facts, bytes));
        await this.#tasks.vacancy();
      } else {
        request.listed = facts.at(0);
        this.#reception.relay?.remember({ paths: landingPathsOf(request), offset: 0, length: bytes.length });
        void this.#writer.place(request, [Buffer.from(bytes)]);
        await this.#writer.vacancy();
      }
    }
  }

  settle(): Promise<void> {
    return this.#tasks.settle();
  }

  #tellRelay({ run: { level, names }, rows }: WantedRows, facts: FileTable): void {
    const { relay } = this.#reception;
    if (!relay) return;
    for (const [index, row] of rows.entries())
      relay.remember({
        paths: [level.prefix + level.nameFor(names[row] ?? '')],
        offset: 0,
        length: facts.sizeAt(index),
      });
  }

  /** Copies `bytes` at once. */
  async #writeBatch({ run, folder, rows }: WantedRows, facts: FileTable, bytes: Buffer): Promise<void> {
    const { ledger, policy } = this.#reception;
    const { level, existing } = run;
    const { perms, listsChanges, removeSources } = policy.options;
    const content = this.#freeBuffers.pop() ?? Buffer.allocUnsafeSlow(BATCH.bytes);
    content.set(bytes);
    const allowed = perms ? 0 : await folder.allowedMode();
    const settings = new FileTable(facts.cells.slice());
    const names = rows.map((row, index) => {
      const replaced = !perms && existing?.has(row) ? existing.at(row) : undefined;
      settings.setAttributes(index, policy.settingsOf(facts.at(index), replaced, allowed));
      return level.nameFor(run.names[row] ?? '');
    });
    ledger.report.currentPath = level.pathOf(names[0] ?? '');
    const written = await folder.writeFiles(names, settings, content);
    const noted: Buffer[] = [];
    const failed: Promise<void>[] = [];
    for (let index = 0, position = 0; index < rows.length; position += facts.sizeAt(index++)) {
      const row = rows[index] ?? 0;
      if (written.has(index) && !listsChanges && !removeSources) {
        ledger.countFile(facts.sizeAt(index), !existing?.has(row));
        continue;
      }
      const file = { ...fileAt(run, row, folder), listed: facts.at(index) };
      if (written.has(index)) {
        await ledger.noteFile(file);
        noted.push(file.path);
      } else {
        await this.#writer.vacancy();
        failed.push(this.#writer.place(file, [content.subarray(position, position + file.listed.size)]));
      }
    }
    await Promise.all(failed);
    this.#freeBuffers.push(content);
    if (noted.length > 0) await ledger.attempt(level.path, () => ledger.confirm(folder, noted));
    if (failed.length < rows.length) level.release(rows.length - failed.length);
  }
}

/** How many of the rows from `start` on make a batch. */
function batchLength(table: FileTable, start: number): number {
  const most = Math.min(BATCH.files, table.length - start);
  for (let count = 0, size = 0; count < most; count++)
    if ((size += table.sizeAt(start + count)) > BATCH.bytes) return count;
  return most;
}
