import { isUtf8 } from 'node:buffer';
import { asLatin1, fromLatin1 } from '../fs/file-system.js';
import { Leftovers } from './partial-files.js';

const NOT_ASCII = /[\x80-\xff]/;

/** A name, in Latin-1, as a file system that ignores case and Unicode forms sees it. */
export function fold(name: string): string {
  if (!NOT_ASCII.test(name)) return name.toLowerCase();
  const bytes = fromLatin1(name);
  return isUtf8(bytes) ? asLatin1(Buffer.from(bytes.toString().normalize().toLowerCase())) : name;
}

/** What a folder held when a listing entered it, set against what the listing has. Names are in Latin-1. */
export class FolderNames {
  readonly leftovers: Leftovers;
  /** In order. Empty unless extras are sought. */
  readonly #held: readonly string[];
  readonly #isListed: Uint8Array;
  /** The folded names of the listing that found something under another spelling. */
  readonly #respelt = new Set<string>();

  constructor(folder: Buffer, names: readonly string[], seeksExtras: boolean) {
    this.leftovers = new Leftovers(folder, names);
    this.#held = seeksExtras ? names : [];
    this.#isListed = new Uint8Array(this.#held.length);
  }

  /** Call with all the names of the listing. */
  notice(names: readonly string[]): void {
    if (this.#held.length === 0 && this.leftovers.isEmpty) return;
    for (const name of names) {
      this.leftovers.notice(name);
      const index = this.#indexOf(name);
      if (index !== undefined) this.#isListed[index] = 1;
    }
  }

  /** Call where a name led to something. If case is ignored, deleting the old spelling would delete the copy. */
  found(name: string): void {
    if (this.#held.length > 0 && this.#indexOf(name) === undefined) this.#respelt.add(fold(name));
  }

  /** What it held and the listing does not, but for partial files that this copy goes on from or clears away. */
  extras(): string[] {
    return this.#held.filter(
      (name, index) =>
        !this.#isListed[index] && !this.#respelt.has(fold(name)) && !this.leftovers.isSuperseded(name),
    );
  }

  /** A binary search, since a set of a huge folder's names would double the memory that they take. */
  #indexOf(name: string): number | undefined {
    let low = 0;
    for (let high = this.#held.length; low < high;) {
      const middle = (low + high) >>> 1;
      if ((this.#held[middle] ?? '') < name) low = middle + 1;
      else high = middle;
    }
    return low < this.#held.length && this.#held[low] === name ? low : undefined;
  }
}
