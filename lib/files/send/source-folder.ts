import type { BigIntStats } from 'node:fs';
import { realpath } from 'node:fs/promises';
import { codeOf } from '../../api/errors.js';
import { fromLatin1, identityOf, reasonOf } from '../fs/file-system.js';
import { system } from '../fs/system-calls.js';
import { type TransferRecord, problem } from '../protocol/records.js';

/** A fault of one entry of the source, which the rest of the transfer survives. */
export class SourceError extends Error {}

/** An entry was there when its folder was read, and has gone since. That is usual in a folder that is in use. */
export class Vanished extends SourceError {
  constructor() {
    super('it was removed while the copy ran');
  }
}

/** What Node would throw where `system.stat` finds nothing. */
export const NO_SUCH_FILE = new Error('no such file or directory (ENOENT)');

/** Any error, in words that make sense at either end. */
export function unreadable(cause: unknown): SourceError {
  if (cause instanceof SourceError) return cause;
  return new SourceError(`the sender cannot read it: ${reasonOf(cause)}`, { cause });
}

/** The record that tells of it. */
export function sourceProblem(path: Buffer, error: unknown): TransferRecord<'problem'> {
  return problem(error instanceof Vanished ? 'vanished' : 'failed', path, unreadable(error).message);
}

/** Whether a call failed because its path leads nowhere. */
export const isMissing = (error: unknown): boolean => ['ENOENT', 'ENOTDIR'].includes(codeOf(error) ?? '');

/**
 * A folder of the source. Its entries are reached by path, so whoever has used one calls `confirm`. A copy
 * then never mixes two versions of a folder that is swapped for another. Paths that are text are in Latin-1.
 */
export class SourceFolder {
  /** With a final slash, unless it is empty. */
  readonly path: string;
  readonly identity: string;
  /** The files in it that had a writer when they were read, so that their copies may be out of date unseen. */
  namesInUse: Set<string> | undefined;
  /** The same path as the user would write it. */
  readonly #shown: string;
  /** Unset where the user named this folder, which must then stay. */
  readonly #parent: SourceFolder | undefined;

  private constructor(path: string, shown: string, stats: BigIntStats, parent?: SourceFolder) {
    this.path = path;
    this.identity = identityOf(stats);
    this.#shown = shown;
    this.#parent = parent;
  }

  /** The links in `shown` are followed once, so that moving one, such as "latest", does not disturb a copy. */
  static async open(shown: string): Promise<{ folder: SourceFolder; stats: BigIntStats }> {
    const real = shown && (await realpath(fromLatin1(shown), 'latin1').catch(() => shown));
    const path = real === '' || real.endsWith('/') ? real : `${real}/`;
    const stats = await system.stat(fromLatin1(path || '.'));
    if (!stats) throw NO_SUCH_FILE;
    return { folder: new SourceFolder(path, shown, stats), stats };
  }

  child(name: string, stats: BigIntStats, isNamed: boolean): SourceFolder {
    return new SourceFolder(
      `${this.path}${name}/`,
      `${this.#shown}${name}/`,
      stats,
      isNamed ? undefined : this,
    );
  }

  /** Without a name, the folder's own. */
  pathOf(name = ''): Buffer {
    return fromLatin1(this.path + name || '.');
  }

  /** The same for a message. */
  shownPathOf(name?: string): Buffer {
    return fromLatin1(name === undefined ? this.#shown.replace(/(?<=.)\/$/, '') || '.' : this.#shown + name);
  }

  /** Throws unless its path still leads to it. */
  async confirm(): Promise<void> {
    const stats = await system.stat(this.pathOf()).catch((error: unknown) => {
      if (!isMissing(error)) throw error;
    });
    if (stats && identityOf(stats) === this.identity) return;
    if (!stats && this.#parent) {
      await this.#parent.confirm();
      throw new Vanished();
    }
    const [folder, fate] = [this.shownPathOf().toString(), stats ? 'replaced' : 'removed'];
    throw new SourceError(`the folder "${folder}" was ${fate} while the copy ran; run it again`);
  }
}
