import { readFileSync } from 'node:fs';
import { COMMON_OPTIONS, type Command, specOf } from './command-line.js';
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
export function helpFor({ name, operands, details, options, optionHelp }: Command): string {
  const rows = [...options, ...COMMON_OPTIONS].flatMap((each) => {
    const { short, value = '', help } = specOf(each);
    return help ? [[`${short ? `-${short}, ` : ''}--${each} ${value}`, optionHelp?.[each] ?? help]] : [];
  });
  return [
    `Usage: pindown ${name} [OPTIONS] ${operands}`.trimEnd(),
    details,
    `Options:\n${indented(rows)}`,
    EXIT_STATUSES,
  ].join('\n\n');
}
