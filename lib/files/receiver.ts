import { codeOf, protocolError } from '../errors.js';
import { type Connection, RdmaError } from '../index.js';
import { Channel } from './channel.js';
import { bootId, joinPath, reasonOf } from './file-system.js';
import { Folder, NameTaken } from './folder.js';
import { Abandoned, Incoming } from './incoming.js';
import { type Content, placeFile, placeLink } from './placement.js';
import {
  type Arrived,
  type Attributes,
  DEEPEST_FOLDER,
  type FileRecord,
  type FolderRecord,
  type LinkRecord,
  SMALL_FILE,
  outOfTurn,
  problem,
} from './records.js';
import type { Report } from './report.js';
import { Tasks } from './tasks.js';

/** Entries being written and synced at once, which lets the file system commit them together. */
const ENTRIES_AT_ONCE = 32;

/** Faults that every later file would meet too, with their remedies. */
const DISK_FAULTS: Partial<Record<string, string>> = {
  ENOSPC: 'Free some space',
  EDQUOT: 'Free some space or raise the quota',
  EROFS: 'Make the file system writable',
  EIO: 'Check the disk',
};

interface Level {
  /** Unset where the folder was refused, and everything in it is passed over. */
  folder: Folder | undefined;
  /** From the root, for reports. */
  path: Buffer;
  attributes?: Attributes;
  lastName?: Buffer;
  writes: Set<Promise<void>>;
}

class Receiver {
  readonly #channel: Channel;
  readonly #incoming: Incoming;
  readonly #report: Report;
  readonly #tasks: Tasks;
  readonly #arrived: Arrived = { files: 0, bytes: 0, folders: 0, links: 0, identical: 0 };
  readonly #root: Folder;
  readonly #parents: Level[] = [];
  #level: Level;
  #fileNumber = 0;

  constructor(channel: Channel, root: Folder, report: Report) {
    this.#channel = channel;
    this.#incoming = new Incoming(channel, report);
    this.#report = report;
    this.#tasks = new Tasks(ENTRIES_AT_ONCE, (error) => channel.stop(error));
    this.#root = root;
    this.#level = { folder: root, path: Buffer.alloc(0), writes: new Set() };
    report.arrived = this.#arrived;
  }

  async run(): Promise<void> {
    try {
      await this.#receiveAll();
    } catch (error) {
      this.#channel.stop(error);
    }
    // No folder may close while a write still goes through its descriptor.
    await this.#tasks.settle();
    for (const { folder } of [...this.#parents, this.#level]) {
      if (folder !== this.#root) await folder?.close();
    }
    await this.#root.sync();
    await this.#channel.send({ kind: 'arrived', ...this.#arrived });
  }

  async #receiveAll(): Promise<void> {
    for (;;) {
      await this.#tasks.vacancy();
      const record = await this.#incoming.nextRecord();
      if (record.kind === 'file') await this.#receiveFile(record);
      else if (record.kind === 'link') this.#receiveLink(record);
      else if (record.kind === 'folder') await this.#enter(record);
      else if (record.kind === 'leave') this.#leave();
      else if (record.kind === 'problem') this.#report.addProblem(record);
      else if (record.kind === 'done' && this.#parents.length === 0) return;
      else throw outOfTurn(record);
    }
  }

  /** Names must ascend within a folder, which rules out a duplicate without a list of those seen. */
  #admit(name: Buffer): Buffer {
    const level = this.#level;
    if (level.lastName && level.lastName.compare(name) >= 0) {
      throw protocolError(`the name "${name.toString()}" is repeated or out of order`);
    }
    level.lastName = name;
    return joinPath(level.path, name);
  }

  async #receiveFile(record: FileRecord): Promise<void> {
    const path = this.#admit(record.name);
    const fileNumber = ++this.#fileNumber;
    this.#report.currentPath = path;
    const place = (content: Content) =>
      this.#write(path, async (folder) => {
        if ((await placeFile(folder, record, content)) === 'identical') this.#arrived.identical++;
        else {
          this.#arrived.files++;
          this.#arrived.bytes += record.size;
        }
      });

    if (record.size <= SMALL_FILE) {
      await this.#attempt(path, async () => {
        const copies = [];
        for await (const piece of this.#incoming.content()) copies.push(Buffer.from(piece));
        void place(copies);
      });
      return;
    }
    // Go on as soon as the content is in, so that the next file arrives while this one is synced.
    await new Promise<void>((goOn) => void place(this.#contentThen(goOn)).then(goOn));
    if (this.#incoming.isInFile) await this.#channel.send({ kind: 'unwanted', fileNumber });
  }

  async *#contentThen(onEnd: () => void): AsyncGenerator<Buffer> {
    yield* this.#incoming.content();
    onEnd();
  }

  #receiveLink(record: LinkRecord): void {
    void this.#write(this.#admit(record.name), async (folder) => {
      this.#arrived[(await placeLink(folder, record)) === 'identical' ? 'identical' : 'links']++;
    });
  }

  async #enter(record: FolderRecord): Promise<void> {
    const path = this.#admit(record.name);
    if (this.#parents.length === DEEPEST_FOLDER) {
      throw protocolError(`folders are more than ${DEEPEST_FOLDER} deep`);
    }
    const parent = this.#level;
    const level: Level = { folder: undefined, path, attributes: record, writes: new Set() };
    this.#parents.push(parent);
    this.#level = level;
    await this.#attempt(path, async () => {
      level.folder = await parent.folder?.enter(record);
    });
  }

  #leave(): void {
    const { folder, path, attributes, writes } = this.#level;
    const parent = this.#parents.pop();
    if (!parent || !attributes) throw protocolError('it tried to leave the folder being received into');
    this.#level = parent;
    if (!folder) return;
    const finished = this.#attempt(path, async () => {
      try {
        await Promise.all(writes);
        this.#channel.throwIfStopped();
        await folder.finish(attributes);
        this.#arrived.folders++;
      } finally {
        await folder.close();
      }
    });
    void this.#tasks.add(finished);
  }

  /** Starts a write in the current folder. The result resolves when it has ended, and never rejects. */
  async #write(path: Buffer, work: (folder: Folder) => Promise<void>): Promise<void> {
    const { folder, writes } = this.#level;
    if (!folder) return;
    const ended = this.#tasks.add(this.#attempt(path, () => work(folder)));
    writes.add(ended);
    await ended;
    writes.delete(ended);
  }

  /** Reports a fault of this entry alone to both ends, and rejects with any other. */
  async #attempt(path: Buffer, work: () => Promise<void>): Promise<void> {
    try {
      await work();
    } catch (error) {
      if (error instanceof Abandoned) return;
      if (error instanceof RdmaError) throw error;
      this.#channel.throwIfStopped();
      const code = codeOf(error) ?? '';
      const remedy = DISK_FAULTS[code];
      if (remedy) {
        const message = `Cannot write "${path.toString()}": ${reasonOf(error)}. ${remedy}, then send again.`;
        throw Object.assign(new Error(message, { cause: error }), { code });
      }
      const fault = code === 'EEXIST' ? new NameTaken() : error;
      const record =
        fault instanceof NameTaken
          ? problem('kept', path, fault.message)
          : problem('failed', path, `the receiver cannot write it: ${reasonOf(fault)}`);
      this.#report.addProblem(record);
      await this.#channel.send(record);
    }
  }
}

/** Receives one transfer into `directory`. Faults of single entries go to `report`. */
export async function receiveFiles(
  connection: Connection,
  directory: Buffer,
  { overwrite, report, signal }: { overwrite: boolean; report: Report; signal: AbortSignal },
): Promise<void> {
  const channel = new Channel(connection, 'sender');
  await channel.run(signal, async () => {
    const root = await Folder.openRoot(directory, overwrite);
    try {
      await channel.send({ kind: 'ready', bootId: await bootId(), folder: await root.identity() });
      await new Receiver(channel, root, report).run();
    } finally {
      await root.close();
    }
  });
}
