import { codeOf } from '../../api/errors.js';
import { RdmaError } from '../../index.js';
import type { FileChannel } from '../protocol/channel.js';
import { Tasks } from '../concurrency.js';
import { readBuffer, readExactly, sumOf } from '../fs/file-system.js';
import type { Folder } from '../destination/folder.js';
import type { Incoming } from './incoming.js';
import type { ArrivalLedger } from './ledger.js';
import { type Content, type Resumption, placeFile } from '../destination/placement.js';
import { PIECE_SIZE, type FilePiece, SMALL_FILE, type TransferRecord } from '../protocol/records.js';
import { SmallFileWriter } from './small-files.js';

/** Files being written and synced at once, which lets the file system commit them together. */
const FILES_AT_ONCE = 32;

/** A file whose content is to come, and what to do with it. */
export interface AwaitedFile {
  fileNumber: number;
  folder: Folder;
  /** Its name in `folder`. */
  name: Buffer;
  /** From the top of the transfer, for reports. */
  path: Buffer;
  /** 'resume' carries on from a partial file. */
  use: 'write' | 'resume';
  /** Called once nothing more will be done in `folder` for it. */
  release(): void;
}

/** Puts the content that comes in on disk, with the next file arriving while earlier ones are synced. */
export class FileWriter {
  readonly #tasks: Tasks;
  readonly #smallFiles: SmallFileWriter;
  readonly #channel: FileChannel;
  readonly #incoming: Incoming;
  readonly #ledger: ArrivalLedger;

  constructor(channel: FileChannel, incoming: Incoming, ledger: ArrivalLedger) {
    this.#tasks = new Tasks(FILES_AT_ONCE, (error) => channel.stop(error));
    this.#smallFiles = new SmallFileWriter((error) => channel.stop(error));
    this.#channel = channel;
    this.#incoming = incoming;
    this.#ledger = ledger;
  }

  /** Takes the content that follows `header`, and resolves when the stream is free for the next file. */
  async receive(file: AwaitedFile, header: TransferRecord<'file'>): Promise<void> {
    this.#ledger.report.currentPath = file.path;
    const record = { ...header, name: file.name };
    if (record.size > SMALL_FILE || record.isStream || file.use === 'resume') {
      await this.#receiveLarge(file, record);
      await this.#tasks.vacancy();
    } else {
      const content = await this.#incoming.load();
      if (content) await this.receiveLoaded(file, record, content);
      else file.release();
    }
  }

  /** Takes a small file that has arrived whole. Any promise that it gives says when there is room for another. */
  receiveLoaded(
    file: AwaitedFile,
    record: TransferRecord<'file'>,
    content: FilePiece[],
  ): Promise<void> | undefined {
    const isBatched = this.#addToBatch(file, record, content);
    if (!isBatched) void this.#place(file, record, content);
    const tasks = isBatched ? this.#smallFiles.tasks : this.#tasks;
    return tasks.isFull ? tasks.vacancy() : undefined;
  }

  /** Resolves once every file that has been received is in place, or has failed. */
  async settle(): Promise<void> {
    this.#smallFiles.flush();
    await this.#smallFiles.tasks.settle();
    await this.#tasks.settle();
  }

  /** Tells the sender to stop, if the current file is still coming. */
  async #decline(fileNumber: number): Promise<void> {
    if (this.#incoming.isInFile) await this.#ledger.replies.write({ kind: 'unwanted', fileNumber });
  }

  /** A batch renames, so it is not for a receiver that must keep what it finds. */
  #addToBatch(file: AwaitedFile, record: TransferRecord<'file'>, pieces: FilePiece[]): boolean {
    const { folder, path } = file;
    const content = pieces[0] ?? Buffer.of();
    const isPlain = pieces.length <= 1 && Buffer.isBuffer(content) && file.use === 'write';
    if (!isPlain || folder.rules.existing === 'keep' || this.#smallFiles.unsuited.has(folder)) return false;
    const settle = async (isPlaced: boolean) => {
      if (!isPlaced) return this.#place(file, record, pieces);
      await this.#ledger.count('written', path, record.size);
      file.release();
    };
    this.#smallFiles.add(folder, { record, content, settle });
    return true;
  }

  async #receiveLarge(file: AwaitedFile, record: TransferRecord<'file'>): Promise<void> {
    let owesSums = file.use === 'resume';
    const endSums = async () => {
      if (!owesSums) return;
      owesSums = false;
      await this.#ledger.replies.write({ kind: 'sum' });
    };
    const resumption: Resumption = {
      survives: (error) => !record.isStream && this.#isInterruption(error),
      describe: owesSums
        ? (fd, length, isWanted) => this.#sendSums(fd, length, record.size, isWanted).finally(endSums)
        : undefined,
    };
    await new Promise<void>((goOn) => {
      const content = this.#contentThen(() => {
        record.size = this.#incoming.size;
        goOn();
      });
      void this.#place(file, record, content, resumption).then(goOn);
    });
    await endSums();
    await this.#decline(file.fileNumber);
  }

  async *#contentThen(onEnd: () => void): AsyncGenerator<FilePiece> {
    yield* this.#incoming.content();
    onEnd();
  }

  /** The result resolves when the file is in place or has failed, and never rejects. */
  #place(file: AwaitedFile, record: TransferRecord<'file'>, content: Content, resumption?: Resumption) {
    const { folder, path } = file;
    const placed = this.#ledger.attempt(path, async () => {
      const outcome = await placeFile(folder, record, content, resumption);
      await this.#ledger.count(outcome, path, record.size);
    });
    return this.#tasks.add(placed.then(() => file.release()));
  }

  /** One sum for each piece of the file that lies wholly within the `held` bytes of its partial file. */
  async #sendSums(fd: number, held: number, size: number, isWanted: () => boolean): Promise<void> {
    const buffer = readBuffer(PIECE_SIZE);
    for (let position = 0; position < size && isWanted(); position += PIECE_SIZE) {
      const piece = buffer.subarray(0, Math.min(PIECE_SIZE, size - position));
      if (position + piece.length > held || !(await readExactly(fd, piece, position))) return;
      await this.#ledger.replies.write({ kind: 'sum', sum: sumOf(piece) });
    }
  }

  /** Whether the transfer was cut short, where a full disk or a peer that breaks the protocol is not. */
  #isInterruption(error: unknown): boolean {
    const { stopped } = this.#channel;
    const cause: unknown = stopped.aborted ? stopped.reason : error;
    if (cause instanceof RdmaError) return cause.code !== 'ERR_RDMA_PROTOCOL';
    return stopped.aborted && codeOf(cause) === undefined;
  }
}
