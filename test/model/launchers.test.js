// Groups under real launchers. launchers-matrix.test.js has more sizes, and Open MPI 5, which needs micromamba.
import assert from 'node:assert/strict';
import { mkdirSync, mkdtempSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { test } from 'node:test';
import { assertJob, jobProgram, launchers, useCluster } from '../support/launchers.js';

const cluster = useCluster();
const job = [process.execPath, jobProgram];
const RANK = '${PMI_RANK:-${OMPI_COMM_WORLD_RANK:-$SLURM_PROCID}}';
/** The job, after a line of shell that can read `$rank`. */
const jobAfter = (line, program = job) => ['sh', '-c', `rank=${RANK}; ${line}; exec "$@"`, 'sh', ...program];
const count = (text, pattern) => text.match(new RegExp(pattern, 'g'))?.length ?? 0;

/** Two processes of this wait for each other, so that a slow start does not count against their `timeout`. */
const joining = (options) => [
  ...[process.execPath, 'test/group/fixtures/join.js'],
  ...[JSON.stringify(options), mkdtempSync(join(cluster.folder, 'pair-'))],
];

for (const name of Object.keys(launchers).filter((each) => each !== 'Open MPI 5')) {
  test(`${name} runs the job`, async () => {
    const reports = assertJob(await cluster.launch(name, 3, job), 3);
    assert.equal(new Set(reports.map(({ host }) => host)).size, /torchrun/.test(name) ? 1 : 3);
  });
}

test('the example sums over the ranks, and runs with no launcher too', async () => {
  const example = [process.execPath, 'docs/examples/all-reduce.mjs'];
  const { stdout, stderr } = await cluster.launch('srun', 2, example);
  assert.deepEqual(stdout.trim().split('\n').sort(), ['rank 0 of 2 has 3', 'rank 1 of 2 has 3'], stderr);
  assert.equal((await cluster.run(example)).stdout, 'rank 0 of 1 has 1\n');
});

for (const name of ['MPICH', 'Open MPI 4', 'srun --mpi=pmi2']) {
  test(`${name} runs it behind npm`, async () => {
    const folder = join(cluster.folder, name.replaceAll(/\W/g, ''));
    mkdirSync(folder);
    writeFileSync(
      join(folder, 'package.json'),
      JSON.stringify({ scripts: { start: `node '${jobProgram}'` } }),
    );
    const npm = ['npm', '--prefix', folder, '--offline', '--no-update-notifier', '--silent', 'start'];
    assertJob(await cluster.launch(name, 2, npm), 2);
  });
}

test("a rank that cannot get at mpiexec's socket says at once what to do, and that works", async () => {
  const cutOff = (options) => ['bash', '-c', 'exec {PMI_FD}>&-; "$@"; :', 'bash', ...joining(options)];
  const { stdout } = await cluster.launch('MPICH', 2, cutOff({ timeout: 1e9 }));
  assert.equal(
    count(stdout, 'ERR_RDMA_CONNECT .*PMI_FD.*"mpiexec node app.mjs".*a host and a port'),
    2,
    stdout,
  );
  const remedied = await cluster.launch('MPICH', 2, cutOff({ host: 'node1', port: 7471 }));
  assert.equal(count(remedied.stdout, 'joined'), 2, remedied.stdout);
});

for (const name of ['MPICH', 'Open MPI 4', 'srun --mpi=pmi2']) {
  test(`${name}: a rank that never joins is named by the others`, async () => {
    // It stays until the others have given up, since a launcher may end a job for a rank that exits.
    const done = join(cluster.folder, `done-${name.replaceAll(/\W/g, '')}`);
    const script = `if [ ${RANK} = 1 ]; then until [ -e $0.0 -a -e $0.2 ]; do sleep 0.1; done; else "$@"; touch $0.${RANK}; fi`;
    const { stdout } = await cluster.launch(name, 3, [
      'sh',
      '-c',
      script,
      done,
      ...joining({ timeout: 3000 }),
    ]);
    assert.equal(count(stdout, 'ERR_RDMA_CONNECT .*: rank 1 did not join within 3000 ms'), 2, stdout);
  });
}

test('jobs of one user on the same hosts never mix', async () => {
  const names = ['srun', 'srun', 'MPICH', 'MPICH'];
  const outcomes = names.map((name, JOB_SALT) => cluster.launch(name, 2, job, { env: { JOB_SALT } }));
  for (const outcome of await Promise.all(outcomes)) assertJob(outcome, 2);
});

test('nor do two that were given one port', async () => {
  // Each job has one rank only, and together they would make a whole group.
  const program = joining({ port: 7471, timeout: 3000 });
  const half = (rank) => jobAfter(`[ $rank = ${rank} ] || exit 0`, program);
  const [first, second] = await Promise.all([0, 1].map((rank) => cluster.launch('srun', 2, half(rank))));
  assert.match(first.stdout, /rank 1 did not join/);
  assert.match(second.stdout, /rank 0 did not answer/);
});

test('a host with a home of its own is told to set PINDOWN_SECRET, which works', async () => {
  const apart = `[ $rank = 0 ] || export XDG_CONFIG_HOME=${cluster.folder}/elsewhere`;
  const { stdout } = await cluster.launch('srun', 2, jobAfter(apart, joining({ timeout: 3000 })));
  assert.match(stdout, /ERR_RDMA_AUTH .*rank 0 on node1 has another secret.*PINDOWN_SECRET/);
  assert.match(stdout, /rank 1 did not join/);
  assertJob(await cluster.launch('srun', 2, jobAfter(apart), { env: { PINDOWN_SECRET: 'shared' } }), 2);
});

test('the innermost launcher counts', async () => {
  const inStep = await cluster.launch('srun --mpi=pmi2', 1, [
    'mpiexec.hydra',
    '-launcher',
    'fork',
    '-n',
    2,
    ...job,
  ]);
  assertJob(inStep, 2);
  assertJob(await cluster.launch('srun', 1, [...launchers["torchrun's variables"](cluster, 2), ...job]), 2);
});

test('rank 0 is found on a node that is not the first, and under a name that only Slurm knows', async () => {
  const placed = ['srun', '--ntasks=2', '--distribution=arbitrary', '--nodelist=node3,node1', ...job];
  assert.equal(assertJob(await cluster.run(placed), 2)[0].host, 'node3');
  assertJob(await cluster.run(['srun', '--partition=aliases', '--ntasks=2', ...job]), 2);
});

test('a process can join twice, though its launcher answers only once', async () => {
  const twice = `import { createContext } from 'pindown';
    const context = createContext();
    const groups = await Promise.all([context.join(), context.join()]);
    await groups[0].close();
    groups[0] = await context.join();
    const sums = groups.map((_, index) => Int32Array.of(index + 1));
    await Promise.all(groups.map((group, index) => group.allReduce(sums[index])));
    console.log(sums.join());
    await context.close();`;
  const { stdout, stderr } = await cluster.launch('MPICH', 2, [
    process.execPath,
    '--input-type=module',
    '-e',
    twice,
  ]);
  assert.equal(stdout, '2,4\n2,4\n', stderr);
});
