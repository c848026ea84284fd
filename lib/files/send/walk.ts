import type { BigIntStats } from 'node:fs';
import type { Readable } from 'node:stream';
import { setFlagsFromString } from 'node:v8';
import { statFiles } from '../fs/batches.js';
import { FileRun, LONGEST_RUN } from '../protocol/file-run.js';
import {
  asLatin1,
  attributesOf,
  factsOf,
  fromLatin1,
  identityOf,
  joinPath,
  reasonOf,
} from '../fs/file-system.js';
import type { Exclusion } from '../patterns.js';
import { DEEPEST_FOLDER, type TransferRecord, problem } from '../protocol/records.js';
import type { SourcePath } from './sources.js';
import { system } from '../fs/system-calls.js';

const HUGE_FOLDER = 50_000;
const NO_SUCH_FILE = 'no such file or directory (ENOENT)';

/** What a walk meets. */
export interface Found {
  /** What to tell the receiver. */
  record: TransferRecord<'file' | 'files' | 'link' | 'folder' | 'leave' | 'omitted' | 'problem'>;
  /** Where it is at the sender. For `files`, where their folder is. */
  path: Buffer;
  /** Set where the content is to come from a pipe. */
  stream?: Readable;
}

/** Whether a folder's identity is that of the one being received into. Copying that into itself would never end. */
export type DestinationTest = (identity: string) => boolean;

/** What a transfer copies. */
export interface Tree {
  readonly sources: readonly SourcePath[];
  readonly copyLinks: boolean;
  outline(): Promise<TransferRecord<'begin'>>;
  /** Yields the entries depth first, in order of name, a few at a time. */
  walk(isDestination: DestinationTest): AsyncIterable<Found[]> | Iterable<Found[]>;
}

/** Why a source failed, in words that make sense at either end. */
export function whyUnreadable(error: unknown): string {
  return `the sender cannot read it: ${reasonOf(error)}`;
}

/** How a file is described to the receiver. */
export function fileRecord(name: Buffer, stats: BigIntStats): TransferRecord<'file'> {
  return { kind: 'file', name, ...factsOf(stats) };
}

/** One file of a run, as if it had been found by itself. */
export function foundIn(
  folder: Buffer,
  run: FileRun,
  row: number,
): Found & { record: TransferRecord<'file'> } {
  const record = run.at(row);
  return { record, path: joinPath(folder, record.name) };
}

/** The same entries, with no runs. */
export function oneByOne(found: Found): Found[] {
  if (found.record.kind !== 'files') return [found];
  const run = new FileRun(found.record);
  return run.names.map((_, row) => foundIn(found.path, run, row));
}

const failure = (path: Buffer, reason: string): Found => ({ path, record: problem('failed', path, reason) });

/** The names in one folder of the transfer, and the paths that each comes from. Several sources may merge. */
interface Listing {
  names: readonly string[];
  pathsOf(name: string): Buffer[];
  /** Set where all the names come from this one folder. */
  folder?: Buffer;
}

/** Where a walk is. */
interface Position {
  /** From the top of the transfer, with a final slash unless it is empty. */
  prefix: string;
  /** The identities of the folders that it is in. */
  ancestors: readonly string[];
  isDestination: DestinationTest;
}

/** One name, examined. A folder also has its identity, and every path that it merges. */
interface Examined {
  found: Found[];
  folder?: { name: string; identity: string; sources: SourcePath[] };
}

/** Files, folders and links on disk. */
export class DiskTree implements Tree {
  readonly sources: readonly SourcePath[];
  readonly copyLinks: boolean;
  readonly #excludes: Exclusion;
  /** So that two walks that are in one huge folder hold its names once. */
  readonly #hugeFolders = new Map<string, WeakRef<readonly string[]>>();

  constructor(sources: readonly SourcePath[], copyLinks: boolean, excludes: Exclusion = () => false) {
    this.sources = sources;
    this.copyLinks = copyLinks;
    this.#excludes = excludes;
    // V8 would let garbage grow to several times a huge folder's names. Once they are read, this is too late.
    setFlagsFromString('--heap-growing-percent=30');
  }

  async outline(): Promise<TransferRecord<'begin'>> {
    for (const { path, name } of this.sources) {
      const stats = name ? undefined : await system.stat(path).catch(() => undefined);
      if (stats?.isDirectory()) return { kind: 'begin', holds: 'more', top: attributesOf(stats) };
    }
    const kinds = [];
    for (const source of this.sources) {
      for await (const group of this.#walkTop([source], () => false)) {
        const records = group.flatMap(oneByOne).map(({ record }) => record);
        kinds.push(...records.map(({ kind }) => kind).filter((kind) => !/leave|problem/.test(kind)));
        if (kinds.length > 1) return { kind: 'begin', holds: 'more' };
      }
    }
    return { kind: 'begin', holds: kinds[0] === 'folder' ? 'empty folder' : kinds[0] ? 'file' : 'nothing' };
  }

  walk(isDestination: DestinationTest): AsyncGenerator<Found[]> {
    return this.#walkTop(this.sources, isDestination);
  }

  /** In order. */
  async #namesIn(path: Buffer): Promise<readonly string[]> {
    const names = this.#hugeFolders.get(asLatin1(path))?.deref() ?? (await system.readdir(path)).sort();
    if (names.length >= HUGE_FOLDER) this.#hugeFolders.set(asLatin1(path), new WeakRef(names));
    return names;
  }

  async *#walkTop(sources: readonly SourcePath[], isDestination: DestinationTest): AsyncGenerator<Found[]> {
    const { listing, failures } = await list(sources, (path) => this.#namesIn(path));
    yield failures;
    yield* this.#walkFolder(listing, { prefix: '', ancestors: [], isDestination });
  }

  async *#walkFolder(listing: Listing, position: Position): AsyncGenerator<Found[]> {
    for (let start = 0; start < listing.names.length; start += LONGEST_RUN.files) {
      const examined = await this.#examineAll(
        listing.names.slice(start, start + LONGEST_RUN.files),
        listing,
        position,
      );
      let group: Found[] = [];
      for (const { found, folder } of examined) {
        if (!folder) {
          group.push(...found);
          continue;
        }
        const inner = await list(folder.sources, (path) => this.#namesIn(path));
        group.push(...inner.failures);
        if (inner.failures.length === folder.sources.length) continue;
        yield [...group, ...found];
        yield* this.#walkFolder(inner.listing, {
          prefix: `${position.prefix}${folder.name}/`,
          ancestors: [...position.ancestors, folder.identity],
          isDestination: position.isDestination,
        });
        group = [{ path: Buffer.alloc(0), record: { kind: 'leave' } }];
      }
      yield group;
    }
  }

  /** Regular files that follow each other in one folder come as runs, which cost far less. */
  async #examineAll(names: string[], listing: Listing, position: Position): Promise<Examined[]> {
    const { folder } = listing;
    const alone = (name: string) => this.#merge(name, listing.pathsOf(name), position);
    if (!folder) return Promise.all(names.map(alone));
    const table = await statFiles(asLatin1(joinPath(folder, Buffer.of())), names, this.copyLinks);
    const examined: Promise<Examined>[] = [];
    for (let start = 0, end = 0; start < names.length; start = end) {
      for (let size = 0, name; (name = names[end]) !== undefined; end++) {
        size += name.length;
        if (!table.has(end) || size > LONGEST_RUN.names || this.#excludes(position.prefix + name, false))
          break;
      }
      if (end === start) {
        examined.push(alone(names[end++] ?? ''));
      } else {
        const record = FileRun.record(names.slice(start, end), table, start);
        examined.push(Promise.resolve({ found: [{ path: folder, record }] }));
      }
    }
    return Promise.all(examined);
  }

  /** Where sources share a name, their folders merge and outrank the rest. Otherwise the first wins. */
  async #merge(name: string, paths: Buffer[], position: Position): Promise<Examined> {
    const failures: Found[] = [];
    let chosen: Examined | undefined;
    for (const path of paths) {
      const next = await this.#examine(name, path, position);
      if (next.folder && chosen?.folder) chosen.folder.sources.push(...next.folder.sources);
      else if (next.found[0]?.record.kind === 'problem') failures.push(...next.found);
      else if (next.folder || !chosen?.found.length) chosen = next;
    }
    return failures.length > 0
      ? { ...chosen, found: [...failures, ...(chosen?.found ?? [])] }
      : (chosen ?? { found: [] });
  }

  async #examine(
    text: string,
    path: Buffer,
    { prefix, ancestors, isDestination }: Position,
  ): Promise<Examined> {
    const name = fromLatin1(text);
    const only = (found: Found) => ({ found: [found] });
    const omit = (reason: string): Examined => ({
      found: [
        { path, record: { kind: 'omitted', name } },
        { path, record: problem('skipped', path, reason) },
      ],
    });
    let stats: BigIntStats | undefined;
    try {
      stats = await (this.copyLinks ? system.stat(path) : system.lstat(path));
      if (!stats && !(await system.lstat(path))) return only(failure(path, whyUnreadable(NO_SUCH_FILE)));
      if (this.#excludes(prefix + text, stats?.isDirectory() ?? false)) return { found: [] };
      if (!stats) return only(failure(path, 'it is a link that leads nowhere'));
      if (stats.isFile()) return only({ path, record: fileRecord(name, stats) });
      if (stats.isSymbolicLink()) {
        return only({
          path,
          record: { kind: 'link', name, target: await system.readlink(path), ...attributesOf(stats) },
        });
      }
    } catch (error) {
      return this.#excludes(prefix + text, false) ? { found: [] } : only(failure(path, whyUnreadable(error)));
    }
    if (!stats.isDirectory()) {
      const type = stats.isFIFO() ? 'named pipe' : stats.isSocket() ? 'socket' : 'device';
      return omit(`it is a ${type}; only files, folders and links are copied`);
    }
    const identity = identityOf(stats);
    if (isDestination(identity)) return omit('it is the folder being received into');
    if (this.copyLinks && ancestors.includes(identity)) {
      return only(failure(path, 'it is a link to a folder that holds it; exclude it, or leave out -L'));
    }
    if (ancestors.length === DEEPEST_FOLDER) {
      return only(failure(path, `it is more than ${DEEPEST_FOLDER} folders deep`));
    }
    return {
      found: [{ path, record: { kind: 'folder', name, ...attributesOf(stats) } }],
      folder: { name: text, identity, sources: [{ path, name: undefined }] },
    };
  }
}

async function list(
  sources: readonly SourcePath[],
  read: (path: Buffer) => Promise<readonly string[]>,
): Promise<{ listing: Listing; failures: Found[] }> {
  const failures: Found[] = [];
  const namesIn = (path: Buffer) =>
    read(path).catch((error: unknown) => {
      failures.push(failure(path, whyUnreadable(error)));
      return [];
    });
  const [first] = sources;
  if (sources.length === 1 && first && !first.name) {
    // The common case holds only the names, so that a huge folder costs little memory.
    const names = await namesIn(first.path);
    const pathsOf = (name: string) => [joinPath(first.path, fromLatin1(name))];
    return { listing: { names, pathsOf, folder: first.path }, failures };
  }
  const paths = new Map<string, Buffer[]>();
  const add = (name: string, path: Buffer) => paths.set(name, [...(paths.get(name) ?? []), path]);
  for (const { path, name } of sources) {
    if (name) add(asLatin1(name), path);
    else for (const each of await namesIn(path)) add(each, joinPath(path, fromLatin1(each)));
  }
  return { listing: { names: [...paths.keys()].sort(), pathsOf: (name) => paths.get(name) ?? [] }, failures };
}

/** One file whose content comes from a pipe, and whose size is known only at its end. */
export function streamTree(stream: Readable, mode: number): Tree {
  const name = Buffer.from('-');
  const now = Date.now() * 1000;
  const record = {
    kind: 'file',
    name,
    mode,
    modified: now,
    changed: now,
    user: 0,
    group: 0,
    size: 0,
    isStream: true,
  } as const;
  return {
    sources: [],
    copyLinks: false,
    outline: async () => ({ kind: 'begin', holds: 'stream' }),
    walk: () => [[{ record, path: name, stream }]],
  };
}
