import { lstat, realpath } from 'node:fs/promises';
import { homedir } from 'node:os';
import { basename, dirname, resolve } from 'node:path';
import { asLatin1, fromLatin1, reasonOf } from '../fs/file-system.js';
import { compileWildcard, hasWildcard } from '../patterns.js';
import { system } from '../fs/system-calls.js';

/** The kernel's own limit on links that lead to links. */
const MAX_LINKS = 40;

/** A path that the user named. */
export interface SourcePath {
  path: Buffer;
  /** What it is called at the receiver. Unset where it stands for its contents, as "folder/" does. */
  name: Buffer | undefined;
}

const lastComponent = (path: Buffer) => fromLatin1(basename(asLatin1(path)));

/** Whether `path` is a link to an open descriptor, as /dev/stdin and a shell's <(command) are. */
async function namesDescriptor(path: Buffer): Promise<boolean> {
  for (let hops = 0; hops < MAX_LINKS && (await system.lstat(path))?.isSymbolicLink(); hops++) {
    const folder = await realpath(fromLatin1(dirname(asLatin1(path))), 'latin1');
    if (/^\/proc\/\d+(\/task\/\d+)?\/fd$/.test(folder)) return true;
    path = fromLatin1(resolve(folder, asLatin1(await system.readlink(path))));
  }
  return false;
}

/** Copying such a link would report success for data that never left. */
async function refuseDescriptor(path: Buffer, copyLinks: boolean): Promise<void> {
  if (!(await namesDescriptor(path).catch(() => false))) return;
  if (copyLinks && (await system.stat(path))?.isFile()) return;
  throw new Error(
    `"${path.toString()}" stands for an open pipe or file, and only a link to it would arrive. Pipe the data to "pindown sync - HOST:FILE", or save it to a file and send that.`,
  );
}

async function sourceToSend(path: Buffer, copyLinks: boolean): Promise<{ path: Buffer; name: Buffer }> {
  await refuseDescriptor(path, copyLinks);
  try {
    await lstat(path);
    const name = lastComponent(path);
    if (!/^\.{0,2}$/.test(name.toString())) return { path, name };
    return { path, name: lastComponent(await realpath(path, 'buffer')) };
  } catch (cause) {
    throw new Error(`Cannot send "${path.toString()}": ${reasonOf(cause)}.`, { cause });
  }
}

/** The paths of `pindown send`: each lands under its last component. Rejects what is missing or would collide. */
export async function sourcesToSend(paths: readonly Buffer[], copyLinks: boolean): Promise<SourcePath[]> {
  const sources = await Promise.all(paths.map((path) => sourceToSend(path, copyLinks)));
  sources.sort((one, other) => one.name.compare(other.name));
  sources.forEach(({ path, name }, index) => {
    if (name.length === 0) throw new Error('The root folder has no name to land under. Send what is in it.');
    const previous = sources[index - 1];
    if (previous?.name.equals(name)) {
      throw new Error(
        `"${previous.path.toString()}" and "${path.toString()}" would land under the same name. Send a folder that holds both, or rename one.`,
      );
    }
  });
  return sources;
}

/** Whether rsync takes this path to mean what is in a folder: "folder/", "folder/." and "..". */
export function meansContents(path: Buffer): boolean {
  return /(^|\/)\.{0,2}$/.test(asLatin1(path));
}

/** The paths of `pindown sync`, as rsync reads them. */
export async function sourcesToSync(paths: readonly Buffer[], copyLinks: boolean): Promise<SourcePath[]> {
  for (const path of paths) await refuseDescriptor(path, copyLinks);
  return paths.map((path) => ({ path, name: meansContents(path) ? undefined : lastComponent(path) }));
}

/** Expands a leading "~", which no shell has seen in a remote path. */
export function expandHome(path: Buffer): Buffer {
  return /^~(\/|$)/.test(asLatin1(path)) ? Buffer.concat([Buffer.from(homedir()), path.subarray(1)]) : path;
}

/** Expands the wildcards of a remote path as a shell would. One that matches nothing stands for itself. */
export async function expandWildcards(path: Buffer): Promise<Buffer[]> {
  if (!hasWildcard(asLatin1(path))) return [path];
  let found = [''];
  for (const [part] of asLatin1(path).matchAll(/\/+|[^/]+/g)) {
    const expand = async (prefix: string) => {
      if (!hasWildcard(part)) return [prefix + part];
      const names = await system.readdir(fromLatin1(prefix || '.')).catch(() => []);
      return names.filter(compileWildcard(part)).map((name) => prefix + name);
    };
    found = (await Promise.all(found.map(expand))).flat();
  }
  const matches: Buffer[] = [];
  for (const each of found.sort().map(fromLatin1)) {
    if (await system.lstat(each).catch(() => undefined)) matches.push(each);
  }
  return matches.length > 0 ? matches : [path];
}

/** Whether a far end that was asked for `paths` may put `name` at the top of the destination. */
export function wasAskedFor(paths: readonly Buffer[], name: Buffer): boolean {
  return paths.some((path) => {
    if (meansContents(path) || asLatin1(path) === '~') return true;
    const last = lastComponent(path);
    return last.equals(name) || compileWildcard(asLatin1(last))(asLatin1(name));
  });
}
