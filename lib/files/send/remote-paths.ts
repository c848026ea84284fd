import { homedir } from 'node:os';
import { codeOf } from '../../api/errors.js';
import { addon } from '../../binding/addon.js';
import { asLatin1, fromLatin1, reasonOf } from '../fs/file-system.js';
import { system } from '../fs/system-calls.js';
import type { CopyOptions } from '../options.js';
import { compileWildcard, hasWildcard } from '../patterns.js';
import { sourcesToSync } from './sources.js';

// No shell sees a remote path, so the far end expands it as one would. Paths are in Latin-1.

const HOME = /^~([^/]*)/;
const ESCAPED = /\\([*?[\]\\])/g;

const shown = (path: string) => `"${fromLatin1(path).toString()}"`;

/** A path that could not be looked into, and so may hide some matches. */
export interface Unreadable {
  path: string;
  error: unknown;
}

/** Replaces a leading "~" or "~user". Throws for a user who does not exist, unless a file has that very name. */
export async function expandHome(path: string): Promise<string> {
  const [start, user] = HOME.exec(path) ?? [];
  if (start === undefined) return path;
  const home = user ? addon().findUser(fromLatin1(user).toString())?.home : homedir();
  if (home !== undefined) return asLatin1(Buffer.from(home)) + path.slice(start.length);
  if (await system.lstat(fromLatin1(start))) return path;
  throw new Error(`${shown(start)} names no user. For a file of that name, put "./" before it.`);
}

/** The paths that exist and match, in order. What it cannot look into is added to `unreadable`. */
async function findMatches(pattern: string, unreadable: Unreadable[]): Promise<string[]> {
  const miss = (path: string) => (error: unknown) => {
    if (!['ENOENT', 'ENOTDIR'].includes(codeOf(error) ?? '')) unreadable.push({ path, error });
    return undefined;
  };
  let found = [''];
  /** What follows the last wildcard so far. */
  let plain = '';
  for (const [part] of pattern.matchAll(/\/+|[^/]+/g)) {
    if (!hasWildcard(part)) {
      plain += part;
      continue;
    }
    const matches = compileWildcard(part);
    const folders = found.map((path) => path + plain);
    [found, plain] = [[], ''];
    for (const folder of folders) {
      const names = await system.readdir(fromLatin1(folder || '.')).catch(miss(folder || '.'));
      for (const name of names ?? []) if (matches(name)) found.push(folder + name);
    }
  }
  if (plain === '') return found;
  const existing = [];
  for (const path of found.map((each) => each + plain))
    if (await system.lstat(fromLatin1(path)).catch(miss(path))) existing.push(path);
  return existing;
}

/** Expands the sources of a pull. A wildcard that matches nothing stands for itself. */
export async function expandSources(typed: readonly string[]) {
  const unreadable: Unreadable[] = [];
  const paths: string[][] = [];
  for (const each of typed) {
    const path = await expandHome(each);
    const matches = hasWildcard(path) ? await findMatches(path, unreadable) : [];
    paths.push(matches.length > 0 ? matches : [path]);
  }
  return { paths: paths.flat(), unreadable };
}

/** Expands the destination of a push. Throws unless a wildcard matches exactly one path. */
export async function expandDestination(typed: string): Promise<string> {
  const path = await expandHome(typed);
  if (!hasWildcard(path)) return path;
  const unreadable: Unreadable[] = [];
  const matches = await findMatches(path, unreadable);
  const [[match], [hidden]] = [matches, unreadable];
  if (hidden)
    throw new Error(`Cannot expand ${shown(path)}: ${shown(hidden.path)}: ${reasonOf(hidden.error)}.`);
  if (matches.length > 1)
    throw new Error(`The destination ${shown(path)} matches ${matches.length} paths. Name one of them.`);
  if (match !== undefined) return match;
  // Brackets are common in real names, and a star or a question mark is not.
  if (!/[*?]/.test(path.replace(ESCAPED, ''))) return path.replace(ESCAPED, '$1');
  throw new Error(
    `The destination ${shown(path)} matches nothing. If * or ? is part of its name, put a backslash before that.`,
  );
}

function testOfName(pattern: string): (name: string) => boolean {
  const matches = compileWildcard(pattern);
  return (name) => name === pattern || matches(name);
}

/** Whether a far end may send an entry, given its path from the top, which for the top itself is empty. */
export type Expectation = (path: string, isImplied: boolean, isExcluded?: boolean) => boolean;

/** What a far end may send when it is asked for these remote paths, which it expands. */
export function expectationOf(typed: readonly string[], options: CopyOptions): Expectation {
  const isExpanded = options.fileList === undefined;
  // Only the far end knows what its home folder is called.
  const namesHome = (path: string) =>
    path.startsWith('~') && (options.relative ? !path.includes('/./') : !path.includes('/'));
  if (isExpanded && typed.some(namesHome))
    return (_, isImplied, isExcluded) => !isExcluded || (isImplied && options.relative);
  const asked = new Set<string>();
  const above = new Set(['']);
  const patterns: ((name: string) => boolean)[][] = [];
  for (const path of sourcesToSync(typed, options).flatMap(({ paths }) => paths)) {
    const names = path.split('/').filter(Boolean);
    asked.add(names.join('/'));
    for (let depth = 1; depth < names.length; depth++) above.add(names.slice(0, depth).join('/'));
    if (isExpanded && hasWildcard(path)) patterns.push(names.map(testOfName));
  }
  // What is excluded may come only as a folder on the way to a path that was named.
  return (path, isImplied, isExcluded) => {
    if (isImplied && above.has(path)) return true;
    if (!isExcluded) {
      if (asked.has('') || asked.has(path)) return true;
      for (let end = 0; (end = path.indexOf('/', end + 1)) > 0;)
        if (asked.has(path.slice(0, end))) return true;
    }
    const names = path.split('/');
    return patterns.some(
      (tests) =>
        (names.length < tests.length ? isImplied : !isExcluded && path !== '') &&
        tests.every((test, depth) => depth >= names.length || test(names[depth] ?? '')),
    );
  };
}
