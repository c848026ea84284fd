// The habits of each profile, as a verbs program meets them.
import assert from 'node:assert/strict';
import { readFileSync } from 'node:fs';
import { test } from 'node:test';
import { MiB } from '../support/connected.js';
import { End, arrives, join, openDevice } from './ends.js';
import { addHost } from './fabric.js';
import * as profiles from './profiles.js';

const sysfs = ({ sysfsPath }, name) => readFileSync(`${sysfsPath}/device/${name}`, 'latin1').trim();
const describe = (t, host) => host.devices.map(({ name }) => openDevice(t, host, name).query());

/** Whether a message gets from a new host of one profile to a new host of another. */
function reaches(t, [nearProfile, nearOptions], [farProfile, farOptions], route) {
  const ends = [new End(t, addHost(nearProfile), nearOptions), new End(t, addHost(farProfile), farOptions)];
  return arrives(...join(...ends, route));
}

test('a GPU server has eight NDR ports on two NUMA nodes, and a slower Ethernet one', (t) => {
  const devices = describe(t, addHost(profiles.gpuServer({ boundTo: 1 })));
  const summary = (device) => {
    const [{ linkLayer, speedCode, widthCode }] = device.ports;
    return [linkLayer, speedCode, widthCode, sysfs(device, 'numa_node')].join();
  };
  assert.deepEqual(devices.map(summary), [
    ...Array(4).fill('infiniband,128,2,0'),
    ...Array(4).fill('infiniband,128,2,1'),
    'ethernet,32,2,0',
  ]);
  const allowed = /^Cpus_allowed_list:\s*(\S+)/m.exec(readFileSync('/proc/self/status', 'latin1'))[1];
  const near = devices.map((device) => sysfs(device, 'local_cpulist') === allowed);
  assert.deepEqual(near, [false, false, false, false, true, true, true, true, false]);
});

test('a rail reaches only itself, whatever its number on each host', async (t) => {
  const hosts = [addHost(profiles.gpuServer()), addHost(profiles.renumberedGpuServer())];
  const reached = [];
  for (const { name } of hosts[1].devices.slice(1)) {
    const ends = join(new End(t, hosts[0], { name: 'mlx5_0' }), new End(t, hosts[1], { name }));
    if (await arrives(...ends)) reached.push(name);
  }
  assert.deepEqual(reached, ['mlx5_4']);
  const used = hosts[1].devices.filter((device) => device.observe().bytesIn > 0);
  assert.deepEqual(used, [hosts[1].device('mlx5_4')]);
});

test("an unused InfiniBand GID is the bare prefix, and nobody's address", async (t) => {
  const unused = 'fe80:0000:0000:0000:0000:0000:0000:0000';
  const host = [profiles.connectX()];
  assert.equal(await reaches(t, host, host, { gidIndex: 0 }), true);
  assert.equal(await reaches(t, host, host, { gidIndex: 0, remoteGid: unused }), false);
  assert.equal(await reaches(t, host, host, { gidIndex: 1, remoteGid: unused }), false);
  const [{ ports }] = describe(t, addHost(profiles.connectX()));
  assert.deepEqual(
    ports[0].gids.map(({ gid }) => gid === unused),
    [false, ...Array(7).fill(true)],
  );
});

test('a virtual function neither sends nor receives without a global route header', async (t) => {
  const [guest, physical] = [addHost(profiles.virtualFunction()), addHost(profiles.connectX())];
  const [near, far] = [new End(t, physical), new End(t, guest)];
  assert.deepEqual([near.port.needsGlobalRoute, far.port.needsGlobalRoute], [false, true]);
  assert.throws(() => far.aimAt(near), { code: 'EINVAL' });
  far.aimAt(near, { gidIndex: 0 });
  near.aimAt(far);
  assert.equal(await arrives(near, far), false);
  assert.equal(await arrives(...join(new End(t, physical), new End(t, guest), { gidIndex: 0 })), true);
});

test('two ports talk only on a partition that both have, and one has in full', async (t) => {
  const on = (partitionIndex, pkeys) => [profiles.virtualFunction({ pkeys }), { partitionIndex }];
  const route = { gidIndex: 0 };
  assert.equal(openDevice(t, addHost(profiles.virtualFunction())).partitionKey(1, 0), 0x7fff);
  assert.equal(await reaches(t, on(0), on(0), route), false);
  assert.equal(await reaches(t, on(1), on(1), route), true);
  assert.equal(await reaches(t, on(1), on(0, [0x0012]), route), true);
  assert.equal(await reaches(t, on(1), on(0, [0x8013]), route), false);
  assert.equal(await reaches(t, on(2), on(2), route), false);
});

test('on Ethernet, a route needs a GID, and waits a second for a neighbour that is not there', async (t) => {
  const host = [profiles.connectXRoce()];
  assert.equal(await reaches(t, host, host, { gidIndex: 3 }), true);
  const end = new End(t, addHost(profiles.connectXRoce()));
  assert.throws(() => end.aimAt(end), { code: 'EINVAL' });
  const began = performance.now();
  assert.throws(() => end.aimAt(end, { gidIndex: 3, remoteGid: '::ffff:127.0.0.9' }), { code: 'ETIMEDOUT' });
  assert.ok(performance.now() - began >= 1000);
});

test("a cloud host's MANA port is active, with no largest message and no reliable pairs", async (t) => {
  const host = addHost(profiles.cloudHost());
  const [{ ports }] = describe(t, host);
  assert.deepEqual([ports[0].state, ports[0].maxMessageSize], ['active', 0]);
  assert.throws(() => new End(t, host, { name: 'mana_0' }), { code: 'ENOTSUP' });
  const good = [profiles.cloudHost(), { name: 'mlx5_ib0' }];
  assert.equal(await reaches(t, good, good, { gidIndex: 0 }), true);
});

test('EFA has no reliable pairs', (t) => {
  const host = addHost(profiles.efa());
  assert.equal(describe(t, host)[0].transport, 'other');
  assert.throws(() => new End(t, host), { code: 'ENOTSUP' });
});

test('iWARP pairs that were joined by hand carry nothing', async (t) => {
  assert.equal(describe(t, addHost(profiles.iwarp()))[0].transport, 'iwarp');
  assert.equal(await reaches(t, [profiles.iwarp()], [profiles.iwarp()], { gidIndex: 0 }), false);
});

test('erdma takes one receive segment', (t) => {
  const end = new End(t, addHost(profiles.erdma()));
  assert.equal(end.device.query().maxSegments, 1);
  assert.throws(() => end.makePair({ maxSegments: 2 }), { code: 'EINVAL' });
});

test('irdma refuses more than 101 inline bytes', (t) => {
  const host = addHost(profiles.irdma());
  // The binding asks again for less when it is refused.
  assert.equal(new End(t, host, { maxInline: 101 }).pair.maxInline, 101);
  assert.ok(new End(t, host, { maxInline: 102 }).pair.maxInline < 102);
});

test('irdma and Broadcom let a peer read through a pair that has no rights', async (t) => {
  async function read(profile) {
    const [near, far] = join(new End(t, addHost(profile)), new End(t, addHost(profile), { access: 0 }), {
      gidIndex: 0,
    });
    near.readFrom(far, 8);
    return near.completion();
  }
  assert.equal(await read(profiles.connectX()), 'IBV_WC_REM_ACCESS_ERR');
  assert.equal(await read(profiles.irdma()), 'IBV_WC_SUCCESS');
  assert.equal(await read(profiles.broadcom()), 'IBV_WC_SUCCESS');
});

test("Broadcom's refusal is not blamed on an earlier call's error", (t) => {
  const end = new End(t, addHost(profiles.broadcom()));
  assert.throws(() => readFileSync('/absent'), { code: 'ENOENT' });
  assert.throws(() => end.makePair({ maxSegments: 7 }), { code: 'EINVAL' });
});

test('MANA takes 128 reads, however deep the pair', (t) => {
  const ends = [0, 1].map(() => new End(t, addHost(profiles.mana()), { sendDepth: 256 }));
  const [near, far] = join(...ends, { gidIndex: 0 });
  for (let count = 0; count < 128; count++) near.readFrom(far, 8);
  assert.throws(() => near.readFrom(far, 8), { code: 'EINVAL' });
});

test('a relaxed-only adapter refuses a region in strict order', (t) => {
  assert.throws(() => new End(t, addHost(profiles.connectX({ relaxedOnly: true }))), { code: 'ENOTSUP' });
});

test('mlx5 copies up to 32 bytes at poll time, even into a region that has gone', async (t) => {
  async function afterDeregistering(profile, length) {
    const [near, far] = join(new End(t, addHost(profile)), new End(t, addHost(profile)));
    near.bytes.fill(7);
    far.receive();
    near.send(length);
    await near.completion();
    far.region.deregister();
    assert.equal(far.bytes[0], 0);
    return [far.poll(), far.bytes[0]];
  }
  assert.deepEqual(await afterDeregistering(profiles.connectX(), 32), ['IBV_WC_SUCCESS', 7]);
  assert.deepEqual(await afterDeregistering(profiles.connectX(), 33), ['IBV_WC_LOC_PROT_ERR', 0]);
  assert.deepEqual(await afterDeregistering(profiles.plain(), 32), ['IBV_WC_LOC_PROT_ERR', 0]);
});

test("regions count against memlock, and so do mlx5's queues", async () => {
  async function pagesLeft(profile) {
    const child = addHost(profile).start(new URL('fixtures/fill-memlock.js', import.meta.url), {
      memlock: MiB,
    });
    const pages = await child.receive();
    await child.succeeded();
    return pages;
  }
  assert.deepEqual(await pagesLeft(profiles.irdma()), { withQueues: 256, without: 256 });
  // 256 completions take 4 pages, 128 sends 8, 128 receives 1, and the doorbell records 1.
  assert.deepEqual(await pagesLeft(profiles.connectX()), { withQueues: 256 - 14, without: 256 });
});
