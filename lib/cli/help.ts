import { readFileSync } from 'node:fs';
import { type Command, specsOf } from './command-line.js';
import { table } from './terminal/format.js';

const EXIT_STATUSES = `Exit status:
  0      success
  1      failure, of the whole or of any file
  2      wrong usage
  3      the copy ended, but something was kept or skipped
  128+N  interrupted by signal N (130 for Ctrl-C)`;

const indented = (rows: string[][]) => table(rows.map((row) => ['', ...row]));

/** The version of this package. */
export function version(): string {
  const manifest = readFileSync(new URL('../../package.json', import.meta.url), 'utf8');
  return (JSON.parse(manifest) as { version: string }).version;
}

/** The text of "pindown --help". */
export function overview(commands: readonly Command[]): string {
  return [
    'Usage: pindown COMMAND [OPTIONS]',
    `Commands:\n${indented(commands.map(({ name, operands, summary }) => [`${name} ${operands}`, summary]))}`,
    '"pindown COMMAND --help" lists its options; "pindown --version" the version.',
    EXIT_STATUSES,
  ].join('\n\n');
}

/** The text of "pindown COMMAND --help". */
export function helpFor(command: Command): string {
  const { name, operands, details } = command;
  const rows = [...specsOf(command)].flatMap(([each, { short, value = '', help }]) =>
    help ? [[`${short ? `-${short}, ` : ''}--${each} ${value}`, help]] : [],
  );
  return [
    `Usage: pindown ${name} [OPTIONS] ${operands}`.trimEnd(),
    details,
    `Options:\n${indented(rows)}`,
    EXIT_STATUSES,
  ].join('\n\n');
}
