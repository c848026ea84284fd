// Hosts with many ports: choosing, spreading, searching and moving.
import assert from 'node:assert/strict';
import { subscribe, unsubscribe } from 'node:diagnostics_channel';
import { test } from 'node:test';
import { setTimeout as sleep } from 'node:timers/promises';
import { Worker } from 'node:worker_threads';
import { createContext } from 'pindown';
import { OpenDevice } from '../../dist/transport/rdma/device/open-device.js';
import { PathPicker } from '../../dist/transport/rdma/path/path-picker.js';
import { LinkSetup } from '../../dist/control/link-setup.js';
import { Probes } from '../../dist/transport/rdma/path/probes.js';
import { MiB, coded, until, withPair } from '../support/connected.js';
import { addHost } from './fabric.js';
import { connectX, connectXRoce, gpuServer, renumberedGpuServer, routedConnectX } from './profiles.js';
import { assertEchoes, twoHosts } from './two-hosts.js';

const RAILS = Array.from({ length: 8 }, (_, rail) => `mlx5_${rail}`);

/** Connections on each device that has any. */
function tally(connections) {
  const counts = {};
  for (const { info } of connections) counts[info.device] = (counts[info.device] ?? 0) + 1;
  return counts;
}
const evenly = (names, count) => Object.fromEntries(names.map((name) => [name, count]));
const atOnce = (count, connect) =>
  Promise.all(Array.from({ length: count }, () => connect({ timeout: 60_000 })));
const countProbes = (t) => t.mock.method(Probes.prototype, 'add').mock;

/** Stretches this end's waits for an answer, so that a peer which is short of CPU is not taken for a dead path. */
function bePatient(t) {
  const { sleep: wait } = LinkSetup.prototype;
  t.mock.method(LinkSetup.prototype, 'sleep', function (milliseconds) {
    return wait.call(this, Math.max(2000, 4 * milliseconds));
  });
}

test('16 connections use all eight rails and not the front end, without a survey', async (t) => {
  const probes = countProbes(t);
  const { near, connect } = await twoHosts(t, gpuServer());
  const connections = await atOnce(8, connect);
  while (connections.length < 16) connections.push(await connect());
  assert.deepEqual(tally(connections), evenly(RAILS, 2));
  for (const connection of connections) await assertEchoes(connection, MiB);
  assert.deepEqual(
    near.devices.map((device) => device.observe().bytesOut >= 2 * MiB),
    [...Array(8).fill(true), false],
  );
  assert.equal(probes.callCount(), 0);
});

test('a process that is bound to a NUMA node keeps to its rails', async (t) => {
  const { connect } = await twoHosts(t, gpuServer({ boundTo: 1 }), gpuServer());
  assert.deepEqual(tally(await atOnce(8, connect)), evenly(RAILS.slice(4), 2));
});

test('a list in device allows those and no others, and what matches nothing is named once', async (t) => {
  const warn = t.mock.method(process, 'emitWarning', () => {}).mock;
  const options = { device: ['mlx5_1', 'mlx5_6:1', 'absent0', 'mlx5_2:2'] };
  const { connect } = await twoHosts(t, gpuServer(), gpuServer(), { options, farOptions: {} });
  assert.deepEqual(tally(await atOnce(4, connect)), { mlx5_1: 2, mlx5_6: 2 });
  assert.equal(warn.callCount(), 1);
  assert.match(
    warn.calls[0].arguments[0],
    /named absent0 or mlx5_2:2; this host has mlx5_0, .*PINDOWN_DEVICE/,
  );
});

test('a list that begins with ^ leaves its devices out and unopened, and a misspelt one is named', async (t) => {
  const warn = t.mock.method(process, 'emitWarning', () => {}).mock;
  const options = { device: '^mlx5_0,mlx5_1:1,mlx_2' };
  const { near, connect } = await twoHosts(t, gpuServer(), gpuServer(), { options, farOptions: {} });
  assert.deepEqual(tally(await atOnce(6, connect)), evenly(RAILS.slice(2), 1));
  assert.equal(near.device('mlx5_0').observe().portQueries, 0);
  assert.match(warn.calls[0].arguments[0], /named mlx_2;/);
  addHost(connectX()).enter(t);
  await assert.rejects(
    withPair({ device: '^mlx5_0' }, assert.fail),
    coded('NO_DEVICE', { message: /leaves out all of mlx5_0/ }),
  );
});

test('an 800 Gb/s port beats a 400 Gb/s one, though libibverbs gives both one speed', async (t) => {
  const profile = [400, 800].flatMap((gbps) => connectX({ name: `port${gbps}`, network: `${gbps}`, gbps }));
  const { connect } = await twoHosts(t, profile);
  assert.deepEqual(tally(await atOnce(2, connect)), { port800: 2 });
});

test('rails that need a survey connect on adapters that register only with relaxed ordering', async (t) => {
  bePatient(t);
  const probes = countProbes(t);
  const server = (rails) =>
    gpuServer({ rails, frontEnd: false }).map((each) => ({ ...each, relaxedOnly: true }));
  const { connect } = await twoHosts(t, server([0, 1]), server([1, 0]));
  await assertEchoes(await connect({ timeout: 60_000 }));
  assert.equal(probes.callCount(), 4);
});

test('InfiniBand behind a router is passed over for a slower port, and otherwise named as the cause', async (t) => {
  const probes = countProbes(t);
  const ethernet = connectXRoce({ name: 'mlx5_1' });
  const both = await twoHosts(t, [...connectX(), ...ethernet], [...routedConnectX(), ...ethernet]);
  assert.equal((await both.connect()).info.device, 'mlx5_1');
  assert.equal(probes.callCount(), 0);
  const { connect } = await twoHosts(t, connectX(), routedConnectX());
  await assert.rejects(
    connect({ timeout: 60_000 }),
    coded('CONNECT', { message: /cannot cross InfiniBand routers/ }),
  );
});

test('rails that are numbered differently are surveyed once, and all are used', async (t) => {
  bePatient(t);
  const probes = countProbes(t);
  const { near, context, connect } = await twoHosts(t, gpuServer(), renumberedGpuServer());
  const connections = await atOnce(8, connect);
  while (connections.length < 16) connections.push(await connect());
  assert.deepEqual(tally(connections), evenly(RAILS, 2));
  // Eight by eight, and the front end by RoCE v1 and v2.
  assert.equal(probes.callCount(), 66);
  await Promise.all(connections.map((connection) => assertEchoes(connection, MiB)));
  await context.close();
  assert.equal(context.stats().pinnedBytes, 0);
  assert.deepEqual(
    near.devices.map((device) => device.observe().openHandles),
    Array(9).fill(0),
  );
});

test('default options find the one working pair among 8 × 8 ports', async (t) => {
  const lonely = gpuServer({ rails: [10, 11, 12, 13, 14, 3, 16, 17], frontEnd: false });
  const { near, context, connect } = await twoHosts(t, lonely, gpuServer());
  const connection = await connect();
  assert.equal(connection.info.device, 'mlx5_5');
  await assertEchoes(connection);
  // A device that was only probed is not in use.
  const pin = await context.pin(Buffer.alloc(MiB));
  assert.ok(near.devices.filter((device) => device.observe().regions.length > 0).length <= 2);
  pin[Symbol.dispose]();
});

test('on RoCE too, where each dead pair holds a thread for a second, and the event loop turns meanwhile', async (t) => {
  const server = (end, networkOf) =>
    RAILS.flatMap((name, rail) =>
      connectXRoce({ name, address: `192.0.2.${10 * end + rail}`, network: networkOf(rail) }),
    );
  async function longestStandstill() {
    const { connect } = await twoHosts(
      t,
      server(1, (rail) => `rail ${rail}`),
      server(2, (rail) => (rail === 6 ? 'rail 2' : `other ${rail}`)),
    );
    let [last, longest] = [performance.now(), 0];
    const timer = setInterval(() => {
      longest = Math.max(longest, performance.now() - last);
      last = performance.now();
    }, 10);
    const connection = await connect({ timeout: 60_000 }).finally(() => clearInterval(timer));
    assert.equal(connection.info.device, 'mlx5_2');
    await assertEchoes(connection);
    return longest;
  }
  // A dead pair on the event loop would stop it every time. A busy machine does so only by chance.
  for (let tries = 1, longest; (longest = await longestStandstill()) >= 900; tries++)
    assert.ok(tries < 4, `the loop stood still for ${longest} ms`);
});

test("when no pair works, 'auto' has time for TCP, and 'rdma' says what was tried", async (t) => {
  const warn = t.mock.method(process, 'emitWarning', () => {});
  const apart = [gpuServer({ frontEnd: false }), gpuServer({ rails: [8, 9, 10, 11, 12, 13, 14, 15] })];
  const either = await twoHosts(t, ...apart, { options: { transport: 'auto' } });
  const connection = await either.connect();
  assert.equal(connection.info.transport, 'tcp');
  await assertEchoes(connection);
  assert.match(warn.mock.calls[0].arguments[0], /none of the 64 paths to the peer works/);
  const { connect } = await twoHosts(t, ...apart);
  await assert.rejects(
    connect(),
    coded('CONNECT', { message: /from mlx5_\d:1.*none of the 64 paths.*doctor HOST/ }),
  );
});

for (const end of ['near', 'far']) {
  test(`a rail that is cut at the ${end} end in mid-transfer loses nothing, and no timeout is waited for`, async (t) => {
    const hosts = await twoHosts(t, gpuServer());
    const connection = await hosts.connect();
    const rail = hosts[end].device(connection.info.device);
    rail.cut({ afterBytes: 12 * MiB });
    const reasons = [];
    const listener = ({ error }) => reasons.push(error.message);
    subscribe('pindown:link-down', listener);
    t.after(() => unsubscribe('pindown:link-down', listener));
    await assertEchoes(connection, 32 * MiB);
    // It was the port's event that broke the link, and not the adapter's own retries, which take over 7 s.
    assert.doesNotMatch(reasons.join(), /RETRY_EXC/);
    assert.match(reasons[0], /IBV_EVENT_PORT_ERR/);
    assert.equal(rail.observe().up, false);
    assert.ok(RAILS.includes(connection.info.device) && connection.info.device !== rail.name);
    assert.equal(hosts.context.stats().reconnects, 1);
  });
}

test('a connection with nowhere else to go sits out a flap', async (t) => {
  const { near, context, connect } = await twoHosts(t, connectX());
  const connection = await connect();
  near.devices[0].cut();
  setTimeout(() => near.devices[0].restore(), 100);
  await assertEchoes(connection);
  assert.equal(context.stats().reconnects, 0);
});

test('memory that is pinned before any connection goes to a fast port', async (t) => {
  const server = addHost(gpuServer({ frontEnd: 0, boundTo: 1 })).enter(t);
  const context = createContext();
  t.after(() => context.close());
  await context.pin(Buffer.alloc(MiB));
  const used = server.devices.filter((device) => device.observe().regions.length > 0);
  assert.deepEqual(
    used.map(({ name }) => name),
    ['mlx5_5'],
  );
});

test('suspending, closing, or ending a worker waits for a queue pair that is being connected', async (t) => {
  const apart = [
    connectXRoce({ address: '192.0.2.1' }),
    connectXRoce({ address: '192.0.2.2', network: 'elsewhere' }),
  ];
  const { near, context, port, connect } = await twoHosts(t, ...apart);
  const [device] = near.devices;
  const connects = t.mock.method(OpenDevice.prototype, 'connect').mock;
  const connecting = assert.rejects(connect(), coded('CLOSED'));
  await until(() => connects.callCount() === 2);
  await context.suspend();
  assert.equal(device.observe().openHandles, 0);
  await context.resume();
  await until(() => connects.callCount() === 4);
  await Promise.all([context.close(), connecting]);
  assert.equal(device.observe().openHandles, 0);

  const dial = `import('pindown').then((each) => each.createContext().connect({ host: '127.0.0.1', port: ${port} }))`;
  const worker = new Worker(dial, { eval: true });
  await until(() => device.observe().queuePairs.length === 2);
  await sleep(300);
  await worker.terminate();
  assert.equal(device.observe().openHandles, 0);
});

test('a survey that the peer garbles ends with PROTOCOL, and leaves nothing behind', async (t) => {
  const server = addHost(gpuServer({ rails: [0, 1], frontEnd: false })).enter(t);
  // Every guess counts as failed, so each connect begins with a survey.
  t.mock.method(PathPicker.prototype, 'pick', () => undefined);
  const nowhere = { dialer: { port: 9, gid: 0 }, listener: { port: 0, gid: 0 } };
  const garblings = [
    [
      'survey',
      (message) => [{ ...message, probes: [{ ends: nowhere, number: 1 }] }],
      /path that was not offered/,
    ],
    ['probe', (message) => [{ ...message, index: 99 }], /probe that was not asked/],
    ['probe', (message) => [message, message], /probe that was not asked/],
    ['probe', ({ epoch }) => [{ type: 'surveyed', epoch }], /surveyed out of turn/],
  ];
  const { send } = LinkSetup.prototype;
  for (const [type, garble, message] of garblings) {
    const mock = t.mock.method(LinkSetup.prototype, 'send', function (original) {
      for (const each of original.type === type ? garble(original) : [original]) send.call(this, each);
    });
    await assert.rejects(withPair({}, assert.fail), coded('PROTOCOL', { message }));
    mock.mock.restore();
    assert.deepEqual(
      server.devices.map((device) => device.observe().openHandles),
      [0, 0],
    );
  }
});
