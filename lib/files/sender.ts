import { messageOf } from '../errors.js';
import type { Connection } from '../index.js';
import { Channel } from './channel.js';
import { bootId } from './file-system.js';
import { Outbox } from './outbox.js';
import { readAhead } from './read-ahead.js';
import {
  type FileRecord,
  LARGEST_RECORD,
  PIECE_SIZE,
  type ProblemRecord,
  SMALL_FILE,
  type TransferRecord,
  decodeRecord,
  outOfTurn,
  problem,
} from './records.js';
import type { Report } from './report.js';
import { SourceError, SourceFile } from './source-file.js';
import type { Source } from './sources.js';
import { type Found, type FoundFile, walk } from './walk.js';

const FILES_READ_AHEAD = 16;

interface LoadedFile {
  kind: 'loaded';
  path: Buffer;
  record: FileRecord;
  content: Buffer;
}

async function loadIfSmall(found: Found): Promise<Found | LoadedFile> {
  if (found.kind !== 'file' || found.size > SMALL_FILE) return found;
  try {
    return await SourceFile.use(found, async (file): Promise<Found | LoadedFile> => {
      if (file.record.size > SMALL_FILE) return found;
      const content = Buffer.allocUnsafe(file.record.size);
      await file.read(content, 0);
      await file.confirmUnchanged();
      return { kind: 'loaded', path: found.path, record: file.record, content };
    });
  } catch (error) {
    return problem('failed', found.path, messageOf(error));
  }
}

class Sender {
  readonly #channel: Channel;
  readonly #outbox: Outbox;
  readonly #report: Report;
  readonly #replyBuffer = Buffer.alloc(LARGEST_RECORD);
  #fileNumber = 0;
  #unwantedFileNumber = 0;
  #state: 'sending' | 'done' | 'failed' = 'sending';

  constructor(channel: Channel, report: Report) {
    this.#channel = channel;
    this.#outbox = new Outbox(channel);
    this.#report = report;
  }

  async run(sources: readonly Source[]): Promise<void> {
    const ready = await this.#nextReply();
    if (ready.kind !== 'ready') throw outOfTurn(ready);
    const destination = ready.bootId === (await bootId()) ? ready.folder : undefined;
    const walkTree = () => walk(sources, destination);
    await Promise.all([this.#sendAll(walkTree()), this.#count(walkTree()), this.#readReplies()]);
  }

  async #sendAll(tree: AsyncIterable<Found>): Promise<void> {
    try {
      for await (const item of readAhead(tree, FILES_READ_AHEAD, loadIfSmall)) {
        if (item.kind === 'loaded') await this.#sendLoaded(item);
        else if (item.kind === 'file') await this.#sendLarge(item);
        else if (item.kind === 'problem') await this.#sendProblem(item);
        else await this.#channel.send(item);
      }
    } catch (error) {
      this.#state = 'failed';
      throw error;
    }
    this.#state = 'done';
    await this.#channel.send({ kind: 'done' });
  }

  /** A second walk, beside the first: the copy starts at once, and no list of the tree is held. */
  async #count(tree: AsyncIterable<Found>): Promise<void> {
    const totals = { files: 0, bytes: 0 };
    for await (const found of tree) {
      if (this.#state !== 'sending') return;
      if (found.kind !== 'file') continue;
      totals.files++;
      totals.bytes += found.size;
    }
    this.#report.totals = totals;
    if (this.#state === 'sending') await this.#channel.send({ kind: 'totals', ...totals });
  }

  async #nextReply(): Promise<TransferRecord> {
    const { data } = await this.#channel.connection.receive({ into: this.#replyBuffer });
    return decodeRecord(data);
  }

  async #readReplies(): Promise<void> {
    for (;;) {
      const reply = await this.#nextReply();
      if (reply.kind === 'problem') this.#report.addProblem(reply);
      else if (reply.kind === 'unwanted') this.#unwantedFileNumber = reply.fileNumber;
      else if (reply.kind === 'arrived' && this.#state === 'done') {
        this.#report.arrived = reply;
        return;
      } else throw outOfTurn(reply);
    }
  }

  async #beginFile(path: Buffer, record: FileRecord): Promise<void> {
    this.#fileNumber++;
    this.#report.currentPath = path;
    await this.#channel.send(record);
  }

  async #sendLoaded({ path, record, content }: LoadedFile): Promise<void> {
    await this.#beginFile(path, record);
    if (content.length > 0) await this.#outbox.send(content.length, (piece) => content.copy(piece));
    await this.#channel.send({ kind: 'whole' });
    this.#report.progress.files++;
    this.#report.progress.bytes += content.length;
  }

  async #sendLarge(found: FoundFile): Promise<void> {
    try {
      await SourceFile.use(found, async (file) => {
        await this.#beginFile(found.path, file.record);
        let whole: boolean;
        try {
          whole = await this.#sendContent(file);
        } catch (error) {
          if (error instanceof SourceError) await this.#channel.send({ kind: 'abandoned' });
          throw error;
        }
        await this.#channel.send({ kind: whole ? 'whole' : 'abandoned' });
      });
    } catch (error) {
      if (!(error instanceof SourceError)) throw error;
      await this.#sendProblem(problem('failed', found.path, error.message));
    }
    this.#report.progress.files++;
  }

  /** Says whether all of it went, which it does unless the receiver has no use for it. */
  async #sendContent(file: SourceFile): Promise<boolean> {
    const { size } = file.record;
    const { progress } = this.#report;
    const bytesAtEnd = progress.bytes + size;
    try {
      for (let position = 0; position < size; position += PIECE_SIZE) {
        if (this.#unwantedFileNumber === this.#fileNumber) return false;
        const length = Math.min(PIECE_SIZE, size - position);
        await this.#outbox.send(length, (piece) => file.read(piece, position));
        progress.bytes += length;
      }
      await file.confirmUnchanged();
      return true;
    } finally {
      progress.bytes = bytesAtEnd;
    }
  }

  async #sendProblem(record: ProblemRecord): Promise<void> {
    this.#report.addProblem(record);
    await this.#channel.send(record);
  }
}

/** Resolves once the receiver has accounted for everything. Faults of single entries go to `report`. */
export async function sendFiles(
  connection: Connection,
  sources: readonly Source[],
  { report, signal }: { report: Report; signal: AbortSignal },
): Promise<void> {
  const channel = new Channel(connection, 'receiver');
  await channel.run(signal, () => new Sender(channel, report).run(sources));
}
