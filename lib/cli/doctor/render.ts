import { formatCount, wrap } from '../terminal/format.js';
import { isTerminal } from '../terminal/output.js';
import { printable } from '../terminal/printable.js';
import type { Finding, Fix, Setting } from './finding.js';

const SETTING_NAMES = {
  shell: 'Shell',
  systemd: 'systemd',
  docker: 'Docker',
  kubernetes: 'Kubernetes',
  slurm: 'Slurm',
} as const;
const COLOURS = { ok: 32, warning: 33, problem: 31, skipped: 2 } as const;
const STATUS_WIDTH = 9;
const CHECK_WIDTH = 13;
const WIDEST = 100;

function paint(status: Finding['status']): string {
  const label = status.padEnd(STATUS_WIDTH);
  return isTerminal(process.stdout) && process.stdout.hasColors()
    ? `\x1b[${COLOURS[status]}m${label}\x1b[0m`
    : label;
}

function renderFix({ setting, advice, lines = [] }: Fix, here: Setting, width: number): string[] {
  const label = setting ? `${SETTING_NAMES[setting]}${setting === here ? ' (in use here)' : ''}: ` : '';
  const prose = wrap(label + advice, width - STATUS_WIDTH - 2).map(
    (line, index) => (index ? '  ' : '- ') + line,
  );
  return [...prose, ...lines.map((line) => `    ${line}`)].map(
    (line) => ' '.repeat(STATUS_WIDTH) + printable(line),
  );
}

function renderFinding(
  { check, status, message, fixes = [] }: Finding,
  here: Setting,
  width: number,
): string[] {
  const margin = STATUS_WIDTH + CHECK_WIDTH;
  const heading = paint(status) + check.padEnd(CHECK_WIDTH);
  const isElsewhere = ({ setting = here }: Fix) => Number(setting !== here);
  return [
    ...wrap(printable(message), width - margin).map(
      (line, index) => (index ? ' '.repeat(margin) : heading) + line,
    ),
    ...fixes
      .toSorted((one, other) => isElsewhere(one) - isElsewhere(other))
      .flatMap((fix) => renderFix(fix, here, width)),
  ];
}

/** The findings as text, with the fixes for `here` first. */
export function render(findings: readonly Finding[], here: Setting): string {
  const width = isTerminal(process.stdout) ? Math.min(process.stdout.columns || WIDEST, WIDEST) : Infinity;
  const tally = (status: Finding['status']) =>
    formatCount(findings.filter((each) => each.status === status).length, status);
  const lines = findings.flatMap((finding) => renderFinding(finding, here, width));
  return [...lines, '', `${tally('problem')}, ${tally('warning')}.`].join('\n');
}
