import { isUtf8 } from 'node:buffer';

/** Controls, line and paragraph separators, and the marks that reorder text. */
const UNPRINTABLE = /[\p{Cc}\p{Zl}\p{Zp}\p{Bidi_Control}]/gu;
const SHORT_ESCAPES: Partial<Record<string, string>> = { '\n': '\\n', '\r': '\\r', '\t': '\\t' };

const hex = (value: number, digits: number) => value.toString(16).padStart(digits, '0');

/** Text that a terminal shows rather than obeys. The escapes are JSON's, so JSON stays JSON. */
export function printable(text: string): string {
  return text.replace(UNPRINTABLE, (found) => SHORT_ESCAPES[found] ?? `\\u${hex(found.charCodeAt(0), 4)}`);
}

/** A path as text, with \xNN for each byte that is not UTF-8. */
export function printablePath(path: Buffer): string {
  let text = '';
  for (let at = 0; at < path.length;) {
    const length = [1, 2, 3, 4].find((each) => isUtf8(path.subarray(at, at + each)));
    text += length ? path.toString('utf8', at, at + length) : `\\x${hex(path.readUInt8(at), 2)}`;
    at += length ?? 1;
  }
  return printable(text);
}
