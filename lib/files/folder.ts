import { type Stats, constants } from 'node:fs';
import { type FileHandle, access, lstat, mkdir, open, unlink } from 'node:fs/promises';
import { setMode, setTimes } from './attributes.js';
import { identityOf, joinPath, reasonOf, tolerate } from './file-system.js';
import { type Attributes, KEPT_MODE_BITS } from './records.js';
import { type Leftovers, findLeftovers } from './temporary-names.js';

const AS_FOLDER = constants.O_RDONLY | constants.O_DIRECTORY;
const OWNER_ACCESS = 0o700;
/** A new folder's mode until it is complete. The sticky bit tells a later run that it may finish the job. */
const UNFINISHED = 0o1700;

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
  readonly overwrite: boolean;
  readonly #handle: FileHandle;
  /** Node has no openat; this path does the same. */
  readonly #anchor: Buffer;
  /** Unset in a folder that this transfer made, where there is nothing to find. */
  #leftovers: Leftovers | undefined;
  #takesMode = true;
  #modeToRestore: number | undefined;

  private constructor(handle: FileHandle, overwrite: boolean) {
    this.#handle = handle;
    this.#anchor = Buffer.from(`/proc/self/fd/${handle.fd}`);
    this.overwrite = overwrite;
  }

  /** Opens the folder that the operator named, which may be a link, and makes it if need be. */
  static async openRoot(path: Buffer, overwrite: boolean): Promise<Folder> {
    try {
      await tolerate(mkdir(path, { recursive: true }), 'EEXIST');
      const root = new Folder(await open(path, AS_FOLDER), overwrite);
      return await root.#closingOnFailure(async () => {
        await access(root.#anchor, constants.W_OK | constants.X_OK);
        root.#leftovers = await findLeftovers(root.#anchor);
      });
    } catch (cause) {
      throw new Error(`Cannot receive into "${path.toString()}": ${reasonOf(cause)}.`, { cause });
    }
  }

  async identity(): Promise<string> {
    return identityOf(await this.#handle.stat({ bigint: true }));
  }

  pathOf(name: Buffer): Buffer {
    return joinPath(this.#anchor, name);
  }

  /** Clears what a killed run left for `name`, and returns what has the name now. */
  async prepareFor(name: Buffer): Promise<Stats | undefined> {
    if (!this.#leftovers) return undefined;
    for (const leftover of this.#leftovers(name)) {
      await tolerate(unlink(this.pathOf(leftover)), 'ENOENT', 'EPERM', 'EISDIR');
    }
    return tolerate(lstat(this.pathOf(name)), 'ENOENT');
  }

  async enter({ name, mode }: Attributes): Promise<Folder> {
    const path = this.pathOf(name);
    const existing = await this.prepareFor(name);
    if (existing && !existing.isDirectory()) {
      if (!this.overwrite) throw new NameTaken();
      await unlink(path);
    }
    const made = await tolerate(
      mkdir(path, UNFINISHED).then(() => true),
      'EEXIST',
    );
    const child = new Folder(await open(path, AS_FOLDER | constants.O_NOFOLLOW), this.overwrite);
    return made ? child : child.#closingOnFailure(() => child.#adopt(mode));
  }

  /** Call once everything in it is in place: a write would move its time, and its mode may forbid one. */
  async finish(attributes: Attributes): Promise<void> {
    if (this.#takesMode) await setMode(this.#handle, attributes.mode);
    this.#modeToRestore = undefined;
    await setTimes(this.#handle, attributes);
    await this.sync();
  }

  /** Makes the names in it durable, where the file system can. */
  async sync(): Promise<void> {
    await tolerate(this.#handle.sync(), 'EINVAL', 'ENOTSUP');
  }

  async close(): Promise<void> {
    try {
      if (this.#modeToRestore !== undefined) await setMode(this.#handle, this.#modeToRestore);
    } finally {
      await this.#handle.close();
    }
  }

  /** A folder that was there already keeps its mode, unless an earlier copy is what made it. */
  async #adopt(sourceMode: number): Promise<void> {
    const mode = (await this.#handle.stat()).mode & 0o7777;
    const keptBits = mode & KEPT_MODE_BITS;
    const isReadOnly = (mode & OWNER_ACCESS) !== OWNER_ACCESS;
    this.#takesMode = this.overwrite || keptBits === UNFINISHED || (isReadOnly && keptBits === sourceMode);
    if (this.#takesMode && isReadOnly) {
      await setMode(this.#handle, mode | OWNER_ACCESS);
      this.#modeToRestore = mode;
    }
    this.#leftovers = await findLeftovers(this.#anchor);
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
