import { lstat, realpath } from 'node:fs/promises';
import { basename } from 'node:path';
import { reasonOf } from './file-system.js';

export interface Source {
  path: Buffer;
  /** What it is called at the receiver. */
  name: Buffer;
}

// Latin-1 maps bytes to characters one to one.
const lastComponent = (path: Buffer) => Buffer.from(basename(path.toString('latin1')), 'latin1');

async function sourceAt(path: Buffer): Promise<Source> {
  try {
    await lstat(path);
    const name = lastComponent(path);
    if (!/^\.{0,2}$/.test(name.toString())) return { path, name };
    return { path, name: lastComponent(await realpath(path, 'buffer')) };
  } catch (cause) {
    throw new Error(`Cannot send "${path.toString()}": ${reasonOf(cause)}.`, { cause });
  }
}

/** Names each path and sorts them, as the protocol requires. Rejects what is missing or would collide. */
export async function resolveSources(paths: readonly Buffer[]): Promise<Source[]> {
  const sources = await Promise.all(paths.map(sourceAt));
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
