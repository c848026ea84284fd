// Forming a group. The real launchers are in test/model/launchers.test.js.
import assert from 'node:assert/strict';
import { subscribe, unsubscribe } from 'node:diagnostics_channel';
import { once } from 'node:events';
import { createServer } from 'node:net';
import { test } from 'node:test';
import { setTimeout as sleep } from 'node:timers/promises';
import { detectLauncher } from '../../dist/group/launchers/detect.js';
import { derivePorts } from '../../dist/group/join/join.js';
import { startChild } from '../support/child.js';
import { coded, host } from '../support/connected.js';
import { allReject, contextFor, joined, meetingOf, onAll, range } from '../support/groups.js';
import { openDescriptors } from '../support/resources.js';

const tcp = { transport: 'tcp' };
const joinAll = (t, meeting, each) =>
  each.map((options) => contextFor(t, tcp).join({ ...meeting, ...options }));
const ranks = (...numbers) => numbers.map((rank) => ({ rank }));

/** Resolves when `count` more ranks have reached a lobby, and have had time to check in. */
async function checkedIn(count) {
  let ends = 0;
  const counter = () => ends++;
  subscribe('pindown:connect', counter);
  while (ends < 2 * count) await sleep(10);
  unsubscribe('pindown:connect', counter);
  for (let turn = 0; turn < 20; turn++) await sleep(5);
}

function withVariables(variables, body) {
  Object.assign(process.env, variables);
  try {
    return body();
  } finally {
    for (const name of Object.keys(variables)) delete process.env[name];
  }
}

test('ranks that never start are named to all the others, when the first of those gives up', async (t) => {
  const meeting = await meetingOf(5);
  const patient = joinAll(t, meeting, ranks(0, 2));
  await checkedIn(2);
  const joins = [...patient, ...joinAll(t, meeting, [{ rank: 3, timeout: 3000 }])];
  await allReject(joins, coded('CONNECT', { message: /: rank 1, rank 4 did not join within 3000 ms/ }));
});

test('so is rank 0, with where it was looked for', async (t) => {
  const meeting = { ...(await meetingOf(3)), timeout: 300 };
  const message = new RegExp(`rank 0 did not answer within 300 ms.*${host}, at port ${meeting.port}`);
  await allReject(joinAll(t, meeting, ranks(1, 2)), coded('CONNECT', { message }));
});

test('two processes with one rank are an error for all', async (t) => {
  for (const numbers of [
    [0, 1, 1],
    [0, 0, 1],
  ]) {
    const twin = numbers[1];
    const message = new RegExp(`two processes have one rank: rank ${twin} on \\S+, and rank ${twin} on`);
    await allReject(joinAll(t, await meetingOf(3), ranks(...numbers)), coded('MISMATCH', { message }));
  }
});

test('also when the second comes after the group has formed', async (t) => {
  const { groups, meeting } = await joined(t, 3, tcp);
  const expected = coded('MISMATCH', { message: /two processes have one rank: rank 2/ });
  await allReject([...joinAll(t, meeting, ranks(2)), groups[1].barrier()], expected);
  await allReject([groups[0].barrier(), groups[2].barrier()], expected);
});

test('sizes that disagree are an error for all', async (t) => {
  for (const odd of [
    { rank: 1, size: 2 },
    { rank: 3, size: 4 },
  ]) {
    const message = new RegExp(`the size is ${odd.size} for rank ${odd.rank} on \\S+, and 3 for rank 0`);
    await allReject(joinAll(t, await meetingOf(3), [...ranks(0, 2), odd]), coded('MISMATCH', { message }));
  }
});

test('a rank that has no device tells all the others', async (t) => {
  const meeting = await meetingOf(3);
  const odd = contextFor(t, { transport: 'rdma', device: 'absent0' }).join({ ...meeting, rank: 1 });
  await allReject(
    [odd, ...joinAll(t, meeting, ranks(0, 2))],
    coded('NO_DEVICE', { message: /rank 1 on \S+ failed/ }),
  );
});

test('a rank that gives up while it waits is named', async (t) => {
  for (const quitter of [0, 1]) {
    const meeting = await meetingOf(3);
    const context = contextFor(t, tcp);
    const own = assert.rejects(context.join({ ...meeting, rank: quitter }), coded('CLOSED'));
    const [other] = joinAll(t, meeting, ranks(1 - quitter));
    await checkedIn(2);
    const named = coded('PEER_LOST', { message: new RegExp(`rank ${quitter} .*left before`) });
    await Promise.all([context.close(), own, assert.rejects(other, named)]);
  }
});

test('a stranger is refused at once, and the group forms all the same', async (t) => {
  const meeting = await meetingOf(2);
  const [first] = joinAll(t, meeting, ranks(0));
  await allReject(
    joinAll(t, meeting, [
      { rank: 1, secret: 'a guess' },
      { rank: 1, secret: false },
    ]),
    coded('AUTH'),
  );
  await onAll(await Promise.all([first, ...joinAll(t, meeting, ranks(1))]), (group) => group.close());
});

async function occupy(t, port) {
  const server = createServer((socket) =>
    socket
      .resume()
      .on('error', () => {})
      .end('SSH-2.0-x\r\n'),
  ).listen(port, host);
  t.after(() => server.close());
  await once(server, 'listening');
}

test('rank 0 says at once that its port is taken', async (t) => {
  const meeting = await meetingOf(2);
  await occupy(t, meeting.port);
  await allReject(
    joinAll(t, meeting, ranks(0)),
    coded('CONNECT', { message: /nowhere to listen.*EADDRINUSE/ }),
  );
});

test('a port that is derived from the job may be taken', async (t) => {
  const variables = { RANK: 0, WORLD_SIZE: 2, MASTER_PORT: 29500, TORCHELASTIC_RUN_ID: process.pid };
  const { job } = withVariables(variables, () => detectLauncher().locate(host));
  await occupy(t, derivePorts(`${job} 1`)[0]);
  const children = range(2).map((RANK) =>
    startChild('docs/examples/all-reduce.mjs', {
      env: { ...variables, RANK, MASTER_ADDR: host, PINDOWN_TRANSPORT: 'tcp' },
    }),
  );
  for (const [rank, child] of children.entries())
    assert.equal((await child.succeeded()).stdout, `rank ${rank} of 2 has 3\n`);
});

test('nothing is left open after a group, or after a join that was aborted', async (t) => {
  const sockets = () => openDescriptors().filter((name) => name.startsWith('socket:'));
  const before = sockets();
  const { contexts } = await joined(t, 3, tcp);
  const options = { ...(await meetingOf(2)), rank: 0, signal: AbortSignal.timeout(100) };
  await assert.rejects(contexts[0].join(options), { name: 'TimeoutError' });
  assert.ok(sockets().length > before.length);
  await Promise.all(contexts.map((context) => context.close()));
  assert.deepEqual(
    sockets().filter((name) => !before.includes(name)),
    [],
  );
});

test("the launchers' variables", () => {
  const step = { SLURM_PROCID: 1, SLURM_STEP_NUM_TASKS: 2 };
  const cases = [
    // A batch script itself, and a pod that is alone.
    [{ SLURM_PROCID: 0, SLURM_NTASKS: 8 }, undefined],
    [{ RANK: 0, WORLD_SIZE: 1 }, undefined],
    [{ RANK: 'captain' }, undefined],
    [{ RANK: ' 3\r', WORLD_SIZE: '4' }, [3, 4]],
    [{ ...step, WORLD_SIZE: 16 }, [1, 2]],
    [{ ...step, RANK: 0, WORLD_SIZE: 1 }, [1, 2]],
    [{ ...step, RANK: 0, WORLD_SIZE: 1, TORCHELASTIC_RUN_ID: 'none' }, [0, 1]],
    [{ ...step, OMPI_COMM_WORLD_RANK: 5, OMPI_COMM_WORLD_SIZE: 6 }, [5, 6]],
    [{ RANK: 4, WORLD_SIZE: 4 }, /"RANK" must be an integer from 0 to 3/],
    [{ RANK: 0, WORLD_SIZE: 'four' }, /"WORLD_SIZE" must be a number/],
    [{ RANK: 0, WORLD_SIZE: 5000 }, /"WORLD_SIZE" must be an integer from 1 to 4096/],
    // Launchers that it does not know must not become groups of one.
    [{ RANK: '', WORLD_SIZE: 4 }, /WORLD_SIZE is set, but RANK is not/],
    [{ PMIX_RANK: 1 }, /PMIX_RANK is set.*give join\(\) all of/],
    [{ PMI_ID: 1 }, /PMI_ID is set/],
  ];
  for (const [variables, expected] of cases) {
    const detect = () => withVariables(variables, detectLauncher);
    if (expected instanceof RegExp) assert.throws(detect, expected);
    else assert.deepEqual(detect() && [detect().rank, detect().size], expected, JSON.stringify(variables));
  }
});

test('options outrank the launcher, and misuse names what is missing', async (t) => {
  const context = contextFor(t, tcp);
  const launched = (options) => withVariables({ RANK: 2, WORLD_SIZE: 4 }, () => context.join(options));
  assert.equal((await launched({ rank: 0, size: 1 })).size, 1);
  await assert.rejects(launched({ size: 2 }), {
    name: 'RangeError',
    message: /"rank" must be an integer from 0 to 1/,
  });
  await assert.rejects(launched(), { name: 'TypeError', message: /MASTER_ADDR is not/ });
  await assert.rejects(context.join({ rank: 1 }), { name: 'TypeError', message: /"size"/ });
  await assert.rejects(context.join({ rank: 1, size: 2, host }), {
    name: 'TypeError',
    message: /"host".*"port"/,
  });
  await assert.rejects(context.join({ secret: '' }), { name: 'RangeError', message: /"secret" is empty/ });
  await assert.rejects(context.join({ world: 2 }), {
    name: 'TypeError',
    message: /"world" is not an option/,
  });
});
