import { codeOf } from '../../api/errors.js';
import { RdmaError } from '../../index.js';
import { Tasks } from '../concurrency.js';
import { partialNameFor } from '../destination/partial-files.js';
import { type Content, type Resumption, placeFile } from '../destination/placement.js';
import { asLatin1, readBuffer, readExactly, sumOf } from '../fs/file-system.js';
import { PIECE_SIZE, type FilePiece, SMALL_FILE, type TransferRecord } from '../protocol/records.js';
import type { IncomingContent } from './incoming.js';
import type { ListedFile } from './level.js';
import type { Reception } from './reception.js';

/** Files being written and synced at once, which lets the file system commit them together. */
const FILES_AT_ONCE = 32;

/** Where a file lies below the destination, in Latin-1: first under any other `names`, and then under its own. */
export function landingPathsOf({ path, name, listedName }: ListedFile, ...names: string[]): string[] {
  const folder = asLatin1(path.subarray(0, -listedName.length));
  return [...names, asLatin1(name)].map((each) => folder + each);
}

/** Puts files on disk one by one, with the next arriving while earlier ones are synced. */
export class FileWriter {
  readonly #reception: Reception;
  readonly #incoming: IncomingContent;
  readonly #tasks: Tasks;

  constructor(reception: Reception, incoming: IncomingContent) {
    this.#reception = reception;
    this.#incoming = incoming;
    this.#tasks = new Tasks(FILES_AT_ONCE, (error) => reception.channel.stop(error));
  }

  /** Takes the content that follows `header`, and resolves when the stream is free for the next file. */
  async receive(file: ListedFile, header: TransferRecord<'file'>): Promise<void> {
    this.#reception.ledger.report.currentPath = file.path;
    file.listed = header;
    if (header.size > SMALL_FILE || header.isStream || file.resumes) {
      await this.#receiveLarge(file);
    } else {
      const content = await this.#incoming.load();
      this.#reception.relay?.remember({ paths: landingPathsOf(file), offset: 0, length: header.size });
      if (content) void this.place(file, content);
      else file.release();
    }
    await this.vacancy();
  }

  /** Resolves when the file is in place or has failed, and never rejects. */
  place(file: ListedFile, content: Content, resumption?: Resumption): Promise<void> {
    const placed = this.#reception.ledger.attempt(file.path, () => this.#write(file, content, resumption));
    return this.#tasks.add(placed.then((outcome) => file.release(outcome)));
  }

  vacancy(): Promise<void> {
    return this.#tasks.vacancy();
  }

  /** Resolves once every file that has been received is in place, or has failed. */
  settle(): Promise<void> {
    return this.#tasks.settle();
  }

  async #write(file: ListedFile, content: Content, resumption: Resumption | undefined) {
    const { ledger, policy } = this.#reception;
    const { folder, path, listed, existing, isStream } = file;
    const allowed = existing || (policy.options.perms && !isStream) ? 0 : await folder.allowedMode();
    const settings = policy[isStream ? 'settingsOfStream' : 'settingsOf'](listed, existing, allowed);
    const { isIdentical, complaint } = await placeFile(file, settings, content, resumption);
    if (isIdentical) ledger.arrived.identical++;
    else await ledger.noteFile(file);
    await (complaint ? ledger.complain(path, complaint) : ledger.confirm(folder, [path]));
    return isIdentical ? 'identical' : 'written';
  }

  async #receiveLarge(file: ListedFile): Promise<void> {
    const { replies } = this.#reception.ledger;
    const { size } = file.listed;
    let owesSums = file.resumes;
    const endSums = async () => {
      if (!owesSums) return;
      owesSums = false;
      await replies.write({ kind: 'sum' });
    };
    const resumption: Resumption = {
      partialName: partialNameFor(file.name),
      survives: (error) => !file.isStream && this.#isInterruption(error),
      describe: owesSums
        ? (fd, length, isWanted) => this.#sendSums(fd, length, size, isWanted).finally(endSums)
        : undefined,
    };
    await new Promise<void>((goOn) => {
      const content = this.#contentThen(landingPathsOf(file, resumption.partialName), () => {
        file.listed.size = this.#incoming.size;
        goOn();
      });
      void this.place(file, content, resumption).then(goOn);
    });
    await endSums();
    if (this.#incoming.isInFile) await replies.write({ kind: 'unwanted', fileNumber: file.fileNumber });
  }

  async *#contentThen(paths: string[], onEnd: () => void): AsyncGenerator<FilePiece> {
    for await (const piece of this.#incoming.content()) {
      const { length } = piece;
      if (Buffer.isBuffer(piece))
        this.#reception.relay?.remember({ paths, offset: this.#incoming.size - length, length });
      yield piece;
    }
    onEnd();
  }

  /** One sum for each piece of the file that lies wholly within the `held` bytes of its partial file. */
  async #sendSums(fd: number, held: number, size: number, isWanted: () => boolean): Promise<void> {
    const buffer = readBuffer(PIECE_SIZE);
    for (let position = 0; position < size && isWanted(); position += PIECE_SIZE) {
      const piece = buffer.subarray(0, Math.min(PIECE_SIZE, size - position));
      if (position + piece.length > held || !(await readExactly(fd, piece, position))) return;
      await this.#reception.ledger.replies.write({ kind: 'sum', sum: sumOf(piece) });
    }
  }

  /** Whether the transfer was cut short, where a full disk or a peer that breaks the protocol is not. */
  #isInterruption(error: unknown): boolean {
    const { stopped } = this.#reception.channel;
    const cause: unknown = stopped.aborted ? stopped.reason : error;
    if (cause instanceof RdmaError) return cause.code !== 'ERR_RDMA_PROTOCOL';
    return stopped.aborted && codeOf(cause) === undefined;
  }
}
