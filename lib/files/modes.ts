import { integer, oneOf, optional, shape } from '../common/schema.js';

// The changes of mode that rsync's --chmod takes.

const ALL_BITS = 0o7777;
const EXECUTE = 0o111;
const ITEM = /^([ugoaDF]*)(?:([0-7]+)|([-+=])(?:([ugo])|([rwxXst]*)))$/;
const BITS_OF_LETTER: Partial<Record<string, number>> = {
  ...{ u: 0o4700, g: 0o2070, o: 0o1007, a: ALL_BITS },
  ...{ r: 0o444, w: 0o222, x: EXECUTE, X: EXECUTE, s: 0o6000, t: 0o1000 },
};

const bits = integer(0, ALL_BITS);

/** Checks a change that a peer has sent. */
export const checkModeChange = shape({
  only: optional(oneOf('file', 'folder')),
  /** These bits are cleared first. */
  clears: bits,
  /** Then these are set, or cleared too if it `removes`. */
  bits,
  removes: oneOf(true, false),
  /** Limits `bits` to those that one class has: the user at 6, the group at 3, or others at 0. */
  copiesFrom: optional(oneOf(0, 3, 6)),
  /** Makes executable only a folder, or a file that someone could execute. */
  keepsPlain: oneOf(true, false),
});

/** One item of --chmod. */
export type ModeChange = ReturnType<typeof checkModeChange>;

const bitsOf = (letters: string) =>
  Array.from(letters).reduce((sum, each) => sum | (BITS_OF_LETTER[each] ?? 0), 0);

/** Reads an item such as "Dg+s", "go=" or "F644". Undefined if it is none. */
export function parseModeChange(item: string, umask: number): ModeChange | undefined {
  const [, who, octal, operator, source, what = ''] = ITEM.exec(item) ?? [];
  if (who === undefined || (who.includes('D') && who.includes('F'))) return undefined;
  const only = who.includes('D') ? 'folder' : who.includes('F') ? 'file' : undefined;
  const named = bitsOf(who);
  const plain = { only, removes: operator === '-', keepsPlain: what.includes('X') } as const;
  if (octal !== undefined) {
    const mode = parseInt(octal, 8);
    return named === 0 && mode <= ALL_BITS ? { ...plain, clears: ALL_BITS, bits: mode } : undefined;
  }
  const classes = named || ALL_BITS;
  const allowed = (named || ~umask) & 0o777;
  if (source !== undefined) {
    const copiesFrom = source === 'u' ? 6 : source === 'g' ? 3 : 0;
    return { ...plain, clears: operator === '=' ? classes : 0, bits: allowed, copiesFrom };
  }
  // Unlike chmod(1), rsync takes a bare "s" as setuid, and "t" as sticky whoever is named.
  const special = bitsOf(what) & ((named & 0o6000 || 0o4000) | 0o1000);
  const clears = operator === '=' ? (classes & 0o777) | (special ? named & 0o6000 : 0) : 0;
  return { ...plain, clears, bits: (bitsOf(what) & allowed) | special };
}

/** The mode that a file or folder is taken to have at the source. */
export function changeMode(original: number, isFolder: boolean, changes: readonly ModeChange[]): number {
  let mode = original;
  for (const { only, clears, bits, removes, copiesFrom, keepsPlain } of changes) {
    if (only === (isFolder ? 'file' : 'folder')) continue;
    let chosen = copiesFrom === undefined ? bits : bits & (((mode >> copiesFrom) & 7) * EXECUTE);
    if (keepsPlain && !removes && !isFolder && (original & EXECUTE) === 0) chosen &= ~EXECUTE;
    mode = removes ? mode & ~chosen : (mode & ~clears) | chosen;
  }
  return mode;
}
