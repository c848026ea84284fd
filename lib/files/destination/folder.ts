import { type BigIntStats, constants } from 'node:fs';
import { codeOf } from '../../api/errors.js';
import { statFiles, writeFiles } from '../fs/batches.js';
import type { FileTable } from '../protocol/file-table.js';
import {
  asLatin1,
  attributesOf,
  fromLatin1,
  identityOf,
  joinPath,
  pathOfDescriptor,
  timesOf,
  tolerate,
  whereAllowed,
} from '../fs/file-system.js';
import { Leftovers, partialNameFor } from './partial-files.js';
import { type Attributes, KEPT_MODE_BITS, type TransferRecord } from '../protocol/records.js';
import { system } from '../fs/system-calls.js';

const AS_FOLDER = constants.O_RDONLY | constants.O_DIRECTORY;
const OWNER_ACCESS = 0o700;
const SETGID = 0o2000;
/** Added to a folder's mode until it is complete. The sticky bit tells a later run that it may finish the job. */
const UNFINISHED = 0o1700;
/** How often a write opens a read-only folder that other receivers keep closing again. */
const MAX_UNLOCKS = 16;

/** A name as a file system that ignores case and Unicode forms sees it. */
const fold = (name: string) => fromLatin1(name).toString().normalize().toLowerCase();

/** How a receiver treats what it finds in its way. */
export interface FolderRules {
  /** 'keep' and 'replace' are `receive` without and with --overwrite. 'update' is `sync`. */
  existing: 'keep' | 'replace' | 'update';
  /** Compare content, where 'update' would go by size and time. */
  checksum?: boolean | undefined;
  /** Delete what the source does not have. */
  deletes?: boolean | undefined;
  dryRun?: boolean | undefined;
}

/** Something else has the name, and stays. */
export class NameTaken extends Error {
  constructor(holder = 'something different', remedy = 'receive with --overwrite to replace it') {
    super(`${holder} has this name at the receiver; ${remedy}`);
  }
}

/**
 * An open folder at the receiver. Names are resolved from its descriptor, one component at a time and
 * never through a link, so nothing that is planted or swapped in can lead a write elsewhere.
 */
export class Folder {
  readonly rules: FolderRules;
  /** Unset in a folder that this transfer made, where there is nothing to find. */
  leftovers: Leftovers | undefined;
  /** Whether this transfer made it. */
  isNew = false;
  readonly #fd: number;
  readonly #anchor: Buffer;
  /** What it held on entry, in order, where that may be deleted, and which of those the source has. */
  #held: string[] = [];
  #isInSource = new Uint8Array();
  /** The folded names of the source that found something under another spelling. */
  readonly #respelt = new Set<string>();
  /** False where it keeps its own mode, which is then never changed, even for a while. */
  #takesMode = false;
  #modeToRestore: number | undefined;

  private constructor(fd: number, rules: FolderRules) {
    this.#fd = fd;
    this.#anchor = pathOfDescriptor(fd);
    this.rules = rules;
  }

  /** Opens a folder that the operator named, which may be a link. Give `source` if it stands for one. */
  static async openRoot(path: Buffer, rules: FolderRules, source?: Attributes): Promise<Folder> {
    const root = new Folder(await system.open(path, AS_FOLDER), rules);
    return root.#closingOnFailure(() => root.#adopt(source));
  }

  async identity(): Promise<string> {
    return identityOf(await system.fstat(this.#fd));
  }

  pathOf(name: Buffer): Buffer {
    return joinPath(this.#anchor, name);
  }

  list(): Promise<string[]> {
    return system.readdir(this.#anchor);
  }

  /** Call for each name that the source has, in Latin-1. */
  notice(name: string): void {
    this.leftovers?.notice(name);
    const index = this.#held.length > 0 ? this.#indexOf(name) : undefined;
    if (index !== undefined) this.#isInSource[index] = 1;
  }

  /** What it held and the source does not, if the rules delete. */
  extras(): string[] {
    return this.#held.filter((name, index) => !this.#isInSource[index] && !this.#respelt.has(fold(name)));
  }

  /** What has the name now. */
  async lookUp(name: Buffer): Promise<BigIntStats | undefined> {
    if (this.isNew) return undefined;
    const stats = await system.lstat(this.pathOf(name));
    if (stats) this.#found(asLatin1(name));
    return stats;
  }

  /** The same for many names, in Latin-1, but it finds only regular files. */
  async lookUpFiles(names: readonly string[]): Promise<FileTable> {
    const table = await statFiles(this.#fd, names, false);
    if (this.#held.length > 0)
      for (const [row, name] of names.entries()) if (table.has(row)) this.#found(name);
    return table;
  }

  /** Puts small files in place of whatever has their names, each once it is synced. Resolves to which it did. */
  replaceAll(files: readonly { record: TransferRecord<'file'>; content: Buffer }[]): Promise<boolean[]> {
    const named = files.map(({ record: { name, ...record }, content }) => {
      const facts = { ...record, mode: record.mode & KEPT_MODE_BITS };
      return { facts, content, temporary: partialNameFor(name), name: asLatin1(name) };
    });
    return writeFiles(this.#fd, named);
  }

  /** Opens the folder `name`, making it if need be. In a dry run, undefined stands for one that would be made. */
  async enter(name: Buffer, source: Attributes): Promise<Folder | undefined> {
    const path = this.pathOf(name);
    const existing = await this.lookUp(name);
    let isNew = false;
    if (!existing?.isDirectory()) {
      if (existing && this.rules.existing === 'keep') throw new NameTaken();
      if (this.rules.dryRun) return undefined;
      if (existing)
        await tolerate(
          this.write(() => system.unlink(path)),
          'ENOENT',
          'EISDIR',
        );
      const made = this.write(() => system.mkdir(path, this.#unfinished(source.mode) & KEPT_MODE_BITS));
      isNew =
        (await tolerate(
          made.then(() => true),
          'EEXIST',
        )) ?? false;
    }
    const child = await this.open(name);
    return child.#closingOnFailure(() => (isNew ? child.#begin(source) : child.#adopt(source)));
  }

  /** Opens the folder `name` as it is. */
  async open(name: Buffer): Promise<Folder> {
    return new Folder(await system.open(this.pathOf(name), AS_FOLDER | constants.O_NOFOLLOW), this.rules);
  }

  /**
   * Does something that adds or removes a name. A read-only folder that is ours to finish is unlocked for
   * it, even if another receiver has just finished it, and so locked it again.
   */
  async write<Result>(operation: () => Promise<Result>): Promise<Result> {
    for (let unlocks = 0; ; unlocks++) {
      try {
        return await operation();
      } catch (error) {
        if (codeOf(error) !== 'EACCES' || unlocks === MAX_UNLOCKS || !(await this.#unlock())) throw error;
      }
    }
  }

  /** Lets `write` unlock it, in order to delete from it. */
  allowUnlocking(): void {
    this.#takesMode = true;
  }

  /** Call once everything in it is in place: a write would move its time, and its mode may forbid one. */
  async finish(source: Attributes | undefined): Promise<void> {
    if (this.rules.dryRun) return;
    await this.leftovers?.clear((path) => this.write(() => system.unlink(path)));
    if (source) {
      const now = attributesOf(await system.fstat(this.#fd));
      if (this.#takesMode) {
        // As with rsync, `sync` copies the setgid bit. As with cp, `receive` leaves the one that was inherited.
        const setgid = (this.rules.existing === 'update' ? source.mode : now.mode) & SETGID;
        const mode = (source.mode & KEPT_MODE_BITS) | setgid;
        if (mode !== now.mode) await whereAllowed(system.fchmod(this.#fd, mode));
        this.#modeToRestore = undefined;
      }
      if (now.modified !== source.modified) await whereAllowed(system.futimes(this.#fd, ...timesOf(source)));
    }
    // Makes the names in it durable, where the file system can.
    await tolerate(system.fsync(this.#fd), 'EINVAL', 'ENOTSUP');
  }

  async close(): Promise<void> {
    try {
      if (this.#modeToRestore !== undefined) await whereAllowed(system.fchmod(this.#fd, this.#modeToRestore));
    } finally {
      await system.close(this.#fd);
    }
  }

  /** Others get the access that they will have in the end, so that a group can fill one folder together. */
  #unfinished(mode: number): number {
    return mode | (this.rules.existing === 'update' ? OWNER_ACCESS : UNFINISHED);
  }

  async #begin(source: Attributes): Promise<void> {
    this.isNew = true;
    this.#takesMode = true;
    const { mode } = attributesOf(await system.fstat(this.#fd));
    const wanted = (this.#unfinished(source.mode) & KEPT_MODE_BITS) | (mode & SETGID);
    // The umask has cut it.
    if (mode !== wanted) await whereAllowed(system.fchmod(this.#fd, wanted));
  }

  /** Under 'keep', a folder that was there already keeps its mode, unless an earlier copy is what made it. */
  async #adopt(source: Attributes | undefined): Promise<void> {
    if (source) {
      const mode = attributesOf(await system.fstat(this.#fd)).mode & KEPT_MODE_BITS;
      const sourceMode = source.mode & KEPT_MODE_BITS;
      const isFromCopy = [sourceMode, sourceMode | UNFINISHED, UNFINISHED].includes(mode);
      this.#takesMode = isFromCopy || this.rules.existing !== 'keep';
    }
    const names = (await tolerate(this.list(), 'EACCES')) ?? [];
    this.leftovers = new Leftovers(this.#anchor, names);
    if (!this.rules.deletes || !source) return;
    this.#held = names.sort();
    this.#isInSource = new Uint8Array(names.length);
  }

  /** Where case is ignored, deleting the old spelling would delete the file that has just been copied. */
  #found(name: string): void {
    if (this.#held.length > 0 && this.#indexOf(name) === undefined) this.#respelt.add(fold(name));
  }

  /** A binary search, since a set of a huge folder's names would double the memory that they take. */
  #indexOf(text: string): number | undefined {
    let low = 0;
    for (let high = this.#held.length; low < high;) {
      const middle = (low + high) >>> 1;
      if ((this.#held[middle] ?? '') < text) low = middle + 1;
      else high = middle;
    }
    return this.#held[low] === text ? low : undefined;
  }

  /** Says whether another try may succeed. */
  async #unlock(): Promise<boolean> {
    if (!this.#takesMode) return false;
    const stats = await system.fstat(this.#fd);
    if (Number(stats.uid) !== process.geteuid?.()) return false;
    const { mode } = attributesOf(stats);
    if ((mode & OWNER_ACCESS) === OWNER_ACCESS) return true;
    this.#modeToRestore = mode;
    await system.fchmod(this.#fd, this.#unfinished(mode));
    return true;
  }

  async #closingOnFailure(prepare: () => Promise<void>): Promise<this> {
    try {
      await prepare();
      return this;
    } catch (error) {
      await this.close();
      throw error;
    }
  }
}
