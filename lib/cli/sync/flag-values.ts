import { readFileSync } from 'node:fs';
import { fromLatin1, reasonOf } from '../../files/fs/file-system.js';
import { type ModeChange, parseModeChange } from '../../files/modes.js';
import { type GivenOption, UsageError } from '../command-line.js';

// The values of rsync's flags. All text here is Latin-1: a byte a character. Each reader throws a UsageError.

const SIZE = /^(\d+\.?\d*|\.\d+)(?:([bkmgtp])(i?b)?)?([-+]1)?$/i;
const BYTE_ORDER_MARK = /^\xef\xbb\xbf/;

const shown = (text: string) => `"${fromLatin1(text).toString()}"`;

/** The error for a value that its flag cannot take. */
export function badValue({ name, value }: GivenOption, expected: string): UsageError {
  return new UsageError(`--${name} takes ${expected}, not ${shown(value)}.`);
}

/** Bytes, from such as "1.5M". "MB" counts in thousands, and a bare number in `unit`. */
export function parseSize(given: GivenOption, unit: 'b' | 'k'): number {
  const [, number, letter = unit, suffix = '', offset = 0] = SIZE.exec(given.value) ?? [];
  const base = suffix.toLowerCase() === 'b' ? 1000 : 1024;
  const size = Math.floor(Number(number) * base ** 'bkmgtp'.indexOf(letter.toLowerCase())) + Number(offset);
  if (size >= 0) return Math.min(size, Number.MAX_SAFE_INTEGER);
  throw badValue(given, 'a size such as 500K, 1.5M or 2GB');
}

/** Undefined where times are to be compared exactly, which rsync spells as a negative number. */
export function parseSeconds(given: GivenOption): number | undefined {
  if (!/^-?\d{1,9}$/.test(given.value)) throw badValue(given, 'a whole number of seconds');
  return given.value.startsWith('-') ? undefined : Number(given.value);
}

/** The items of --chmod. */
export function parseModeChanges(given: GivenOption): ModeChange[] {
  return given.value.split(',').map((item) => {
    const change = parseModeChange(item, process.umask());
    if (!change) throw badValue(given, 'changes such as go-w or D755,F644');
    return change;
  });
}

/** The entries of a list file, or of standard input for "-". Only lines can be blank, or comments. */
export function readList({ name, value }: GivenOption, endsWithNul: boolean): string[] {
  let text: string;
  try {
    text = readFileSync(value === '-' ? 0 : fromLatin1(value), 'latin1');
  } catch (error) {
    const remedy = /^[^/]*:/.test(value) ? ' The list must be on this host.' : '';
    throw new UsageError(`--${name} cannot read ${shown(value)}: ${reasonOf(error)}.${remedy}`);
  }
  if (endsWithNul) return text.split('\0').filter(Boolean);
  if (text.includes('\0')) {
    throw new UsageError(
      `The list ${shown(value)} holds NUL bytes. If they end its entries, add --from0. If it is UTF-16, save it as UTF-8.`,
    );
  }
  return text
    .split(/[\r\n]/)
    .map((line) => line.replace(BYTE_ORDER_MARK, ''))
    .filter((line) => !/^(?:[#;]|[ \t]*$)/.test(line));
}

/** A list of patterns. One with a stray blank would match nothing, and so protect nothing from --delete. */
export function readPatterns(given: GivenOption, endsWithNul: boolean): string[] {
  if (endsWithNul) return readList(given, true);
  const patterns = readList(given, false).filter((line) => !/^[ \t]+#/.test(line));
  const padded = patterns.find((line) => /^[ \t]|[ \t]$/.test(line));
  if (padded === undefined) return patterns;
  throw new UsageError(
    `The pattern ${shown(padded)} in ${shown(given.value)} begins or ends with a blank. Remove that, or write it as [ ] if it is part of the name.`,
  );
}
