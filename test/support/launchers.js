// How each real launcher starts a program on a pretend cluster.
import assert from 'node:assert/strict';
import { join } from 'node:path';
import { after, before } from 'node:test';
import { fileURLToPath } from 'node:url';
import { condaPackages } from '../../scripts/conda.js';
import { startCluster } from './cluster.js';
import { startSlurm } from './slurm.js';

export const jobProgram = fileURLToPath(new URL('../group/fixtures/job.js', import.meta.url));
export const openMpi5 = () => condaPackages(['openmpi=5']);

const OPEN_MPI = ['--allow-run-as-root', '--oversubscribe', '--bind-to', 'none'];
const srun = (mpi) => (cluster, size) => [
  ...['srun', `--mpi=${mpi}`, `--nodes=${Math.min(size, cluster.hosts.length)}`, `--ntasks=${size}`],
];

/** Each gives the words that go before the program's. */
export const launchers = {
  MPICH: ({ remoteShell, hosts }, size) => [
    ...[
      'mpiexec.hydra',
      '-launcher',
      'rsh',
      '-launcher-exec',
      remoteShell,
      '-hosts',
      hosts.join(),
      '-n',
      size,
    ],
  ],
  'Open MPI 4': ({ remoteShell, hosts }, size) => [
    ...[
      'mpirun.openmpi',
      ...OPEN_MPI,
      '--mca',
      'plm_rsh_agent',
      remoteShell,
      '--mca',
      'oob_tcp_if_include',
      'lo',
    ],
    ...['--host', hosts.join(), '--map-by', 'node', '-n', size],
  ],
  // Its daemons refuse to use loopback, so all its ranks are on one host.
  'Open MPI 5': (_, size) => [join(openMpi5(), 'bin/mpirun'), ...OPEN_MPI, '-n', size],
  srun: srun('none'),
  'srun --mpi=pmi2': srun('pmi2'),
  'srun --mpi=pmix': srun('pmix'),
  // Not the real one, which comes with gigabytes of PyTorch. These are the variables that its manual lists.
  "torchrun's variables": ({ hosts }, size) => [
    ...[
      'env',
      `WORLD_SIZE=${size}`,
      `MASTER_ADDR=${hosts[0]}`,
      'MASTER_PORT=29500',
      'TORCHELASTIC_RUN_ID=none',
    ],
    ...['sh', '-c', `seq 0 ${size - 1} | xargs -P ${size} -I % env RANK=% "$@"`, 'sh'],
  ],
};

/** Starts a cluster with Slurm for this file's tests. Its `launch(name, size, words, options)` is like its `run`. */
export function useCluster(count = 3) {
  const cluster = {};
  before(async () => {
    Object.assign(cluster, await startCluster(count));
    await startSlurm(cluster);
  });
  after(() => cluster.stop());
  cluster.launch = (name, size, words, options) =>
    cluster.run([...launchers[name](cluster, size), ...words], options);
  return cluster;
}

/** Asserts that each rank of `jobProgram` finished, and returns their reports by rank. */
export function assertJob({ status, stdout, stderr }, size, transport = 'rdma') {
  assert.equal(status, 0, stdout + stderr);
  const reports = (stdout.match(/\{.*?\}/g) ?? []).map((line) => JSON.parse(line));
  reports.sort((one, other) => one.rank - other.rank);
  assert.deepEqual(
    reports.map((report) => [report.rank, report.size, report.transport]),
    Array.from({ length: size }, (_, rank) => [rank, size, size > 1 ? transport : undefined]),
    stderr,
  );
  return reports;
}
