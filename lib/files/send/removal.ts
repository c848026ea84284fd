import { protocolError } from '../../api/errors.js';
import { addon } from '../../binding/addon.js';
import { READ_NO_LINK, asLatin1, attributesOf, reasonOf } from '../fs/file-system.js';
import { system } from '../fs/system-calls.js';
import type { CopyOptions } from '../options.js';
import { type TransferRecord, problem } from '../protocol/records.js';
import { SourceError, type SourceFolder, isMissing } from './source-folder.js';
import { type Found, filesOf } from './tree.js';

/** A file or link as it was listed. */
interface Listed {
  folder: SourceFolder;
  name: string;
  size: number;
  modified: number;
}

async function isOpenForWriting(path: Buffer): Promise<boolean> {
  const fd = await system.open(path, READ_NO_LINK);
  return (
    (await addon()
      .findWriter(fd)
      .finally(() => system.close(fd))) === true
  );
}

/** Removes each file and link of the source once the receiver has stored it. Paths are in Latin-1. */
export class Removal {
  readonly #options: CopyOptions;
  readonly #tell: (fault: TransferRecord<'problem'>) => void;
  /** By their paths from the top of the transfer. */
  readonly #listed = new Map<string, Listed>();
  readonly #prefixes = [''];
  /** Removing one name changes what a walk finds under another, if it follows links or counts them. */
  readonly #deferred: Listed[] = [];

  constructor(options: CopyOptions, tell: (fault: TransferRecord<'problem'>) => void) {
    this.#options = options;
    this.#tell = tell;
  }

  /** Takes each entry of the walk in turn. */
  follow(found: Found): void {
    const { record, folder } = found;
    const prefix = this.#prefixes.at(-1) ?? '';
    if (record.kind === 'folder') this.#prefixes.push(`${prefix}${asLatin1(record.name)}/`);
    if (record.kind === 'leave') this.#prefixes.pop();
    if (!folder) return;
    const add = (name: string, size: number, modified: number) =>
      this.#listed.set(prefix + name, { folder, name, size, modified });
    if (record.kind === 'link') add(asLatin1(record.name), record.target.length, record.modified);
    const files = filesOf(found);
    files?.names.forEach((name, row) => add(name, files.table.sizeAt(row), files.table.modifiedAt(row)));
  }

  /** The receiver can have nothing removed that was not listed. Unless it `mayGo`, the source stays. */
  async stored(path: string, mayGo?: (version: string) => boolean): Promise<void> {
    const listed = this.#listed.get(path);
    if (!listed) throw protocolError('it claims to have stored something that was not listed');
    this.#listed.delete(path);
    if (mayGo?.(`${listed.size} ${listed.modified} ${path}`) === false) return;
    if (this.#options.hardLinks || this.#options.copyLinks) this.#deferred.push(listed);
    else await this.#remove(listed);
  }

  /** Call once everything has arrived. */
  async finish(): Promise<void> {
    // A link must be looked at while what it leads to is still there.
    const unchanged = [];
    for (const listed of this.#deferred)
      if (await this.#attempt(listed, () => this.#check(listed))) unchanged.push(listed);
    for (const listed of unchanged)
      await this.#attempt(listed, () => system.unlink(listed.folder.pathOf(listed.name)));
  }

  async #remove(listed: Listed): Promise<void> {
    await this.#attempt(listed, async () => {
      await this.#check(listed);
      await system.unlink(listed.folder.pathOf(listed.name));
    });
  }

  async #check({ folder, name, size, modified }: Listed): Promise<void> {
    const path = folder.pathOf(name);
    const own = await system.lstat(path);
    if (!own) return;
    if (own.isFile() && (await isOpenForWriting(path)))
      throw new SourceError('a program has it open for writing');
    const stats = await (this.#options.copyLinks ? system.stat(path) : system.lstat(path));
    await folder.confirm();
    if (!stats || Number(stats.size) !== size || attributesOf(stats).modified !== modified)
      throw new SourceError('it has changed since it was listed');
  }

  async #attempt({ folder, name }: Listed, work: () => Promise<void>): Promise<boolean> {
    try {
      await work();
      return true;
    } catch (error) {
      if (!isMissing(error))
        this.#tell(
          problem('failed', folder.shownPathOf(name), `it was copied, but not removed: ${reasonOf(error)}`),
        );
      return false;
    }
  }
}
