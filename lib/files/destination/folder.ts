import { type BigIntStats, constants } from 'node:fs';
import { codeOf } from '../../api/errors.js';
import { statFiles, writeFiles } from '../fs/batches.js';
import {
  O_PATH,
  asLatin1,
  attributesOf,
  factsOf,
  fromLatin1,
  joinPath,
  pathOfDescriptor,
  timesOf,
  tolerate,
} from '../fs/file-system.js';
import { system } from '../fs/system-calls.js';
import type { FileTable } from '../protocol/file-table.js';
import { type Attributes, KEPT_MODE_BITS } from '../protocol/records.js';
import { FolderNames } from './folder-names.js';
import { batchStem, probeName } from './partial-files.js';
import { type Policy, SETGID, type FileSettings } from './policy.js';
import { applySettings, refusalOf } from './settings.js';

const AS_FOLDER = constants.O_RDONLY | constants.O_DIRECTORY;
const OWNER_ACCESS = 0o700;
const OWNER_SEES = 0o500;
/** Added to a folder's mode until it is complete. The sticky bit tells a later run that it may finish the job. */
const UNFINISHED = 0o1700;
/** How often a write opens a read-only folder that other receivers keep closing again. */
const MAX_UNLOCKS = 16;

/** Others get the access that they will have in the end, so that a group can fill one folder together. */
const unfinished = (mode: number, { onConflict }: Policy) =>
  mode | (onConflict === 'update' ? OWNER_ACCESS : UNFINISHED);

/** The mode to make a folder with. Until it has its group, it is closed to the one that it was born with. */
export function modeToMake(source: Attributes, policy: Policy): number {
  const mode = policy.options.group && policy.options.perms ? 0 : policy.modeOfFolder(source);
  return unfinished(mode, policy) & KEPT_MODE_BITS;
}

/**
 * An open folder at the receiver. Names are resolved from its descriptor, one component at a time and
 * never through a link, so nothing that is planted or swapped in can lead a write elsewhere.
 */
export class Folder {
  readonly policy: Policy;
  /** Whether this transfer made it, so that there is nothing to find in it. */
  readonly isNew: boolean;
  /** Set by `adopt`, unless it is new or may not be listed. */
  names: FolderNames | undefined;
  #fd: number;
  #anchor: Buffer;
  /** False where it may be written but not listed. Such a descriptor cannot be synced either. */
  #isReadable: boolean;
  /** What `finish` gives it, where it stands for a folder of the source. */
  #settings: FileSettings | undefined;
  /** False where it keeps its own mode, which is then never changed, even for a while. */
  #mayUnlock = false;
  #modeToRestore: number | undefined;
  /** Whether there is anything to finish. */
  #hasChanged = false;
  #allowedMode: Promise<number> | undefined;

  private constructor(fd: number, isReadable: boolean, policy: Policy, isNew: boolean) {
    this.#fd = fd;
    this.#anchor = pathOfDescriptor(fd);
    this.#isReadable = isReadable;
    this.policy = policy;
    this.isNew = isNew;
  }

  /** Without O_NOFOLLOW among the `flags`, `path` may be a link, as one that the operator named may. */
  static async open(path: Buffer, policy: Policy, isNew = false, flags = 0): Promise<Folder> {
    const fd = await tolerate(system.open(path, AS_FOLDER | flags), 'EACCES');
    return new Folder(
      fd ?? (await system.open(path, AS_FOLDER | O_PATH | flags)),
      fd !== undefined,
      policy,
      isNew,
    );
  }

  stat(): Promise<BigIntStats> {
    return system.fstat(this.#fd);
  }

  pathOf(name: Buffer): Buffer {
    return joinPath(this.#anchor, name);
  }

  /** In order, and in Latin-1. */
  list(): Promise<string[]> {
    return system.readdir(this.#anchor);
  }

  /** What has the name now. */
  async lookUp(name: Buffer): Promise<BigIntStats | undefined> {
    if (this.isNew) return undefined;
    const stats = await system.lstat(this.pathOf(name));
    if (stats) this.names?.found(asLatin1(name));
    return stats;
  }

  /** The same for many names, in Latin-1, but it finds only regular files. */
  async lookUpFiles(names: readonly string[]): Promise<FileTable> {
    const table = await statFiles(this.#fd, names, false);
    if (this.policy.options.deletes)
      for (const [row, name] of names.entries()) if (table.has(row)) this.names?.found(name);
    return table;
  }

  /** Writes, syncs and names small files, whose `table` has their settings. The result has those that it did. */
  async writeFiles(names: readonly string[], table: FileTable, content: Buffer): Promise<FileTable> {
    this.#hasChanged = true;
    const stem = batchStem();
    const replaces = this.policy.onConflict !== 'keep';
    const written = await writeFiles(this.#fd, names, table, content, stem, replaces);
    // Another receiver may have locked the folder meanwhile, so that the addon could not clear up.
    for (let row = 0; row < names.length; row++)
      if (!written.has(row)) await this.discard(this.pathOf(Buffer.from(`${stem}${row}.part`)));
    return written;
  }

  /** Makes the folder `name` in place of `existing`, unless that is a folder, and opens it. */
  async enter(name: Buffer, source: Attributes, existing: BigIntStats | undefined): Promise<Folder> {
    const path = this.pathOf(name);
    const make = async () => {
      if (existing)
        await tolerate(
          this.write(() => system.unlink(path)),
          'ENOENT',
          'EISDIR',
        );
      await this.write(() => system.mkdir(path, modeToMake(source, this.policy)));
      return true;
    };
    const isNew = !existing?.isDirectory() && (await tolerate(make(), 'EEXIST'));
    return Folder.open(path, this.policy, isNew ?? false, constants.O_NOFOLLOW);
  }

  /** Does `work` in the folder `name`, which may be unlocked for that. */
  async visit<Result>(name: Buffer, work: (folder: Folder) => Promise<Result>): Promise<Result> {
    const folder = await Folder.open(this.pathOf(name), this.policy, false, constants.O_NOFOLLOW);
    try {
      await folder.#makeVisible(attributesOf(await folder.stat()).mode);
      return await work(folder);
    } finally {
      await folder.close();
    }
  }

  /** The same for the folder at `path` below this one, in Latin-1. */
  visitPath<Result>(path: string, work: (folder: Folder) => Promise<Result>): Promise<Result> {
    const [, name, rest = ''] = /^([^/]+)\/?([^]*)$/.exec(path) ?? [];
    return name === undefined
      ? work(this)
      : this.visit(fromLatin1(name), (inner) => inner.visitPath(rest, work));
  }

  /**
   * Makes it stand for a folder of the source. It gets its owner now, and is closed to those who will have no
   * access in the end. Resolves to the letters of what it lacked.
   */
  async adopt(source: Attributes, stats?: BigIntStats): Promise<string> {
    const { policy, isNew } = this;
    const now = factsOf(stats ?? (await this.stat()));
    // Without modes, a new one keeps what the umask left it, less what it was lent.
    const lent = isNew ? OWNER_ACCESS & ~policy.modeOfFolder(source) : 0;
    const settings = (this.#settings = policy.settingsOfFolder(source, now.mode & ~lent));
    // Under 'keep', a folder that was there already keeps its mode, unless an earlier copy is what made it.
    const copied = settings.mode & KEPT_MODE_BITS;
    const isFromCopy = [copied, copied | UNFINISHED, UNFINISHED].includes(now.mode & KEPT_MODE_BITS);
    const takesMode = isNew || isFromCopy || policy.onConflict !== 'keep';
    if (!takesMode) settings.mode = now.mode;
    const differs = policy.differences(settings, now);
    if (policy.options.dryRun) return differs;
    this.#hasChanged ||= isNew || differs !== '';
    // The setgid bit comes now too, so that what is written in it gets its group.
    const narrowed = (now.mode & (settings.mode | UNFINISHED)) | (settings.mode & SETGID);
    const mode = isNew ? unfinished(settings.mode, policy) : narrowed;
    // `finish` reports what is refused.
    if (this.#hasChanged) await applySettings(this.#anchor, { ...settings, mode, modified: NaN }, now);
    if (takesMode) await this.#makeVisible(mode);
    return differs;
  }

  /** Looks at what it holds. Only if extras are sought must that be allowed. */
  async readNames(seeksExtras: boolean): Promise<void> {
    const names = this.isNew
      ? undefined
      : await (seeksExtras ? this.list() : tolerate(this.list(), 'EACCES'));
    this.names = names && new FolderNames(this.#anchor, names, seeksExtras);
  }

  /** Does something that adds or removes a name. */
  write<Result>(operation: () => Promise<Result>): Promise<Result> {
    this.#hasChanged = true;
    return this.#unlocked(operation);
  }

  /** Removes a temporary file, if it is there. Whatever went wrong before is what the user needs to hear. */
  async discard(path: Buffer): Promise<void> {
    await this.write(() => system.unlink(path)).catch(() => undefined);
  }

  /** Does `work`, which adds or removes names, and then gives the folder back the time that it had. */
  async keepingTime<Result>(work: () => Promise<Result>): Promise<Result> {
    const before = attributesOf(await this.stat());
    try {
      return await work();
    } finally {
      if (this.#hasChanged) await refusalOf(system.utimes(this.#anchor, ...timesOf(before)));
    }
  }

  /**
   * Does `work` while an empty file is named `stem` and `ending`. Resolves to undefined if none can be made. It leaves
   * the folder as it was, with nothing to sync.
   */
  async withProbe<Result>(
    ending: string,
    work: (stem: string) => Promise<Result>,
  ): Promise<Result | undefined> {
    const stem = probeName();
    const path = this.pathOf(fromLatin1(stem + ending));
    const before = attributesOf(await this.stat());
    const fd = await this.#unlocked(() => system.open(path, 'wx', 0o777)).catch(() => undefined);
    if (fd === undefined) return undefined;
    try {
      await system.close(fd);
      return await work(stem);
    } finally {
      await this.#unlocked(() => system.unlink(path)).catch(() => undefined);
      await refusalOf(system.utimes(this.#anchor, ...timesOf(before)));
    }
  }

  /** The bits of a mode that a new file gets here. A default ACL takes the umask's place, so only a trial tells. */
  allowedMode(): Promise<number> {
    const modeOf = async (name: string) => (await system.lstat(this.pathOf(Buffer.from(name))))?.mode;
    return (this.#allowedMode ??= this.withProbe('', modeOf).then(
      (mode) => Number(mode ?? OWNER_ACCESS) & 0o777,
    ));
  }

  /** Makes the names in it durable, where the file system can. False if this user cannot ask for that. */
  async sync(): Promise<boolean> {
    if (this.#isReadable) await tolerate(system.fsync(this.#fd), 'EINVAL', 'ENOTSUP');
    return this.#isReadable;
  }

  /**
   * Call once everything in it is in place: a write would move its time, and its mode may forbid one. Resolves to
   * a complaint, if it could not be given its settings.
   */
  async finish(): Promise<string | undefined> {
    if (this.policy.options.dryRun) return undefined;
    await this.names?.leftovers.clear((path) => this.discard(path));
    if (!this.#hasChanged) return undefined;
    const complaint =
      this.#settings && (await applySettings(this.#anchor, this.#settings, attributesOf(await this.stat())));
    if (this.#settings) this.#modeToRestore = undefined;
    await this.sync();
    return complaint;
  }

  async close(): Promise<void> {
    try {
      if (this.#modeToRestore !== undefined) await refusalOf(system.chmod(this.#anchor, this.#modeToRestore));
    } finally {
      await system.close(this.#fd);
    }
  }

  /** Allows unlocking, and does that now if its `mode` hides what is in it, as a mode that was copied may. */
  async #makeVisible(mode: number): Promise<void> {
    this.#mayUnlock = !this.policy.options.dryRun;
    if ((mode & OWNER_SEES) === OWNER_SEES || !(await this.#unlock()) || this.#isReadable) return;
    const blind = this.#fd;
    this.#fd = await system.open(this.#anchor, AS_FOLDER);
    this.#anchor = pathOfDescriptor(this.#fd);
    this.#isReadable = true;
    await system.close(blind);
  }

  /** Says whether another try may succeed. */
  async #unlock(): Promise<boolean> {
    if (!this.#mayUnlock) return false;
    const { mode, user } = attributesOf(await this.stat());
    if ((mode & OWNER_ACCESS) === OWNER_ACCESS) return user === process.geteuid?.();
    if (await refusalOf(system.chmod(this.#anchor, unfinished(mode, this.policy)))) return false;
    this.#modeToRestore = mode;
    return (this.#hasChanged = true);
  }

  /** A read-only folder that is ours to finish is unlocked for `operation`, even if another receiver has just locked it again. */
  async #unlocked<Result>(operation: () => Promise<Result>): Promise<Result> {
    for (let unlocks = 0; ; unlocks++) {
      try {
        return await operation();
      } catch (error) {
        if (codeOf(error) !== 'EACCES' || unlocks === MAX_UNLOCKS || !(await this.#unlock())) throw error;
      }
    }
  }
}
