import { codeOf, messageOf } from '../../api/errors.js';
import { printable } from './printable.js';

const ERASE_LINE = '\r\x1b[K';
const LINE_UP = '\x1b[A';
const WITHOUT_WRAPPING = (line: string) => `\x1b[?7l${line}\x1b[?7h`;

/** How many lines of status are showing. The cursor is on the last. */
let statusHeight = 0;

/** A reader that goes away, as `head` does, must not cut a copy short. Other lost output is a failure. */
export function survivePipeClosing(): void {
  process.stderr.on('error', () => undefined);
  process.stdout.on('error', (error) => {
    if (codeOf(error) === 'EPIPE' || process.exitCode) return;
    note(`pindown: Cannot write to standard output: ${messageOf(error)}.`);
    process.exitCode = 1;
  });
}

/** Whether a line there can be drawn over. */
export function isTerminal(stream: NodeJS.WriteStream): boolean {
  return stream.isTTY && process.env.TERM !== 'dumb';
}

const erasure = () => Array<string>(statusHeight).fill(ERASE_LINE).join(LINE_UP);

/** Draws over the last status. Any other output erases it first. */
export function showStatus(lines: readonly string[]): void {
  process.stderr.write((erasure() || ERASE_LINE) + WITHOUT_WRAPPING(lines.join('\n')));
  statusHeight = lines.length;
}

/** Does nothing if none is showing. */
export function eraseStatus(): void {
  if (statusHeight > 0) process.stderr.write(erasure());
  statusHeight = 0;
}

/** A result, on standard output. */
export function print(text: string): void {
  eraseStatus();
  process.stdout.write(`${text}\n`);
}

/** Anything else, on standard error. */
export function note(text: string): void {
  eraseStatus();
  process.stderr.write(`${text}\n`);
}

/** A result for --json, on one line. */
export function printJson(value: object): void {
  print(printable(JSON.stringify(value)));
}

/** An error's message may quote a file's name or a peer's words. */
export function printError(error: unknown): void {
  note(`pindown: ${printable(messageOf(error))}`);
}

/** An error as --json shows it. */
export function describeError(error: unknown): { code: string | undefined; message: string } {
  return { code: codeOf(error), message: messageOf(error) };
}
