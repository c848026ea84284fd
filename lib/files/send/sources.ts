import { lstat, realpath } from 'node:fs/promises';
import { basename, dirname, normalize, resolve } from 'node:path';
import { asLatin1, fromLatin1, reasonOf } from '../fs/file-system.js';
import { system } from '../fs/system-calls.js';
import type { CopyOptions } from '../options.js';

// What the paths on a command line mean. Paths that are text are in Latin-1: a byte a character.

/** The kernel's own limit on links that lead to links. */
export const MAX_LINKS = 40;

/** Paths that the user named, all within one folder. */
export interface Source {
  /** As it was typed, with a final slash. Empty for the working folder. */
  folder: string;
  /** Each lands under the same path at the receiver. A final slash, or nothing at all, asks for a folder's contents. */
  paths: string[];
  /** Set where a path began with "./", which gives the folder's own mode and time to the destination. */
  impliesTop?: boolean;
}

/** Whether `path` is a link to an open descriptor, as /dev/stdin and a shell's <(command) are. */
export async function namesDescriptor(path: Buffer): Promise<boolean> {
  try {
    for (let hops = 0; hops < MAX_LINKS && (await system.lstat(path))?.isSymbolicLink(); hops++) {
      const folder = await realpath(fromLatin1(dirname(asLatin1(path))), 'latin1');
      if (/^\/proc\/\d+(\/task\/\d+)?\/fd$/.test(folder)) return true;
      path = fromLatin1(resolve(folder, asLatin1(await system.readlink(path))));
    }
  } catch {
    // The copy itself reports a path that cannot be followed.
  }
  return false;
}

/** Copying such a link would report success for data that never left. */
export async function refuseDescriptor(path: Buffer, copyLinks: boolean): Promise<void> {
  if (!(await namesDescriptor(path))) return;
  if (copyLinks && (await system.stat(path))?.isFile()) return;
  throw new Error(
    `"${path.toString()}" stands for an open pipe or file, and only a link to it would arrive. Pipe the data to "pindown sync - HOST:FILE", or save it to a file and send that.`,
  );
}

/** Whether rsync takes this path to mean what is in a folder: "folder/", "folder/." and "..". */
export function meansContents(path: string): boolean {
  return /(^|\/)\.{0,2}$/.test(path);
}

const withSlash = (folder: string) => (folder === '' || folder.endsWith('/') ? folder : `${folder}/`);

/** Where the part of a path begins that -R keeps. */
const startOfRelative = (path: string) =>
  path.includes('/./') ? path.indexOf('/./') + 3 : Number(path.startsWith('/'));

/** Splits a path into the folder that stays behind, and the rest. */
function split(path: string, isRelative: boolean): [folder: string, rest: string] {
  if (!isRelative) {
    const start = meansContents(path) ? path.length : path.lastIndexOf('/') + 1;
    return [withSlash(path.slice(0, start)), path.slice(start)];
  }
  const start = startOfRelative(path);
  const names = path
    .slice(start)
    .split('/')
    .filter((name) => name !== '' && name !== '.');
  if (names.includes('..')) {
    throw new Error(
      `With -R, "${fromLatin1(path).toString()}" would lead out of the destination. Put "/./" after its last "..", to mark where the part to keep begins.`,
    );
  }
  return [path.slice(0, start), meansContents(path) ? withSlash(names.join('/')) : names.join('/')];
}

/** Only neighbours are grouped, since the first of two with one name wins. */
function addPath(sources: Source[], folder: string, path: string): Source {
  let source = sources.at(-1);
  if (source?.folder !== folder) sources.push((source = { folder, paths: [] }));
  source.paths.push(path);
  return source;
}

function group(paths: Iterable<string>, isRelative: boolean, base = ''): Source[] {
  const sources: Source[] = [];
  for (const path of paths) {
    const [folder, rest] = split(path, isRelative);
    const source = addPath(sources, base + folder, rest);
    if (isRelative && path.startsWith('./', folder.length)) source.impliesTop = true;
  }
  return sources;
}

/** An entry of --files-from, which cannot lead above its folder. */
function confine(entry: string): string {
  if (!/(?:^|\/)\.\.(?:\/|$)/.test(entry)) return entry.replace(/^\/+/, '');
  return normalize(`/${entry}`).slice(1);
}

/** The paths of `pindown sync`, as rsync reads them. */
export function sourcesToSync(
  paths: readonly string[],
  { relative, fileList }: Pick<CopyOptions, 'relative' | 'fileList'>,
): Source[] {
  if (fileList === undefined) return group(paths, relative);
  const entries = fileList.split('\0').filter(Boolean).map(confine);
  return paths.flatMap((path) => group(entries, relative, withSlash(path)));
}

/** The path that `pindown send` copies for one that was typed: always a name, and never a folder's contents. */
async function pathToSend(typed: Buffer, copyLinks: boolean): Promise<string> {
  await refuseDescriptor(typed, copyLinks);
  try {
    await lstat(typed);
  } catch (cause) {
    throw new Error(`Cannot send "${typed.toString()}": ${reasonOf(cause)}.`, { cause });
  }
  const path = asLatin1(typed);
  if (!/^\.{0,2}$/.test(basename(path))) return path;
  const real = await realpath(typed, 'latin1');
  if (real === '/') throw new Error('The root folder has no name to land under. Send what is in it.');
  return real;
}

/** The paths of `pindown send`: each lands under its last component. Rejects what is missing or would collide. */
export async function sourcesToSend(typed: readonly Buffer[], copyLinks: boolean): Promise<Source[]> {
  const pathOfName = new Map<string, Buffer>();
  const sources: Source[] = [];
  for (const each of typed) {
    const path = await pathToSend(each, copyLinks);
    const name = basename(path);
    const other = pathOfName.get(name);
    if (other) {
      throw new Error(
        `"${other.toString()}" and "${each.toString()}" would land under the same name. Send a folder that holds both, or rename one.`,
      );
    }
    pathOfName.set(name, each);
    // A final slash stays, so that "link/" is the folder that the link names.
    addPath(sources, path.slice(0, path.lastIndexOf(name)), path.endsWith('/') ? `${name}/` : name);
  }
  return sources;
}

/** A path that the user named, and where it lands below the top of the transfer, unless it is the top itself. */
export interface SourcePath {
  path: Buffer;
  name: Buffer | undefined;
}

/** Each named path in turn. They are made on demand, since a wildcard or a list can name millions. */
export function* pathsOf(sources: readonly Source[]): Generator<SourcePath> {
  for (const { folder, paths } of sources) {
    for (const path of paths)
      yield {
        path: fromLatin1(folder + path || '.'),
        name: path ? fromLatin1(path.replace(/\/$/, '')) : undefined,
      };
  }
}
