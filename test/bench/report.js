import { describeRun, labelOf, valuesOf } from './figures.js';
import { median } from './statistics.js';
import { targetRows } from './targets.js';
import { KiB, formatNumber, formatSize } from './units.js';

const tables = [
  { experiment: 'latency', title: 'Half a round trip, µs', figures: ['p50', 'p99', 'mean'] },
  { experiment: 'bandwidth', title: 'Messages/s', figures: ['perSecond'], largest: 4 * KiB },
  { experiment: 'bandwidth', title: 'Bandwidth, MiB/s', figures: ['bandwidth'] },
  { experiment: 'variants', title: 'Variants, MiB/s', figures: ['bandwidth'] },
  { experiment: 'crowd', title: 'Among idle connections, messages/s', figures: ['perSecond'] },
  { experiment: 'idle', title: 'Idle after traffic, % of a core', figures: ['cpuPercent'] },
  { experiment: 'timers', title: 'Longest gap of a 10 ms timer, ms', figures: ['longestGap'] },
];

const distinct = (trials, field) => [...new Set(trials.map((trial) => trial[field]))];

function printTable(rows) {
  const widths = rows[0].map((_, column) => Math.max(...rows.map((row) => row[column].length)));
  console.log();
  for (const row of rows)
    console.log(
      row
        .map((text, column) => text.padEnd(widths[column]))
        .join('   ')
        .trimEnd(),
    );
}

function cell(trial, figure) {
  if (trial.absent) return 'absent';
  if (trial.failure) return 'failed';
  const values = valuesOf(trial, figure);
  if (values.length === 0) return '-';
  return `${formatNumber(median(values))} (${formatNumber(Math.min(...values))}–${formatNumber(Math.max(...values))})`;
}

function printFigures({ experiment, title, figures, largest = Infinity }, allTrials) {
  const trials = allTrials.filter((trial) => trial.experiment === experiment && trial.size <= largest);
  if (trials.length === 0) return;
  const rows = distinct(trials, 'size').flatMap((size) =>
    figures.map((figure) => [
      figures.length > 1 ? `${formatSize(size)}, ${figure}` : formatSize(size),
      ...trials.filter((trial) => trial.size === size).map((trial) => cell(trial, figure)),
    ]),
  );
  printTable([[title, ...distinct(trials, 'contender').map(labelOf)], ...rows]);
}

export function printReport(results) {
  const { trials } = results;
  console.log(`\n${describeRun(results)} Ranges are in brackets.`);
  for (const table of tables) printFigures(table, trials);
  printTable([['Target', 'Wanted', 'Measured', ''], ...targetRows(trials)]);

  if (trials.some(({ contender, absent }) => contender === 'libfabric' && !absent)) {
    console.log('\nlibfabric is ping-pong throughout, so its rates are not those of a stream.');
  }
  if (trials.some(({ contender, absent }) => contender === 'ucx' && absent)) {
    console.log("\nFor UCX, put conda-forge's ucx_perftest on PATH, or name it in PINDOWN_UCX_PERFTEST.");
  }
  for (const { contender, experiment, size, failure } of trials) {
    if (failure)
      console.log(`\n${labelOf(contender)} failed in ${experiment} at ${formatSize(size)}: ${failure}`);
  }
}
