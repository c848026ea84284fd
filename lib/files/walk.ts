import type { BigIntStats } from 'node:fs';
import { lstat, readdir, readlink } from 'node:fs/promises';
import { identityOf, joinPath, reasonOf } from './file-system.js';
import { readAhead } from './read-ahead.js';
import {
  type Attributes,
  DEEPEST_FOLDER,
  type FolderRecord,
  KEPT_MODE_BITS,
  type LinkRecord,
  type ProblemRecord,
  problem,
} from './records.js';
import type { Source } from './sources.js';

const LOOKUPS_AT_ONCE = 16;

export type FoundFile = { kind: 'file'; size: number } & Source;
export type Found = FoundFile | FolderRecord | LinkRecord | ProblemRecord | { kind: 'leave' };

export function attributesFrom(name: Buffer, stats: BigIntStats): Attributes {
  return {
    name,
    mode: Number(stats.mode) & KEPT_MODE_BITS,
    accessed: Number(stats.atimeNs / 1000n),
    modified: Number(stats.mtimeNs / 1000n),
  };
}

export function whyUnreadable(error: unknown): string {
  return `the sender cannot read it: ${reasonOf(error)}`;
}

async function examine({ path, name }: Source, destination: string | undefined): Promise<Found> {
  try {
    const stats = await lstat(path, { bigint: true });
    if (stats.isFile()) return { kind: 'file', path, name, size: Number(stats.size) };
    if (stats.isSymbolicLink()) {
      return { kind: 'link', ...attributesFrom(name, stats), target: await readlink(path, 'buffer') };
    }
    if (identityOf(stats) === destination) {
      return problem('skipped', path, 'it is the folder being received into');
    }
    if (stats.isDirectory()) return { kind: 'folder', ...attributesFrom(name, stats) };
    const type = stats.isFIFO() ? 'named pipe' : stats.isSocket() ? 'socket' : 'device';
    return problem('skipped', path, `it is a ${type}; only files, folders and links are copied`);
  } catch (error) {
    return problem('failed', path, whyUnreadable(error));
  }
}

/**
 * Yields trees depth first, in order of name. `destination` identifies the receiver's folder when that
 * is on this host, since copying it into itself would never end.
 */
export async function* walk(
  sources: readonly Source[],
  destination: string | undefined,
  depth = 0,
): AsyncGenerator<Found> {
  const examined = readAhead(sources, LOOKUPS_AT_ONCE, async (source) => ({
    path: source.path,
    found: await examine(source, destination),
  }));
  for await (const { path, found } of examined) {
    if (found.kind !== 'folder') {
      yield found;
      continue;
    }
    if (depth === DEEPEST_FOLDER) {
      yield problem('failed', path, `it is more than ${DEEPEST_FOLDER} folders deep`);
      continue;
    }
    let names: Buffer[];
    try {
      names = await readdir(path, 'buffer');
    } catch (error) {
      yield problem('failed', path, whyUnreadable(error));
      continue;
    }
    names.sort((one, other) => one.compare(other));
    yield found;
    const children = names.map((name) => ({ name, path: joinPath(path, name) }));
    yield* walk(children, destination, depth + 1);
    yield { kind: 'leave' };
  }
}
