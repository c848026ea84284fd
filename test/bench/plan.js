// Picks the tables, rows and sizes that the options ask for.
import { tables } from './tables.js';
import { formatSize } from './units.js';

function sizesOf({ sizes, range }, options) {
  if (!options.sizes || !range) return sizes;
  return options.sizes.filter((size) => size >= range[0] && size <= range[1]);
}

function rowsOf(table, options) {
  const canRun = ({ on = table.on }) => on?.includes(options.place) ?? true;
  const possible = Object.entries(table.rows).filter(([, row]) => canRun(row));
  const rows = possible.map(([name, row]) => ({
    ...row,
    name,
    against: [row.against].flat().find((other) => possible.some(([each]) => each === other)),
    samples: [],
  }));
  const wanted = rows.filter(({ name, chief }) =>
    options.rows === undefined ? chief || !options.quick : new RegExp(options.rows).test(name),
  );
  return rows.filter((row) => wanted.includes(row) || wanted.some(({ against }) => against === row.name));
}

/** Each table gets `columns` of `{ key, heading, scale }`, and `rows` that have yet to be measured. */
export function plan(options) {
  const planned = options.tables.map((name) => {
    const table = tables[name];
    const sizes = sizesOf(table, options);
    const columns = sizes
      ? sizes.map((size) => ({ key: size, heading: formatSize(size), scale: table.scale?.(size) ?? 1 }))
      : Object.entries(table.columns).map(([key, heading]) => ({ key, heading, scale: 1 }));
    return {
      name,
      title: table.title,
      workload: table.workload,
      sizes,
      columns,
      rows: rowsOf(table, options),
    };
  });
  const filled = planned.filter(({ columns, rows }) => columns.length > 0 && rows.length > 0);
  if (filled.length === 0) throw new Error('No row matches these options here.');
  return filled;
}
