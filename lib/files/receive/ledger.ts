import { hostname } from 'node:os';
import { codeOf } from '../../api/errors.js';
import { RdmaError } from '../../index.js';
import type { FileChannel } from '../protocol/channel.js';
import { bootId, reasonOf } from '../fs/file-system.js';
import { NameTaken } from '../destination/folder.js';
import { Abandoned } from './incoming.js';
import { RecordStreamWriter } from '../protocol/record-streams.js';
import type { PlacementOutcome } from '../destination/placement.js';
import { MAX_SKIPS, Tag, fitPath, problem } from '../protocol/records.js';
import type { Arrived, Notice, Report } from '../report.js';

/** Milliseconds for which a skip waits for others to share its message. */
const SKIP_DELAY = 20;

/** Faults that every later file would meet too, with their remedies. */
const DISK_FAULTS: Partial<Record<string, string>> = {
  ENOSPC: 'Free some space',
  EDQUOT: 'Free some space or raise the quota',
  EROFS: 'Make the file system writable',
  EIO: 'Check the disk',
};

const none = () => ({ file: 0, folder: 0, link: 0 });

/** The receiver's account of what became of each entry, which it keeps for both ends. */
export class ArrivalLedger {
  readonly replies: RecordStreamWriter;
  readonly report: Report;
  readonly arrived: Arrived = {
    files: 0,
    bytes: 0,
    folders: 0,
    links: 0,
    identical: 0,
    listed: none(),
    listedBytes: 0,
    created: none(),
    removed: none(),
  };
  /** Whether the sender could not read something, so that its listing may be incomplete. */
  hasSourceFailed = false;
  readonly #channel: FileChannel;
  readonly #listsChanges: boolean;
  #skipped: number[] = [];
  #skipTimer: NodeJS.Timeout | undefined;

  constructor(channel: FileChannel, report: Report, listsChanges = false) {
    this.replies = new RecordStreamWriter(channel, Tag.replies);
    this.report = report;
    this.#channel = channel;
    this.#listsChanges = listsChanges;
    report.arrived = this.arrived;
  }

  /** Lets the sender begin. `folder` identifies the destination, so that it is not copied into itself. */
  open(folder = ''): Promise<void> {
    return this.replies.write({ kind: 'ready', bootId: bootId(), host: hostname(), inodes: [], folder });
  }

  /** Gives the sender the final account. */
  async close(): Promise<void> {
    await this.replies.write({ kind: 'arrived', ...this.arrived });
    await this.replies.finish();
  }

  /** Tells the sender that a file is not wanted, along with the others that follow it closely. */
  skip(fileNumber: number, size: number): void {
    this.report.spare(size);
    const count = this.#skipped.push(fileNumber);
    if (count === 1) this.#skipTimer = setTimeout(() => this.sendSkipped(), SKIP_DELAY);
    if (count === MAX_SKIPS) this.sendSkipped();
  }

  /** Call when no more will follow. */
  sendSkipped(): void {
    clearTimeout(this.#skipTimer);
    if (this.#skipped.length === 0) return;
    // It fails only once the transfer has stopped.
    this.replies.write({ kind: 'skip', fileNumbers: this.#skipped }).catch(() => undefined);
    this.#skipped = [];
  }

  /** Takes what the sender reports. */
  hear(notice: Notice): void {
    if (notice.kind === 'problem' && notice.outcome === 'failed') this.hasSourceFailed = true;
    this.report.add(notice);
  }

  /** Reports to both ends. */
  tell(notice: Notice): Promise<void> {
    this.report.add(notice);
    return this.replies.write(notice);
  }

  /** Counts a file of `size` bytes, or without a size a link. */
  async count(outcome: PlacementOutcome, path: Buffer, size?: number): Promise<void> {
    if (outcome === 'identical') return void this.arrived.identical++;
    this.arrived[size === undefined ? 'links' : 'files']++;
    this.arrived.bytes += size ?? 0;
    await this.noteChange('copy', path);
  }

  async noteChange(action: 'copy' | 'delete', path: Buffer): Promise<void> {
    if (action === 'delete') this.arrived.deleted = (this.arrived.deleted ?? 0) + 1;
    const type = path.at(-1) === 0x2f ? 'folder' : 'file';
    if (this.#listsChanges)
      await this.tell({
        kind: 'change',
        action,
        type,
        path: fitPath(type === 'file' ? path : path.subarray(0, -1)),
      });
  }

  /** Reports a fault of this entry alone to both ends, and rejects with any other. */
  async attempt(path: Buffer, work: () => Promise<void>, verb = 'write'): Promise<void> {
    try {
      this.#channel.stopped.throwIfAborted();
      await work();
    } catch (error) {
      if (error instanceof Abandoned) return;
      if (error instanceof RdmaError) throw error;
      this.#channel.stopped.throwIfAborted();
      const code = codeOf(error) ?? '';
      const remedy = DISK_FAULTS[code];
      if (remedy) {
        const message = `Cannot ${verb} "${path.toString()}": ${reasonOf(error)}. ${remedy}, then send again.`;
        throw Object.assign(new Error(message, { cause: error }), { code });
      }
      await this.tell(
        error instanceof NameTaken
          ? problem('kept', path, error.message)
          : problem('failed', path, `the receiver cannot ${verb} it: ${reasonOf(error)}`),
      );
    }
  }
}
