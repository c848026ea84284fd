import type { BigIntStats } from 'node:fs';
import { RdmaError } from '../../index.js';
import type { Folder } from '../destination/folder.js';
import { refreshFile, syncFile } from '../destination/placement.js';
import { NameTaken, type Policy } from '../destination/policy.js';
import { fingerprintOf, reasonOf, systemCodeOf } from '../fs/file-system.js';
import type { FileChannel } from '../protocol/channel.js';
import type { FileFacts } from '../protocol/file-table.js';
import { RecordStreamWriter } from '../protocol/record-streams.js';
import {
  type EntryType,
  FILES_LISTED_AHEAD,
  MAX_NUMBERS,
  Tag,
  type TransferRecord,
  fitPath,
  problem,
} from '../protocol/records.js';
import type { Arrived, Notice, Report } from '../report.js';
import { Abandoned } from './incoming.js';
import type { ListedFile } from './level.js';

/** Milliseconds for which a skip waits for others to share its message. */
const SKIP_DELAY = 20;
/** The sender lists no further until it hears of them. */
const SKIPS_AT_ONCE = FILES_LISTED_AHEAD / 4;
const TOP = Buffer.from('.');

/** Faults that every later file would meet too, with their remedies. */
const DISK_FAULTS: Partial<Record<string, string>> = {
  ENOSPC: 'Free some space',
  EDQUOT: 'Free some space or raise the quota',
  EROFS: 'Make the file system writable',
  EIO: 'Check the disk',
};

type FileChange = Pick<ListedFile, 'path' | 'listed' | 'existing'>;

const noEntries = () => ({ file: 0, folder: 0, link: 0 });
const shown = (path: Buffer) => (path.length > 0 ? fitPath(path) : TOP);

/** The receiver's account of what became of each entry, which it keeps for both ends. */
export class ArrivalLedger {
  readonly replies: RecordStreamWriter;
  readonly report: Report;
  readonly arrived: Arrived = {
    ...{ files: 0, bytes: 0, folders: 0, links: 0, identical: 0 },
    ...{ listed: noEntries(), listedBytes: 0, created: noEntries(), removed: noEntries() },
  };
  /** Whether the sender could not read something, so that its listing may be incomplete. */
  hasSourceFailed = false;
  /** Whether something could not be written, so that what it was to succeed is still needed. */
  hasWriteFailed = false;
  readonly #channel: FileChannel;
  readonly #policy: Policy;
  #skipped: number[] = [];
  #skippedCount = 0;
  #skipTimer: NodeJS.Timeout | undefined;
  #hasWarnedOfItself = false;

  constructor(channel: FileChannel, report: Report, policy: Policy) {
    this.replies = new RecordStreamWriter(channel, Tag.replies);
    this.report = report;
    this.#channel = channel;
    this.#policy = policy;
    report.arrived = this.arrived;
  }

  /** Gives the sender the final account. */
  async close(): Promise<void> {
    await this.replies.write({ kind: 'arrived', ...this.arrived });
    await this.replies.finish();
  }

  /** Tells the sender that files are not wanted, along with the others that follow them closely. */
  skip(firstNumber: number, bytes: number, count = 1): void {
    this.report.spare(count, bytes);
    const ranges = this.#skipped;
    if (ranges.length === 0) this.#skipTimer = setTimeout(() => this.sendSkipped(), SKIP_DELAY);
    if ((ranges.at(-2) ?? NaN) + (ranges.at(-1) ?? NaN) === firstNumber)
      ranges.push((ranges.pop() ?? 0) + count);
    else ranges.push(firstNumber, count);
    this.#skippedCount += count;
    if (this.#skippedCount >= SKIPS_AT_ONCE || ranges.length === MAX_NUMBERS) this.sendSkipped();
  }

  /** Call when no more will follow. */
  sendSkipped(): void {
    clearTimeout(this.#skipTimer);
    if (this.#skipped.length === 0) return;
    // It fails only once the transfer has stopped.
    this.replies.write({ kind: 'skip', ranges: this.#skipped }).catch(() => undefined);
    this.#skipped = [];
    this.#skippedCount = 0;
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

  /** Reports an entry that is in place without its settings. */
  complain(path: Buffer, complaint: string): Promise<void> {
    return this.tell(problem('failed', shown(path), complaint));
  }

  async warnOfItself(): Promise<void> {
    if (this.#hasWarnedOfItself) return;
    this.#hasWarnedOfItself = true;
    await this.tell({ kind: 'warning', text: 'A source is its own destination, and was left as it is.' });
  }

  /** Reports a change, if changes are listed. */
  async list(change: Omit<TransferRecord<'change'>, 'kind'>): Promise<void> {
    if (!this.#policy.options.listsChanges) return;
    await this.tell({
      kind: 'change',
      ...change,
      path: shown(change.path),
      target: change.target && fitPath(change.target),
    });
  }

  /** Counts a file that has been written. `noteFile` also lists it. */
  countFile(size: number, isNew: boolean): void {
    this.arrived.files++;
    this.arrived.bytes += size;
    if (isNew) this.arrived.created.file++;
  }

  async noteFile({ path, listed, existing }: FileChange): Promise<'written'> {
    this.countFile(listed.size, !existing);
    const differs = existing && this.#policy.differencesOfCopy(listed, existing);
    await this.list({ action: 'copy', type: 'file', path, isNew: !existing, differs });
    return 'written';
  }

  noteHardLink({ path, listed, existing }: FileChange, target: Buffer): Promise<void> {
    if (!existing) this.arrived.created.file++;
    this.arrived.links++;
    const differs = existing && this.#policy.differencesOfCopy(listed, existing).replace('c', '');
    return this.list({ action: 'link', type: 'file', path, isNew: !existing, differs, target });
  }

  noteLink(path: Buffer, link: TransferRecord<'link'>, existing: FileFacts | undefined): Promise<void> {
    if (!existing) this.arrived.created.link++;
    this.arrived.links++;
    const differs = existing && this.#policy.differencesOfCopy(link, existing);
    return this.list({ action: 'copy', type: 'link', path, isNew: !existing, differs, target: link.target });
  }

  async noteFolder(path: Buffer, isNew: boolean, differs: string): Promise<void> {
    if (isNew) this.arrived.created.folder++;
    if (isNew) await this.list({ action: 'copy', type: 'folder', path, isNew });
    else if (differs) await this.list({ action: 'touch', type: 'folder', path, differs });
  }

  noteDeleted(path: Buffer, type: EntryType): Promise<void> {
    this.arrived.deleted = (this.arrived.deleted ?? 0) + 1;
    this.arrived.removed[type]++;
    return this.list({ action: 'delete', type, path });
  }

  /** Settles a file whose content is there already. `sync` gives it the attributes that it lacks. */
  async keepFile(file: ListedFile): Promise<'identical'> {
    const { folder, name, path, listed, existing = listed } = file;
    const policy = this.#policy;
    const { dryRun, removeSources } = policy.options;
    const settings = policy.settingsOf(listed, existing);
    const differs = policy.onConflict === 'update' ? policy.differences(settings, existing, listed) : '';
    if (!differs.includes('t')) settings.modified = NaN;
    const complaint = differs && !dryRun && (await refreshFile(file, settings));
    this.arrived.identical++;
    if (differs) await this.list({ action: 'touch', type: 'file', path, differs });
    if (complaint) {
      await this.complain(path, complaint);
    } else if (removeSources && !dryRun) {
      await syncFile(file);
      await this.confirm(folder, [path], await folder.lookUp(name));
    }
    return 'identical';
  }

  /**
   * Tells a sender that removes its sources that these entries, which are synced, have their names for good. One
   * that was `found` there may be the source itself, by a way that no guard has shown.
   */
  async confirm(folder: Folder, paths: readonly Buffer[], found?: BigIntStats): Promise<void> {
    const { removeSources, dryRun } = this.#policy.options;
    if (!removeSources || dryRun) return;
    const isDurable = await folder.sync();
    const fingerprint = found && fingerprintOf(found);
    for (const path of paths) {
      if (isDurable) await this.replies.write({ kind: 'stored', path: fitPath(path), fingerprint });
      else
        await this.complain(
          path,
          'its source stays, since a folder that may not be read cannot be synced to disk',
        );
    }
  }

  /** Reports a fault of this entry alone to both ends, and then resolves to undefined. It rejects with any other. */
  async attempt<Result>(
    path: Buffer,
    work: () => Promise<Result>,
    verb = 'write',
  ): Promise<Result | undefined> {
    try {
      this.#channel.stopped.throwIfAborted();
      return await work();
    } catch (error) {
      if (error instanceof Abandoned) return undefined;
      if (error instanceof RdmaError) throw error;
      this.#channel.stopped.throwIfAborted();
      await this.tell(this.#problemOf(error, shown(path), verb));
      return undefined;
    }
  }

  #problemOf(error: unknown, path: Buffer, verb: string): Notice {
    if (error instanceof NameTaken) return problem('kept', path, error.message);
    const code = systemCodeOf(error);
    const remedy = DISK_FAULTS[code];
    if (remedy) {
      const { deletes } = this.#policy.options;
      const wouldHelp = remedy.startsWith('Free') && (deletes === 'default' || deletes === 'after');
      const advice = `${remedy}, then send again.${wouldHelp ? ' With --delete-before, what is deleted makes room first.' : ''}`;
      const message = `Cannot ${verb} "${path.toString()}": ${reasonOf(error)}. ${advice}`;
      throw Object.assign(new Error(message, { cause: error }), { code });
    }
    this.hasWriteFailed ||= verb === 'write';
    return problem('failed', path, `the receiver cannot ${verb} it: ${reasonOf(error)}`);
  }
}
