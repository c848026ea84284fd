import { setFlagsFromString } from 'node:v8';
import { isProbe } from '../destination/partial-files.js';
import { attributesOf, fromLatin1 } from '../fs/file-system.js';
import { system } from '../fs/system-calls.js';
import type { CopyOptions } from '../options.js';
import { compileExclusion } from '../patterns.js';
import { LONGEST_RUN } from '../protocol/file-run.js';
import type { TransferRecord } from '../protocol/records.js';
import { type Examined, Examiner, type Position, type Subfolder } from './examiner.js';
import { type Branch, Listing, joinBranches } from './listing.js';
import type { Unreadable } from './remote-paths.js';
import { SourceFolder, Vanished, isMissing, sourceProblem } from './source-folder.js';
import { type Source, type SourcePath, pathsOf } from './sources.js';
import type { DestinationTest, Found, Tree } from './tree.js';

/** Folders that are read ahead of the walk at each depth, if their lists of names take less than `SMALL_FOLDER` bytes. */
const FOLDERS_AHEAD = 4;
const SMALL_FOLDER = 128 * 1024;
/** Walks that are in a folder with this many names hold them once. */
const SHARED_NAMES = 2000;

/** Entries that a walk yields together. */
const GROUP_SIZE = 64;

/** What a walk has found, and not yet yielded. */
class Findings {
  readonly #group: Found[] = [];
  #size = 0;
  /** The optional folders that the walk is in, and has found nothing in so far. */
  readonly #withheld: Found[] = [];

  get isFull(): boolean {
    return this.#size >= GROUP_SIZE;
  }

  add(entries: readonly Found[]): void {
    for (const found of entries) {
      if (this.#withheld.length > 0 && found.record.kind !== 'problem')
        this.#group.push(...this.#withheld.splice(0));
      this.#group.push(found);
      this.#size += found.files?.names.length ?? 1;
    }
  }

  enter({ record, isOptional }: Subfolder): void {
    if (isOptional) this.#withheld.push({ record });
    else this.add([{ record }]);
  }

  leave(): void {
    if (!this.#withheld.pop()) this.add([{ record: { kind: 'leave' } }]);
  }

  take(): Found[] {
    this.#size = 0;
    return this.#group.splice(0);
  }
}

/** A folder of the transfer whose names have been read, and whose first entries are being examined. */
interface Opened {
  listing: Listing;
  position: Position;
  failures: Found[];
  first: Promise<Examined[]>;
}

/** A source whose folder has been found, or why it has not. */
type Top = { branch: Branch; top: TransferRecord<'begin'>['top'] } | Found;

/** Files, folders and links on disk. */
export class DiskTree implements Tree {
  readonly sources: Iterable<SourcePath>;
  readonly options: CopyOptions;
  readonly mayRepeat: boolean;
  readonly #examiner: Examiner;
  /** Found once, so that every walk sees the same folders. */
  readonly #tops: Promise<Top[]>;
  readonly #names = new Map<string, Promise<readonly string[]> | WeakRef<readonly string[]>>();

  /** `unreadable` has the paths that may hide more sources. */
  constructor(sources: readonly Source[], options: CopyOptions, unreadable: readonly Unreadable[] = []) {
    this.sources = { [Symbol.iterator]: () => pathsOf(sources) };
    this.options = options;
    this.mayRepeat = sources.length > 1 || options.copyLinks;
    const excludes = compileExclusion(options.rules);
    this.#examiner = new Examiner(options, excludes);
    // rsync takes the top that "./" implies as a folder named ".".
    this.#tops = findTops(sources, unreadable, !excludes('.', true));
    // V8 would let garbage grow to several times a huge folder's names. Once they are read, this is too late.
    setFlagsFromString('--heap-growing-percent=30');
  }

  async outline(): Promise<TransferRecord<'begin'>> {
    const tops = (await this.#tops).filter((each) => 'branch' in each);
    const { top } = tops.find(({ branch }) => branch.isWhole) ?? tops.find(({ top }) => top) ?? {};
    // A list that happens to have one line still fills a folder.
    if (top || this.options.fileList !== undefined) return { kind: 'begin', holds: 'more', top };
    const kinds = [];
    // As in rsync, two sources count as two even if they have one name.
    for (const { branch } of tops) {
      for (const path of branch.paths) {
        for await (const group of this.#walkTop([{ ...branch, paths: [path] }], () => false)) {
          const records = group.flatMap(({ record, files }) => files?.names.map(() => record) ?? record);
          kinds.push(...records.map(({ kind }) => kind).filter((kind) => !/leave|problem/.test(kind)));
          if (kinds.length > 1) return { kind: 'begin', holds: 'more' };
        }
      }
    }
    return { kind: 'begin', holds: kinds[0] === 'folder' ? 'empty folder' : kinds[0] ? 'file' : 'nothing' };
  }

  async *walk(isDestination: DestinationTest): AsyncGenerator<Found[]> {
    const tops = await this.#tops;
    yield tops.filter((each) => 'record' in each);
    yield* this.#walkTop(
      tops.flatMap((each) => ('branch' in each ? each.branch : [])),
      isDestination,
    );
  }

  async *#walkTop(branches: Branch[], isDestination: DestinationTest): AsyncGenerator<Found[]> {
    const findings = new Findings();
    const opened = await this.#open(branches, { prefix: '', ancestors: [], isDestination });
    findings.add(opened.failures);
    yield* this.#walkFolder(opened, findings);
    yield findings.take();
  }

  async *#walkFolder({ listing, position, first }: Opened, findings: Findings): AsyncGenerator<Found[]> {
    const { length } = listing.names;
    for (let start = 0, next = first; start < length;) {
      const entries = await next;
      if ((start += LONGEST_RUN.files) < length) next = this.#examine(listing, start, position);
      let open: ((subfolder: Subfolder) => Promise<Opened>) | undefined;
      for (const { found, subfolder } of entries) {
        findings.add(found);
        if (findings.isFull) yield findings.take();
        if (!subfolder) continue;
        const inner = await (open ??= this.#opener(entries, position))(subfolder);
        findings.add(inner.failures);
        if (inner.failures.length > 0 && inner.listing.names.length === 0) continue;
        findings.enter(subfolder);
        yield* this.#walkFolder(inner, findings);
        findings.leave();
      }
    }
  }

  /** Opens the folders among these entries, which must be asked for in turn, a few ahead. */
  #opener(entries: Examined[], { prefix, ancestors, isDestination }: Position) {
    const open = ({ name, identity, branches }: Subfolder) =>
      this.#open(branches, {
        prefix: `${prefix}${name}/`,
        ancestors: [...ancestors, identity],
        isDestination,
      });
    const waiting = entries.flatMap(({ subfolder }) =>
      subfolder && subfolder.size < SMALL_FOLDER ? subfolder : [],
    );
    const ahead = new Map<Subfolder, Promise<Opened>>();
    return (subfolder: Subfolder): Promise<Opened> => {
      for (const each of waiting.splice(0, FOLDERS_AHEAD - ahead.size)) ahead.set(each, open(each));
      const opened = ahead.get(subfolder) ?? open(subfolder);
      ahead.delete(subfolder);
      return opened;
    };
  }

  async #open(parts: readonly Branch[], position: Position): Promise<Opened> {
    const branches = joinBranches(parts);
    const contents = new Map<Branch, readonly string[]>();
    const failures: Found[] = [];
    for (const branch of branches.filter(({ isWhole }) => isWhole)) {
      try {
        contents.set(branch, await this.#namesIn(branch.folder));
      } catch (error) {
        failures.push({ record: sourceProblem(branch.folder.shownPathOf(), error) });
      }
    }
    const listing = new Listing(branches, contents);
    return { listing, position, failures, first: this.#examine(listing, 0, position) };
  }

  #examine(listing: Listing, start: number, position: Position): Promise<Examined[]> {
    return this.#examiner.examine(listing.names.slice(start, start + LONGEST_RUN.files), listing, position);
  }

  async #namesIn(folder: SourceFolder): Promise<readonly string[]> {
    const key = folder.identity;
    const known = this.#names.get(key);
    const shared = known instanceof WeakRef ? known.deref() : known;
    if (shared) return shared;
    const reading = readNames(folder);
    this.#names.set(key, reading);
    const names = await reading.finally(() => this.#names.delete(key));
    if (names.length >= SHARED_NAMES) this.#names.set(key, new WeakRef(names));
    return names;
  }
}

/** In order. A folder that has any is confirmed when they are examined. */
async function readNames(folder: SourceFolder): Promise<readonly string[]> {
  const all = await system.readdir(folder.pathOf()).catch(async (error: unknown) => {
    if (!isMissing(error)) throw error;
    await folder.confirm();
    throw new Vanished();
  });
  // A source may also be another host's destination, where that host is finding this out.
  const names = all.some(isProbe) ? all.filter((name) => !isProbe(name)) : all;
  if (names.length === 0) await folder.confirm();
  return names;
}

async function findTops(
  sources: readonly Source[],
  unreadable: readonly Unreadable[],
  mayImplyTop: boolean,
): Promise<Top[]> {
  const failure = (path: string, error: unknown) => ({
    record: sourceProblem(fromLatin1(path || '.'), error),
  });
  const tops: Top[] = unreadable.map(({ path, error }) => failure(path, error));
  for (const source of sources) {
    const { paths, impliesTop } = source;
    try {
      const { folder, stats } = await SourceFolder.open(source.folder);
      const isWhole = paths.includes('');
      const top =
        isWhole || (impliesTop && mayImplyTop)
          ? { ...attributesOf(stats), isImplied: !isWhole || undefined }
          : undefined;
      tops.push({ branch: { folder, isWhole, paths, device: stats.dev }, top });
    } catch (error) {
      tops.push(failure(source.folder + (paths.length === 1 ? paths.join() : ''), error));
    }
  }
  return tops;
}
