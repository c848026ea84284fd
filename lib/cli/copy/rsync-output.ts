import type { TransferRecord } from '../../files/protocol/records.js';
import type { Arrived } from '../../files/report.js';
import { formatNumber } from '../terminal/format.js';
import { printablePath } from '../terminal/printable.js';

// What -v, -i and --stats print. Scripts parse these lines, so they are as rsync's.

type Change = TransferRecord<'change'>;

const LETTER_OF_TYPE = { file: 'f', folder: 'd', link: 'L' } as const;
/** The last three are for what pindown never copies. */
const ATTRIBUTES = ['c', 's', 'tT', 'p', 'o', 'g', '', '', ''];

const nameOf = ({ path, type }: Change) => printablePath(path) + (type === 'folder' ? '/' : '');

/** The line of -v, if it has one for this change. */
export function describeChange(change: Change): string | undefined {
  if (change.action === 'touch') return undefined;
  return (change.action === 'delete' ? 'deleting ' : '') + nameOf(change);
}

/** The line of -i, such as ">f.st...... notes.txt". */
export function itemize(change: Change, isPush: boolean): string {
  const { action, type, isNew, differs = '', target } = change;
  if (action === 'delete') return `*deleting   ${nameOf(change)}`;
  const sent = type !== 'file' ? 'c' : isPush ? '<' : '>';
  const update = { copy: sent, link: 'h', touch: '.' }[action];
  const letters = ATTRIBUTES.map(
    (each) => Array.from(differs).find((letter) => each.includes(letter)) ?? '.',
  );
  const isBlank = differs === '' && !'<>'.includes(update);
  const attributes = isNew || isBlank ? (isNew ? '+' : ' ').repeat(letters.length) : letters.join('');
  const suffix = target ? ` ${action === 'link' ? '=>' : '->'} ${printablePath(target)}` : '';
  return `${update}${LETTER_OF_TYPE[type]}${attributes} ${nameOf(change)}${suffix}`;
}

/** With one -h in units of 1000, and with two in units of 1024. */
function formatSize(bytes: number, humanReadable: number): string {
  const base = humanReadable > 1 ? 1024 : 1000;
  let unit = -1;
  for (; humanReadable > 0 && bytes >= base && unit < 4; unit++) bytes /= base;
  return `${unit < 0 ? formatNumber(bytes) : bytes.toFixed(2) + 'KMGTP'.charAt(unit)} bytes`;
}

function formatTypes({ file, folder, link }: Arrived['listed']): string {
  const parts = Object.entries({ reg: file, dir: folder, link }).filter(([, count]) => count > 0);
  const detail = parts.map(([type, count]) => `${type}: ${formatNumber(count)}`).join(', ');
  return formatNumber(file + folder + link) + (detail && ` (${detail})`);
}

/** The lines of --stats. `bytesSent` is the file data that crossed. */
export function statistics(arrived: Arrived, bytesSent: number, humanReadable = 0): string[] {
  return [
    `Number of files: ${formatTypes(arrived.listed)}`,
    `Number of created files: ${formatTypes(arrived.created)}`,
    `Number of deleted files: ${formatTypes(arrived.removed)}`,
    `Number of regular files transferred: ${formatNumber(arrived.files)}`,
    `Total file size: ${formatSize(arrived.listedBytes, humanReadable)}`,
    `Total transferred file size: ${formatSize(arrived.bytes, humanReadable)}`,
    `Literal data: ${formatSize(bytesSent, humanReadable)}`,
  ];
}
