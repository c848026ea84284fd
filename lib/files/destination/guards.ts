import type { BigIntStats } from 'node:fs';
import { protocolError } from '../../api/errors.js';
import { asLatin1, fingerprintOf, identityOf } from '../fs/file-system.js';
import type { TransferRecord } from '../protocol/records.js';

/** Bytes of memory that guards may take, and roughly what one takes besides its path. */
const MAX_HELD = 2 ** 27;
const GUARD_SIZE = 100;

/** The sources that lie in the destination, where nothing may be written or deleted. Paths are in Latin-1. */
export class Guards {
  readonly #paths = new Map<string, 'itself' | 'source'>();
  readonly #folders = new Set<string>();
  #held = 0;

  get isEmpty(): boolean {
    return this.#paths.size === 0;
  }

  add({ path, isItself, folder }: TransferRecord<'guard'>): void {
    this.#held += GUARD_SIZE + (path?.length ?? folder?.length ?? 0);
    if (this.#held > MAX_HELD) throw protocolError('it named too many sources that lie in the destination');
    if (folder) this.#folders.add(folder);
    else this.#paths.set(path ? asLatin1(path) : '', isItself ? 'itself' : 'source');
  }

  /** 'itself' where a source would be copied onto itself, and 'source' where something else would. */
  at(path: string): 'itself' | 'source' | undefined {
    return this.#paths.get(path);
  }

  /** Whether an entry is a source. One that is reached through a mount of its own is known only by its inode. */
  covers(path: string, stats: BigIntStats): boolean {
    if (this.#paths.has(path)) return true;
    return (
      stats.isDirectory() && [identityOf(stats), fingerprintOf(stats)].some((each) => this.#folders.has(each))
    );
  }
}
