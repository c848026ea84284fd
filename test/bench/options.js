import { join, resolve } from 'node:path';
import { parseArgs } from 'node:util';
import { root } from '../../scripts/shell.js';
import { experimentNames, peerNames } from './experiments.js';

export const usage = `Usage: npm run bench -- [${experimentNames.join('|')}...] [options]
  --peers LIST       from ${peerNames.join(',')}
  --sizes LIST       message sizes, such as 64,4K,1M
  --rounds N         default 5
  --seconds N        the length of one measurement; default 0.7
  --context JSON     options for pindown's createContext
  --device NAME      default: the first with an active port
  --kernel 6.1|6.12  use a guest with this kernel
  --chart FILE       default: docs/bandwidth.svg, when nothing is left out or changed
  --profile FOLDER   write CPU profiles of the Node processes`;

function positive(name, number) {
  if (!(number > 0)) throw new Error(`--${name} takes positive numbers.\n${usage}`);
  return number;
}

function parseSize(text) {
  const [, digits, unit] = /^(\d+)([KM]?)$/.exec(text) ?? [];
  return positive('sizes', digits * 1024 ** ['', 'K', 'M'].indexOf(unit));
}

function chosen(names, known) {
  const unknown = names.find((name) => !known.includes(name));
  if (unknown !== undefined) throw new Error(`"${unknown}" is not one of ${known.join(', ')}.`);
  return names.length > 0 ? names : known;
}

export function parseOptions(args) {
  const flags = ['peers', 'sizes', 'rounds', 'seconds', 'context', 'device', 'kernel', 'chart', 'profile'];
  const { values, positionals } = parseArgs({
    args,
    allowPositionals: true,
    options: {
      help: { type: 'boolean' },
      ...Object.fromEntries(flags.map((name) => [name, { type: 'string' }])),
    },
  });
  const options = {
    ...values,
    experiments: chosen(positionals, experimentNames),
    peers: chosen(values.peers?.split(',') ?? [], peerNames),
    sizes: values.sizes?.split(',').map(parseSize),
    rounds: positive('rounds', Number(values.rounds ?? 5)),
    seconds: positive('seconds', Number(values.seconds ?? 0.7)),
    context: JSON.parse(values.context ?? '{}'),
    profile: values.profile && resolve(values.profile),
    chart: values.chart && resolve(values.chart),
    ucxPerftest: process.env.PINDOWN_UCX_PERFTEST ?? 'ucx_perftest',
  };
  const isStandardRun = positionals.length === 0 && Object.keys(values).every((name) => name === 'device');
  if (isStandardRun) options.chart = join(root, 'docs/bandwidth.svg');
  if (options.chart && !options.experiments.includes('bandwidth')) {
    throw new Error('--chart needs the bandwidth experiment.');
  }
  return options;
}
