// npm run bench:collectives: two ranks with a CPU each, beside Open MPI over UCX, on the model. See docs/internals/groups.md.
import { join } from 'node:path';
import { parseArgs } from 'node:util';
import { table } from '../../../dist/cli/terminal/format.js';
import { command, run, temporaryFolder } from '../../../scripts/shell.js';
import { createFabric } from '../../model/fabric.js';
import { startCluster } from '../../support/cluster.js';
import { openMpi5 } from '../../support/launchers.js';
import { environmentFor } from '../peers/ucx.js';
import { median } from '../statistics.js';
import { KiB, MiB, formatNumber } from '../units.js';

const BYTES = 16 * MiB;
const BARRIERS = 30_000;
const TRANSFERS = 60;

/** These leave Open MPI no other way than UCX, such as shared memory. */
const OVER_UCX = {
  pml: 'ucx',
  pml_ucx_tls: 'any',
  pml_ucx_devices: 'any',
  btl: 'self',
  coll: 'basic,tuned,libnbc,self',
};

const usage = `Usage: npm run bench:collectives -- [options]
  --rounds N    how many times each takes its turn (default: 5)
  --moved       have the CPU move every payload, which an adapter would do by itself
  --unverified  add a row for verify: false`;

function buildLoop(prefix) {
  const program = join(temporaryFolder(), 'mpi');
  const linking = [`-L${prefix}/lib`, `-Wl,-rpath,${prefix}/lib`, '-lmpi'];
  run('cc', ['-O2', `-I${prefix}/include`, '-o', program, 'test/bench/collectives/mpi.c', ...linking]);
  return program;
}

/** Samples are seconds for one call. A barrier is shown as a time, and the others as speeds. */
function figuresOf({ barrier, broadcast, allReduce }) {
  return [barrier * 1e6, BYTES / broadcast / 1e9, BYTES / allReduce / 1e9];
}

function spread(values) {
  const [middle, least, most] = [median(values), Math.min(...values), Math.max(...values)].map(formatNumber);
  return `${middle} (${least}-${most})`;
}

function report([mpi, pindown, ...others]) {
  const bound = { name: 'Its bound', samples: pindown.samples.map((sample) => sample.bound) };
  const reference = mpi.samples.map(figuresOf);
  const line = (name, rounds) => [
    name,
    ...[0, 1, 2].map((column) => spread(rounds.map((round) => round[column]))),
  ];
  const lines = [pindown, bound, ...others].flatMap(({ name, samples }) => {
    const rounds = samples.map(figuresOf);
    const ratios = rounds.map((figures, round) =>
      figures.map((each, column) => each / reference[round][column]),
    );
    return [line(name, rounds), line('  ÷ Open MPI', ratios)];
  });
  const headings = ['', 'barrier, µs', 'broadcast of 16 MiB, GB/s', 'allReduce of 16 MiB, GB/s'];
  console.log(table([headings, line('Open MPI over UCX', reference), ...lines]));
  console.log(
    'The bound is a bare send and receive; the checksum alone; and the checksums and the reduction alone.',
  );
}

await command(async () => {
  const flag = { type: 'boolean' };
  const { values } = parseArgs({
    options: { rounds: { type: 'string', default: '5' }, moved: flag, unverified: flag, help: flag },
  });
  if (values.help) return console.log(usage);
  const prefix = openMpi5();
  const counts = [BYTES, BARRIERS, values.moved ? TRANSFERS / 6 : TRANSFERS];
  const pindown = (options) => [
    process.execPath,
    'test/bench/collectives/rank.js',
    ...counts,
    JSON.stringify(options),
  ];
  const rows = [
    {
      name: 'Open MPI',
      words: [
        ...Object.entries(OVER_UCX).flatMap((pair) => ['--mca', ...pair]),
        buildLoop(prefix),
        ...counts,
      ],
    },
    { name: 'pindown', words: pindown({}) },
    ...(values.unverified ? [{ name: 'verify: false', words: pindown({ verify: false }) }] : []),
  ].map((row) => ({ ...row, samples: [] }));

  const cluster = await startCluster(1);
  const mpirun = [
    join(prefix, 'bin/mpirun'),
    '--allow-run-as-root',
    '--use-hwthread-cpus',
    '--bind-to',
    'hwthread',
    '-n',
    2,
  ];
  try {
    for (let round = 0; round < Number(values.rounds); round++) {
      for (const { words, samples } of round % 2 ? rows.toReversed() : rows) {
        const fabric = createFabric();
        const env = {
          ...fabric.host.env(),
          ...environmentFor({ isModel: true, port: { device: 'model0', number: 1 } }),
          MODEL_NOCOPY: values.moved ? undefined : 32 * KiB,
        };
        const { status, stdout, stderr } = await cluster.run([...mpirun, ...words], { env });
        fabric.remove();
        if (status !== 0) throw new Error(stdout + stderr);
        samples.push(JSON.parse(/\{.*\}/.exec(stdout)[0]));
      }
    }
  } finally {
    await cluster.stop();
  }
  report(rows);
});
