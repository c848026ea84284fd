import { resolve } from 'node:path';
import { parseArgs } from 'node:util';
import { tables } from './tables.js';
import { KiB, MiB } from './units.js';

const tableNames = Object.keys(tables);

export const usage = `Usage: npm run bench -- [TABLE...] [options]
Tables: ${tableNames.join(', ')}

Where (by default, on the model adapter):
  --rxe              on soft-RoCE, in an emulated guest
  --kernel 6.1|6.12  the same, with this kernel
  --device NAME      on this host's adapter, with both ends on its first active port

What:
  --rows PATTERN     only the rows whose names match, and those that they are compared with
  --sizes LIST       message sizes, such as 64,4K,1M
  --quick            the chief rows, once; with --rxe, the 64 B rate and the 1 MiB bandwidth
  --rounds N         default 5
  --context JSON     options for pindown's createContext
  --unpinned         let both ends use every CPU

Other:
  --json FILE        write every sample
  --profile FOLDER   write CPU profiles of the Node processes
  --verbose          show each command and its output
  --skip-set-up      install and build nothing`;

function positive(name, number) {
  if (!(number > 0)) throw new Error(`--${name} takes positive numbers.\n${usage}`);
  return number;
}

function parseSize(text) {
  const [, digits, unit] = /^(\d+)([KM]?)$/.exec(text) ?? [];
  return positive('sizes', digits * KiB ** ['', 'K', 'M'].indexOf(unit));
}

function choosePlace({ rxe, kernel, device }) {
  if (!rxe && kernel === undefined) return device === undefined ? 'model' : 'hardware';
  if (device !== undefined)
    throw new Error('--device names an adapter of this host, so it cannot go with a guest.');
  return 'rxe';
}

export function parseOptions(args) {
  const ofType = (type, names) => Object.fromEntries(names.map((name) => [name, { type }]));
  const { values, positionals } = parseArgs({
    args,
    allowPositionals: true,
    options: {
      ...ofType('string', ['kernel', 'device', 'rows', 'sizes', 'rounds', 'context', 'json', 'profile']),
      ...ofType('boolean', ['rxe', 'quick', 'unpinned', 'verbose', 'skip-set-up', 'help']),
    },
  });
  const unknown = positionals.find((name) => !tableNames.includes(name));
  if (unknown !== undefined) throw new Error(`"${unknown}" is not one of ${tableNames.join(', ')}.`);

  const place = choosePlace(values);
  // One round under emulation says nothing, so the short form there has fewer rows instead.
  const shortForm = values.quick && place === 'rxe';
  const defaults = shortForm
    ? { tables: ['rate', 'bandwidth'], sizes: [64, MiB], rows: '^pindown$', rounds: 5 }
    : { tables: tableNames, rounds: values.quick ? 1 : 5 };
  return {
    ...values,
    place,
    kernel: place === 'rxe' ? (values.kernel ?? '6.12') : undefined,
    tables: positionals.length > 0 ? positionals : defaults.tables,
    rows: values.rows ?? defaults.rows,
    sizes: values.sizes?.split(',').map(parseSize) ?? defaults.sizes,
    rounds: positive('rounds', Number(values.rounds ?? defaults.rounds)),
    context: JSON.parse(values.context ?? '{}'),
    json: values.json && resolve(values.json),
    profile: values.profile && resolve(values.profile),
    skipSetUp: values['skip-set-up'],
    ucxPerftest: process.env.PINDOWN_UCX_PERFTEST ?? 'ucx_perftest',
  };
}
