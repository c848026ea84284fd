import { readdir } from 'node:fs/promises';
import { join } from 'node:path';
import { asLatin1, fromLatin1 } from '../fs/file-system.js';
import { system } from '../fs/system-calls.js';
import type { Exclusion } from '../patterns.js';
import { MAX_LINKS } from './sources.js';

// Paths here are in Latin-1. What cannot be read is passed over, since the walk reports it.

/** Something that is copied, with no link on the way to it. */
export interface ResolvedSource {
  path: string;
  /** The links on the way to it. Those on the way to the source before may be left out. */
  aliases: string[];
  /** Where it is copied to, from the top of the destination. */
  landing: string;
}

export const statOf = (path: string) => system.lstat(fromLatin1(path)).catch(() => undefined);

/** Where `path` leads from the real folder `from`, if anywhere. Each link that it passes is added to `links`. */
export async function follow(
  from: string | undefined,
  path: string,
  links: string[],
): Promise<string | undefined> {
  let place = path.startsWith('/') ? '/' : from;
  for (const name of path.split('/')) {
    if (place === undefined || links.length > MAX_LINKS) return undefined;
    const next = join(place, name);
    const stats = await statOf(next);
    const target =
      stats?.isSymbolicLink() && (await system.readlink(fromLatin1(next)).catch(() => undefined));
    if (target) links.push(next);
    place = target ? await follow(place, asLatin1(target), links) : stats && next;
  }
  return place;
}

/** What the links below a source lead to, if it is a folder. It enters none of the `seen` folders, and adds to them. */
export async function* followedLinks(
  { path, landing }: Omit<ResolvedSource, 'aliases'>,
  excludes: Exclusion,
  seen: Set<string>,
): AsyncGenerator<ResolvedSource> {
  if (seen.has(path)) return;
  const entries = await readdir(fromLatin1(path), { encoding: 'buffer', withFileTypes: true }).catch(
    () => [],
  );
  for (const entry of entries.filter((each) => each.isSymbolicLink() || each.isDirectory())) {
    const name = asLatin1(entry.name);
    const inner = { path: join(path, name), landing: join(landing, name) };
    if (excludes(inner.landing, true) && (entry.isDirectory() || excludes(inner.landing, false))) continue;
    const aliases: string[] = [];
    const end = entry.isDirectory() ? inner.path : await follow(path, name, aliases);
    if (end === undefined) continue;
    if (end !== inner.path) {
      // Only a link can lead back, so only the folders that have one need be remembered.
      seen.add(path);
      yield { ...inner, path: end, aliases };
    }
    yield* followedLinks({ ...inner, path: end }, excludes, seen);
  }
}
