// `pindown doctor` and `pindown bench` under a launcher, and a group that meets the same hosts.
import assert from 'node:assert/strict';
import { test } from 'node:test';
import { judgeBandwidth, tabulateBandwidth } from '../../dist/cli/doctor/bandwidth.js';
import { pindownCommand } from '../support/cli.js';
import { range } from '../support/groups.js';
import { jobProgram, useCluster } from '../support/launchers.js';
import { addHost } from './fabric.js';
import { plain } from './profiles.js';

const cluster = useCluster();

/** The words with `variables` set on node2 only. */
const oddHost = (variables, words) => [
  'sh',
  '-c',
  `[ $(hostname) != node2 ] || export ${variables}; exec "$@"`,
  'sh',
  ...words,
];
const onIsland = () => `MODEL_HOST=${addHost([{ ...plain()[0], network: 'island' }]).env().MODEL_HOST}`;

test("doctor shows each host's findings, and the bandwidth between one rank of each", async () => {
  const { status, stdout, stderr } = await cluster.launch('MPICH', 4, [...pindownCommand, 'doctor']);
  assert.equal(status, 0, stdout + stderr);
  const rate = '[\\d.]+ [KMG]iB/s';
  assert.match(stdout, /^ +to rank 0 +to rank 1 +to rank 2\n/m);
  assert.match(stdout, new RegExp(`^rank 1 on node2 +${rate} +- +${rate}$`, 'm'));
  assert.match(stdout, /^ok +loopback +All 3 hosts: /m);
  assert.equal(stdout.match(/^0 problems/gm).length, 1);
});

test('doctor names a host that no other can reach', async () => {
  const { status, stdout } = await cluster.launch(
    'srun',
    3,
    oddHost(onIsland(), [...pindownCommand, 'doctor', '--json']),
  );
  const { ok, findings, hosts, pairs } = JSON.parse(stdout);
  assert.deepEqual([status, ok, hosts.map(({ host }) => host)], [1, false, cluster.hosts]);
  assert.match(
    findings.map(({ status, message }) => `${status} ${message}`).join('\n'),
    /^problem rank 1 on node2 is unreachable.*$/,
  );
  assert.deepEqual(
    pairs.filter(({ bytesPerSecond }) => bytesPerSecond?.[0] > 0).map(({ from, to }) => [from, to]),
    [
      [0, 2],
      [2, 0],
    ],
  );
});

test('a job on those hosts fails on every rank, and names the path', async () => {
  const { status, stderr } = await cluster.launch(
    'srun',
    3,
    oddHost(onIsland(), [process.execPath, jobProgram]),
  );
  assert.notEqual(status, 0);
  assert.equal(stderr.match(/^RdmaError: Could not join the group: .*rank 1 on node2/gm)?.length, 3, stderr);
});

test('bench names a host without a device, and says why', async () => {
  const words = [...pindownCommand, 'bench', '--seconds', '0.01', '--sizes', '4K,64K'];
  const { status, stdout } = await cluster.launch('Open MPI 4', 3, oddHost('PINDOWN_DEVICE=absent0', words), {
    env: { TERM: 'dumb' },
  });
  assert.equal(status, 1);
  assert.match(stdout, /messages of 4 KiB.*messages of 64 KiB/s);
  assert.match(stdout, /^rank 1 on node2 +failed +- +failed$/m);
  assert.match(stdout, /^problem +devices +node2: .*absent0/m);
  assert.match(stdout, /^problem +bandwidth +rank 1 on node2 is unreachable/m);
  assert.doesNotMatch(stdout, /^ok/m);
});

test("doctor checks only its own host when it is typed into a job's shell", async () => {
  const typed = [
    'python3',
    '-c',
    'import pty, sys; pty.spawn(sys.argv[1:])',
    ...pindownCommand,
    'doctor',
    '--json',
  ];
  const { stdout } = await cluster.run(typed, { env: { SLURM_PROCID: 0, SLURM_STEP_NUM_TASKS: 2 } });
  assert.deepEqual(Object.keys(JSON.parse(stdout)), ['ok', 'setting', 'findings']);
});

test('a host is slow only if it is so with every other', () => {
  const names = new Map(range(10).map((rank) => [rank, `node${rank}`]));
  const pairs = range(100)
    .map((pair) => ({ from: Math.floor(pair / 10), to: pair % 10 }))
    .filter(({ from, to }) => from !== to);
  const judge = (outcome) => {
    const measured = pairs.map((pair) => ({ ...pair, ...(outcome(pair) ?? { bytesPerSecond: [2 ** 33] }) }));
    return [
      judgeBandwidth(names, measured, 0).map(({ status, message }) => `${status} ${message}`),
      tabulateBandwidth(names, measured, 0),
    ];
  };
  const slow = { bytesPerSecond: [2 ** 30] };
  const [findings, table] = judge(({ to }) => (to === 7 ? slow : undefined));
  assert.deepEqual(findings, ['warning node7 is slow: 1 GiB/s at best, where 8 GiB/s is usual.']);
  assert.match(table, /^node7 +8 GiB\/s +1 GiB\/s +9 of 9$/m);
  assert.match(judge(({ from, to }) => (from + to === 1 ? slow : undefined))[0].join(), /^ok /);
  assert.deepEqual(judge(({ from, to }) => (from === 2 && to === 3 ? { error: 'No path.' } : undefined))[0], [
    'problem node2 cannot reach node3. No path.',
  ]);
});

test('bench names a host whose link is slow', async () => {
  // So slow that no load on this machine brings the others near it.
  const words = [...pindownCommand, 'bench', '--seconds', '0.1', '--sizes', '64K'];
  const { status, stdout } = await cluster.launch('srun', 3, oddHost('MODEL_GBPS=0.004', words));
  assert.equal(status, 0, stdout);
  assert.match(stdout, /^warning +bandwidth +rank 1 on node2 is slow/m);
});
