import type { BigIntStats } from 'node:fs';
import { statFiles } from '../fs/batches.js';
import { attributesOf, factsOf, fingerprintOf, fromLatin1, identityOf } from '../fs/file-system.js';
import { system } from '../fs/system-calls.js';
import type { CopyOptions } from '../options.js';
import type { Exclusion } from '../patterns.js';
import { FileRun, LONGEST_RUN } from '../protocol/file-run.js';
import { DEEPEST_FOLDER, type EntryType, type TransferRecord, problem } from '../protocol/records.js';
import type { Branch, NameClaim, Listing } from './listing.js';
import {
  NO_SUCH_FILE,
  SourceError,
  type SourceFolder,
  Vanished,
  isMissing,
  sourceProblem,
} from './source-folder.js';
import type { DestinationTest, Found } from './tree.js';

/** Where a walk is. */
export interface Position {
  /** From the top of the transfer, in Latin-1, with a final slash unless it is empty. */
  prefix: string;
  /** The identities of the folders that it is in. */
  ancestors: readonly string[];
  isDestination: DestinationTest;
}

/** A folder to descend into. */
export interface Subfolder {
  name: string;
  record: TransferRecord<'folder'>;
  identity: string;
  branches: Branch[];
  /** It is listed only if something in it is. */
  isOptional: boolean;
  /** Of its list of names on the disk. */
  size: number;
}

/** What one name, or a run of them, turned out to be. */
export interface Examined {
  found: Found[];
  subfolder?: Subfolder;
  /** Set where one entry takes the name. */
  identity?: string;
}

const nothing = (): Examined => ({ found: [] });
const fault = (path: Buffer, error: unknown): Examined => ({
  found: [{ record: sourceProblem(path, error) }],
});
const omitted = (name: string, facts?: { type: EntryType; size: number }): Found => ({
  record: { kind: 'omitted', name: fromLatin1(name), ...facts },
});

/** Looks at the entries of the source, and applies the options that choose among them. Names are in Latin-1. */
export class Examiner {
  readonly #options: CopyOptions;
  readonly #excludes: Exclusion;
  readonly #linkGroups = new Map<string, number>();

  constructor(options: CopyOptions, excludes: Exclusion) {
    this.#options = options;
    this.#excludes = excludes;
  }

  /** Examines some of the names of a listing. A fault comes as a record, so it does not reject. */
  async examine(names: readonly string[], listing: Listing, position: Position): Promise<Examined[]> {
    const parts: Promise<Examined[]>[] = [];
    for (let start = 0, end = 1; start < names.length; start = end++) {
      const name = names[start] ?? '';
      const claims = listing.claimsOn(name);
      while (end < names.length && listing.claimsOn(names[end] ?? '') === claims) end++;
      const [claim, rival] = claims;
      if (claim && !rival) parts.push(this.#examineClaim(names.slice(start, end), claim, position));
      else parts.push(this.#merge(name, claims, position).then((merged) => [merged]));
    }
    return parts.length === 1 && parts[0] ? parts[0] : (await Promise.all(parts)).flat();
  }

  async #examineClaim(names: string[], claim: NameClaim, position: Position): Promise<Examined[]> {
    const { folder } = claim.branch;
    try {
      const examined = await Promise.all(
        names.length > 1
          ? await this.#examineTogether(names, claim, position)
          : names.map((name) => this.#examineAlone(name, claim, position)),
      );
      await folder.confirm();
      return examined;
    } catch (error) {
      return [fault(folder.shownPathOf(), error)];
    }
  }

  /** Regular files that follow each other come as runs, which cost far less. */
  async #examineTogether(
    names: string[],
    claim: NameClaim,
    position: Position,
  ): Promise<Promise<Examined>[]> {
    const { folder } = claim.branch;
    const { copyLinks, hardLinks } = this.#options;
    const table = await statFiles(folder.path, names, copyLinks);
    const joinsRun = (row: number, name: string) =>
      table.has(row) &&
      this.#admitsSize(table.sizeAt(row)) &&
      !(hardLinks && table.linksAt(row) > 1) &&
      !this.#excludes(position.prefix + name, false);
    const examined: Promise<Examined>[] = [];
    for (let start = 0, end = 0; start < names.length; start = end) {
      for (let size = 0, name; (name = names[end]) !== undefined; end++) {
        size += name.length;
        if (size > LONGEST_RUN.names || !joinsRun(end, name)) break;
      }
      if (end > start) {
        const files = { names: names.slice(start, end), table: table.slice(start, end) };
        const record = FileRun.record(files.names, table, start);
        examined.push(Promise.resolve({ found: [{ record, folder, files }] }));
        continue;
      }
      const name = names[end++] ?? '';
      if (!table.has(start) || !this.#excludes(position.prefix + name, false))
        examined.push(this.#examineAlone(name, claim, position));
    }
    return examined;
  }

  #admitsSize(size: number): boolean {
    const { minSize = 0, maxSize = Infinity } = this.#options;
    return size >= minSize && size <= maxSize;
  }

  /** Where sources share a name, their folders merge and outrank the rest. Otherwise the first wins. */
  async #merge(name: string, claims: readonly NameClaim[], position: Position): Promise<Examined> {
    const rivals: (Examined & { folder: SourceFolder })[] = [];
    for (const claim of claims) {
      const [examined = nothing()] = await this.#examineClaim([name], claim, position);
      rivals.push({ ...examined, folder: claim.branch.folder });
    }
    const winner =
      rivals.find(({ subfolder }) => subfolder) ??
      rivals.find(({ identity }) => identity) ??
      rivals.find(({ found }) => found[0]?.record.kind === 'omitted');
    const merged = winner?.subfolder;
    const found: Found[] = [];
    for (const rival of rivals.filter((each) => each !== winner)) {
      const { subfolder, identity, folder } = rival;
      found.push(...rival.found.filter(({ record }) => record.kind === 'problem'));
      if (merged && subfolder) {
        merged.branches.push(...subfolder.branches);
        merged.size += subfolder.size;
        merged.isOptional &&= subfolder.isOptional;
        merged.record.isImplied &&= subfolder.record.isImplied;
      } else if (winner && identity && identity !== winner.identity) {
        const reason = `"${winner.folder.shownPathOf(name).toString()}" lands under the same name; add -R to keep their folders`;
        found.push({ record: problem('skipped', folder.shownPathOf(name), reason) });
      }
    }
    return { ...winner, found: [...found, ...(winner?.found ?? [])] };
  }

  async #examineAlone(name: string, claim: NameClaim, position: Position): Promise<Examined> {
    const { folder } = claim.branch;
    const path = folder.pathOf(name);
    const isExcluded = (isFolder: boolean) => this.#excludes(position.prefix + name, isFolder);
    try {
      // A final slash follows a link, and refuses anything but a folder.
      const stats = await (claim.paths
        ? system.stat(folder.pathOf(`${name}/`))
        : this.#options.copyLinks
          ? system.stat(path)
          : system.lstat(path));
      if (stats?.isDirectory()) return this.#examineFolder(name, stats, claim, position, isExcluded(true));
      if (!stats && (claim.paths || !(await system.lstat(path))))
        throw claim.isNamed ? NO_SUCH_FILE : new Vanished();
      if (isExcluded(false)) return nothing();
      if (!stats) throw new SourceError('it is a link that leads nowhere');
      return { found: await this.#describe(name, stats, folder), identity: identityOf(stats) };
    } catch (error) {
      if (!claim.isNamed && isExcluded(false)) return nothing();
      // It may be a folder that was excluded because it cannot be reached.
      if (!claim.isNamed && isExcluded(true)) return { found: [omitted(name)] };
      const { found } = fault(folder.shownPathOf(name), error);
      // Its copy stays until a later run, when it is clear whether it is being replaced.
      return { found: error instanceof Vanished ? [omitted(name), ...found] : found };
    }
  }

  /** Anything but a folder. */
  async #describe(name: string, stats: BigIntStats, folder: SourceFolder): Promise<Found[]> {
    const size = Number(stats.size);
    if (stats.isFile()) {
      if (!this.#admitsSize(size)) return [omitted(name, { type: 'file', size })];
      const linkGroup = this.#linkGroupOf(stats);
      return [{ folder, record: { kind: 'file', name: fromLatin1(name), ...factsOf(stats), linkGroup } }];
    }
    if (stats.isSymbolicLink()) {
      if (!this.#options.links) return [omitted(name, { type: 'link', size })];
      const target = await system.readlink(folder.pathOf(name)).catch((error: unknown) => {
        throw isMissing(error) ? new Vanished() : error;
      });
      const end = await system.stat(folder.pathOf(name)).catch(() => undefined);
      const link = { name: fromLatin1(name), target, referent: end && fingerprintOf(end) };
      return [{ folder, record: { kind: 'link', ...link, ...attributesOf(stats) } }];
    }
    const type = stats.isFIFO() ? 'named pipe' : stats.isSocket() ? 'socket' : 'device';
    const reason = `it is a ${type}; only files, folders and links are copied`;
    return [omitted(name), { record: problem('skipped', folder.shownPathOf(name), reason) }];
  }

  #linkGroupOf(stats: BigIntStats): number | undefined {
    if (!this.#options.hardLinks || stats.nlink < 2) return undefined;
    // In a folder that is in use, a removed file's inode may go to a new one.
    const key = `${identityOf(stats)}:${stats.mtimeNs}`;
    if (!this.#linkGroups.has(key)) this.#linkGroups.set(key, this.#linkGroups.size);
    return this.#linkGroups.get(key);
  }

  #examineFolder(
    name: string,
    stats: BigIntStats,
    { branch, isNamed, paths: named }: NameClaim,
    { ancestors, isDestination }: Position,
    isExcluded: boolean,
  ): Examined {
    const { recursive, copyLinks, oneFileSystem, pruneEmptyFolders } = this.#options;
    // As in rsync, no pattern keeps out a folder that is only on the way to a named path.
    const paths = named?.filter((path) => path !== '') ?? [];
    const isWanted = !isExcluded && (named?.includes('') ?? true);
    if (!isWanted && paths.length === 0) return nothing();
    const device = isNamed ? stats.dev : branch.device;
    const isMountPoint = oneFileSystem > 0 && stats.dev !== device;
    if (isMountPoint && oneFileSystem > 1) return nothing();
    const isWhole = isWanted && (recursive || named !== undefined) && !isMountPoint;
    const folder = branch.folder.child(name, stats, isNamed);
    const { identity } = folder;
    if (isWhole && isDestination(identity)) {
      const record = problem('skipped', folder.shownPathOf(), 'it is the folder being received into');
      return { found: [omitted(name), { record }] };
    }
    if (copyLinks && !isNamed && ancestors.includes(identity))
      throw new SourceError('it is a link to a folder that holds it; exclude it, or leave out -L');
    if (ancestors.length === DEEPEST_FOLDER)
      throw new SourceError(`it is more than ${DEEPEST_FOLDER} folders deep`);
    const { mode, modified, user, group } = attributesOf(stats);
    const isImplied = !isWhole || undefined;
    const record = {
      kind: 'folder' as const,
      name: fromLatin1(name),
      mode,
      modified,
      user,
      group,
      isImplied,
    };
    const isOptional = pruneEmptyFolders || !isWanted;
    const branches = [{ folder, isWhole, paths, device }];
    return {
      found: [],
      subfolder: { name, record, identity, branches, isOptional, size: Number(stats.size) },
    };
  }
}
