import { realpath } from 'node:fs/promises';
import { hostname } from 'node:os';
import { basename, dirname, join, relative } from 'node:path';
import {
  asLatin1,
  bootId,
  factsOf,
  fingerprintOf,
  foldersAlong,
  fromLatin1,
  identityOf,
} from '../fs/file-system.js';
import { compileExclusion } from '../patterns.js';
import type { RecordStreamReader, RecordStreamWriter } from '../protocol/record-streams.js';
import { type TransferRecord, fitPath, outOfTurn } from '../protocol/records.js';
import { type ResolvedSource, follow, followedLinks, statOf } from './followed-links.js';
import { meansContents } from './sources.js';
import type { DestinationTest, Tree } from './tree.js';

// Paths here are in Latin-1.

/** The sources that are each looked at, and not only the folders above them. A list can name millions. */
const MAX_EXAMINED = 10_000;

type Ready = TransferRecord<'ready'>;

/** What a walk must stay out of. */
export interface Overlap {
  isDestination: DestinationTest;
  /** The source is the destination, so that there is nothing to list. */
  isTotal: boolean;
}

function isThisHost(ready: Ready): boolean {
  const ours = bootId();
  return ours && ready.bootId ? ready.bootId === ours : ready.host === hostname();
}

async function* resolveSources({ sources, options }: Tree): AsyncGenerator<ResolvedSource> {
  const here = await realpath('.', 'latin1').catch(() => undefined);
  let above: { typed: string; real: string | undefined } | undefined;
  for (const source of sources) {
    const [typed, landing] = [asLatin1(source.path), source.name ? asLatin1(source.name) : ''];
    const aliases: string[] = [];
    if (above?.typed !== dirname(typed))
      above = { typed: dirname(typed), real: await follow(here, dirname(typed), aliases) };
    const named = above.real && join(above.real, basename(typed));
    const path =
      options.copyLinks || meansContents(typed) ? await follow(above.real, basename(typed), aliases) : named;
    if (path) yield { path, aliases, landing };
  }
}

/**
 * Finds out whether the sources and the destination lie one within the other, on one host or on a file system that
 * two share. It tells the receiver what to keep its hands off.
 */
export async function findOverlap(
  tree: Tree,
  ready: Ready,
  listing: RecordStreamWriter,
  replies: RecordStreamReader,
): Promise<Overlap> {
  if (!ready.path) return { isDestination: () => false, isTotal: false };
  const isLocal = isThisHost(ready);
  // Some mounts, such as sshfs, make up inodes. A source that was taken for its copy, or for an extra, would be lost.
  const distrustsInodes = tree.options.removeSources || tree.options.deletes !== undefined;
  const theirFolders = foldersAlong(asLatin1(ready.path));
  // A link that is followed may lead into the destination from anywhere.
  const candidates = new Set(tree.options.copyLinks ? [asLatin1(ready.path)] : []);
  const guards: TransferRecord<'guard'>[] = [];
  let count = 0;
  for await (const { path } of resolveSources(tree)) {
    if (!candidates.has(dirname(path)))
      for (const folder of foldersAlong(dirname(path))) candidates.add(folder);
    const stats = count++ < MAX_EXAMINED ? await statOf(path) : undefined;
    if (!stats?.isDirectory()) continue;
    guards.push({ kind: 'guard', folder: isLocal ? identityOf(stats) : fingerprintOf(stats) });
    const depth = ready.inodes.lastIndexOf(String(stats.ino));
    if (distrustsInodes) candidates.add(path);
    if (depth >= 0) candidates.add(join(path, relative(theirFolders[depth] ?? '/', asLatin1(ready.path))));
  }

  let marked: TransferRecord<'marked'> | undefined;
  /** Unrelated file systems use the same inodes, and clones of one disk even have the same times. */
  async function identityIfDestination(path: string): Promise<string | undefined> {
    const stats = await statOf(path);
    const hasItsInode = String(stats?.ino) === ready.inodes.at(-1);
    if (!stats?.isDirectory() || !(hasItsInode || distrustsInodes)) return undefined;
    const identity = identityOf(stats);
    if (isLocal && identity === ready.folder) return identity;
    if (!marked) {
      await listing.write({ kind: 'mark' });
      const reply = await replies.next();
      if (Buffer.isBuffer(reply) || reply.kind !== 'marked') throw outOfTurn(reply);
      marked = reply;
    }
    const isSame = marked.name
      ? await statOf(join(path, asLatin1(marked.name)))
      : hasItsInode && factsOf(stats).changed === ready.changed;
    return isSame ? identity : undefined;
  }

  const identities = new Set(isLocal ? [ready.folder] : []);
  const places = [];
  for (const candidate of candidates) {
    const identity = await identityIfDestination(candidate);
    if (identity && places.push(candidate)) identities.add(identity);
  }
  for (const guard of guards) await listing.write(guard);
  let isTotal = false;
  for (const place of places) {
    for await (const guard of guardsWithin(place, tree)) {
      isTotal ||= !guard.path;
      await listing.write(guard);
    }
  }
  if (tree.options.copyLinks && !isTotal)
    for (const place of places)
      for await (const guard of guardsOfLinks(place, tree)) await listing.write(guard);
  return { isDestination: (identity) => identities.has(identity), isTotal };
}

/** These come before the listing, which might otherwise replace a file before it met the link to it. */
async function* guardsOfLinks(destination: string, tree: Tree): AsyncGenerator<TransferRecord<'guard'>> {
  const prefix = join(destination, '/');
  const [excludes, seen] = [compileExclusion(tree.options.rules), new Set([destination])];
  for await (const source of resolveSources(tree)) {
    for await (const { path, aliases, landing } of followedLinks(source, excludes, seen)) {
      for (const each of [...aliases, path]) {
        const within = each.startsWith(prefix) ? each.slice(prefix.length) : '';
        if (within) yield { kind: 'guard', path: fitPath(fromLatin1(within)), isItself: within === landing };
      }
    }
  }
}

async function* guardsWithin(destination: string, tree: Tree): AsyncGenerator<TransferRecord<'guard'>> {
  const prefix = join(destination, '/');
  /** The names at the top under which something would be written. */
  const others = new Set<string>();
  for await (const { path, landing } of resolveSources(tree)) {
    if (path === join(destination, landing)) continue;
    others.add(landing.split('/')[0] ?? '');
  }
  for await (const { path, aliases, landing } of resolveSources(tree)) {
    for (const alias of aliases.filter((each) => each.startsWith(prefix)))
      yield { kind: 'guard', path: fitPath(fromLatin1(alias.slice(prefix.length))) };
    if (path !== destination && !path.startsWith(prefix)) continue;
    const within = path.slice(prefix.length);
    const isAlone =
      within === '' ? others.size === 0 : !others.has('') && !others.has(within.split('/')[0] ?? '');
    const isItself = within === landing && isAlone;
    if (within === '' && !isItself) {
      throw new Error(
        `The destination is the source "${fromLatin1(path).toString()}" itself, which would be changed. Choose another destination.`,
      );
    }
    yield { kind: 'guard', path: within ? fitPath(fromLatin1(within)) : undefined, isItself };
  }
}
