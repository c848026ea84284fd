import { protocolError } from '../../api/errors.js';
import { addon } from '../../binding/addon.js';
import { READ_NO_LINK, asLatin1, attributesOf, fingerprintOf, reasonOf } from '../fs/file-system.js';
import { system } from '../fs/system-calls.js';
import { type TransferRecord, problem } from '../protocol/records.js';
import { SourceError, type SourceFolder, isMissing } from './source-folder.js';
import { type Found, type Tree, filesOf } from './tree.js';

/** A file or link as it was listed. */
interface Listed {
  folder: SourceFolder;
  name: string;
  size: number;
  modified: number;
}

const inUse = () => new SourceError('a program had it open for writing');

async function isOpenForWriting(path: Buffer): Promise<boolean> {
  const fd = await system.open(path, READ_NO_LINK);
  try {
    return (await addon().findWriter(fd)) === true;
  } finally {
    await system.close(fd);
  }
}

/** Removes each file and link of the source once the receiver has stored it. Paths are in Latin-1. */
export class Removal {
  readonly #followsLinks: boolean;
  readonly #mayRemove: ((version: string) => boolean) | undefined;
  /** By their paths from the top of the transfer. */
  readonly #listed = new Map<string, Listed>();
  readonly #prefixes = [''];
  /** Set where removing one name would change what the walk finds under another. These then go at the end. */
  readonly #deferred: Listed[] | undefined;
  readonly #faults: TransferRecord<'problem'>[] = [];

  constructor({ options, mayRepeat }: Tree, mayRemove?: (version: string) => boolean) {
    this.#followsLinks = options.copyLinks;
    this.#mayRemove = mayRemove;
    this.#deferred = mayRepeat || options.hardLinks ? [] : undefined;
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

  /** The receiver can have nothing removed that was not listed. */
  async stored(record: TransferRecord<'stored'>): Promise<void> {
    const path = asLatin1(record.path);
    const listed = this.#listed.get(path);
    if (!listed) throw protocolError('it claims to have stored something that was not listed');
    this.#listed.delete(path);
    if (!(await this.#attempt(listed, () => this.#checkIsCopied(listed, record)))) return;
    if (this.#mayRemove?.(`${listed.size} ${listed.modified} ${path}`) === false) return;
    if (this.#deferred) this.#deferred.push(listed);
    else await this.#remove([listed]);
  }

  /** Call once everything has arrived. Resolves to what could not be removed. */
  async finish(): Promise<TransferRecord<'problem'>[]> {
    await this.#remove(this.#deferred ?? []);
    return this.#faults;
  }

  async #remove(entries: readonly Listed[]): Promise<void> {
    // A link must be looked at while what it leads to is still there.
    const unchanged = [];
    for (const listed of entries)
      if (await this.#attempt(listed, () => this.#checkIsUnchanged(listed))) unchanged.push(listed);
    for (const listed of unchanged)
      await this.#attempt(listed, () => system.unlink(listed.folder.pathOf(listed.name)));
  }

  /** What the receiver found in place may be the source itself. */
  async #checkIsCopied({ folder, name }: Listed, { fingerprint }: TransferRecord<'stored'>): Promise<void> {
    if (folder.namesInUse?.has(name)) throw inUse();
    if (!fingerprint) return;
    const stats = await system.lstat(folder.pathOf(name));
    if (stats && fingerprintOf(stats) === fingerprint)
      throw new SourceError('the destination has the very same file');
  }

  async #checkIsUnchanged({ folder, name, size, modified }: Listed): Promise<void> {
    const path = folder.pathOf(name);
    const own = await system.lstat(path);
    if (!own) return;
    if (own.isFile() && (await isOpenForWriting(path))) throw inUse();
    const stats = await (this.#followsLinks ? system.stat(path) : system.lstat(path));
    await folder.confirm();
    if (!stats || Number(stats.size) !== size || attributesOf(stats).modified !== modified)
      throw new SourceError('it has changed since it was listed');
  }

  async #attempt({ folder, name }: Listed, work: () => Promise<void>): Promise<boolean> {
    try {
      await work();
      return true;
    } catch (error) {
      const reason = `it was copied, but not removed: ${reasonOf(error)}`;
      if (!isMissing(error)) this.#faults.push(problem('failed', folder.shownPathOf(name), reason));
      return false;
    }
  }
}
