import { fromLatin1 } from '../fs/file-system.js';
import { system } from '../fs/system-calls.js';
import type { Folder } from './folder.js';
import { fold } from './folder-names.js';

/** With this many names held, it is worth asking whether the folder ignores case at all. */
const MANY_NAMES = 10_000;
/** Bytes of a name that fit after that of a probe. */
const PROBED_LENGTH = 128;
const MAY_FOLD = /[A-Z\x80-\xff]/;

const lowerCase = (name: string) => fromLatin1(name).toString().toLowerCase();

/**
 * Finds the names of a listing that one folder cannot tell apart, as on exFAT, where one would silently replace
 * the other. Only names that folding changes are held, since they are listed before the form that they fold to.
 */
export class Spellings {
  readonly #folder: Folder;
  readonly #byFolded = new Map<string, string>();
  readonly #ignores: { case?: boolean; form?: boolean } = {};

  constructor(folder: Folder) {
    this.#folder = folder;
  }

  /** False where these names need not be given to `rivalOf`. */
  mayClash(names: readonly string[]): boolean {
    return this.#ignores.case !== false && (this.#byFolded.size > 0 || MAY_FOLD.test(names.join()));
  }

  /** Takes the next name, in Latin-1. Returns another that may be the same to the folder, for `clashes` to judge. */
  rivalOf(name: string): string | undefined {
    if (this.#ignores.case === false) return undefined;
    const folded = MAY_FOLD.test(name) ? fold(name) : name;
    const rival = this.#byFolded.size > 0 ? this.#byFolded.get(folded) : undefined;
    if (rival !== undefined || folded === name) return rival;
    this.#byFolded.set(folded, name);
    return this.#byFolded.size === MANY_NAMES ? folded : undefined;
  }

  /** Whether `name` would land on `rival`, which was listed before it. */
  async clashes(name: string, rival: string): Promise<boolean> {
    const aspect = lowerCase(name) === lowerCase(rival) ? 'case' : 'form';
    const ignores = (this.#ignores[aspect] ??= await this.#equates(name, rival));
    if (this.#ignores.case === false) this.#byFolded.clear();
    return ignores && this.#byFolded.get(fold(name)) === rival;
  }

  async #equates(one: string, other: string): Promise<boolean> {
    const folder = this.#folder;
    const exists = async (name: string) => Boolean(await system.lstat(folder.pathOf(fromLatin1(name))));
    const [hasOne, hasOther] = [await exists(one), await exists(other)];
    if (hasOne !== hasOther) return false;
    const held = hasOne ? ((await folder.list().catch(() => undefined)) ?? []) : [];
    if (held.includes(one) && held.includes(other)) return false;
    if (folder.policy.options.dryRun) return hasOne;
    // What the two have in common is left out, up to the start of a character.
    let start = 0;
    while (one[start] === other[start]) start++;
    while (start > 0 && (one.charCodeAt(start) & 0xc0) === 0x80) start--;
    const rest = (name: string) => name.slice(start, start + PROBED_LENGTH);
    return (await folder.withProbe(rest(one), (stem) => exists(stem + rest(other)))) ?? false;
  }
}
