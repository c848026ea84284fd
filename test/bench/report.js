import { median } from './statistics.js';
import { formatNumber } from './units.js';

function summarize(values) {
  const numbers = values.filter(Number.isFinite);
  if (numbers.length < 2) return numbers.map(formatNumber).join('');
  const [middle, least, most] = [median(numbers), Math.min(...numbers), Math.max(...numbers)].map(
    formatNumber,
  );
  return `${middle} (${least}–${most})`;
}

/** A row's figures, and under them its ratios. Each ratio is of two turns in the same round. */
function linesOf(row, { columns, rows }) {
  if (row.absent || row.failure) return [[row.name, row.absent ? 'absent' : 'failed']];
  const figures = columns.map(({ key, scale }) =>
    summarize(row.samples.map((sample) => sample[key] * scale)),
  );
  const other = rows.find(({ name }) => name === row.against);
  const ratios = columns.map(({ key }) =>
    summarize(row.samples.map((sample, round) => sample[key] / other?.samples[round]?.[key])),
  );
  return [[row.name, ...figures], ...(ratios.some(Boolean) ? [[`  ÷ ${other.name}`, ...ratios]] : [])];
}

function printTable(table) {
  const heading = [table.title, ...table.columns.map((column) => column.heading)];
  const lines = [heading, ...table.rows.flatMap((row) => linesOf(row, table))];
  const widths = heading.map((_, column) => Math.max(...lines.map((line) => line[column]?.length ?? 0)));
  console.log();
  for (const line of lines) {
    const cells = line.map((text, column) => text.padEnd(widths[column]));
    console.log(cells.join('   ').trimEnd());
  }
}

export function printReport({ place, rounds, tables }) {
  console.log(
    `\n${place}\n${rounds > 1 ? `Medians of ${rounds} rounds, with their ranges.` : 'One round only.'}`,
  );
  tables.forEach(printTable);
  const notes = tables.flatMap((table) =>
    table.rows.map(
      ({ name, absent, failure }) => absent ?? (failure && `"${name}" failed in ${table.name}: ${failure}`),
    ),
  );
  for (const note of new Set(notes.filter(Boolean))) console.log(`\n${note}`);
}
