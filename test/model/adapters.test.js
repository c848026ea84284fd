// What real adapters do and soft-RoCE does not, one port at a time.
import assert from 'node:assert/strict';
import { execFile } from 'node:child_process';
import { test } from 'node:test';
import { fileURLToPath } from 'node:url';
import { promisify } from 'node:util';
import { createContext, devices } from 'pindown';
import { CompletionQueue, Device, ProtectionDomain, QueuePair } from 'pindown/verbs';
import { RdmaReadLane } from '../../dist/transport/rdma/reads/read-lane.js';
import { root } from '../../scripts/shell.js';
import { noNetlink } from '../faults/paths.js';
import { MiB, coded, host, transfer, until, withPair } from '../support/connected.js';
import { readAll, share } from '../support/exposed.js';
import { assertPattern, pattern } from '../support/pattern.js';
import { openDescriptors } from '../support/resources.js';
import { addHost } from './fabric.js';
import {
  broadcom,
  cloudHost,
  connectX,
  connectXRoce,
  efa,
  erdma,
  irdma,
  iwarp,
  mana,
  virtualFunction,
} from './profiles.js';
import { assertEchoes, pairsHave, twoHosts } from './two-hosts.js';

test('unused InfiniBand GIDs are neither listed nor used', async (t) => {
  const { near, connect } = await twoHosts(t, connectX({ needsGrh: true }));
  assert.deepEqual(
    devices()[0].ports[0].gids.map(({ index }) => index),
    [0],
  );
  await assertEchoes(await connect());
  assert.deepEqual(pairsHave(near, 'gidIndex'), [0]);
});

test('both ends use a global route header if either needs one, and otherwise neither does', async (t) => {
  for (const [nearNeeds, farNeeds] of [
    [true, false],
    [false, true],
    [false, false],
  ]) {
    await t.test(`${nearNeeds} and ${farNeeds}`, async (t) => {
      const { near, far, connect } = await twoHosts(
        t,
        connectX({ needsGrh: nearNeeds }),
        connectX({ needsGrh: farNeeds }),
      );
      await assertEchoes(await connect());
      assert.deepEqual(
        [...pairsHave(near, 'global'), ...pairsHave(far, 'global')],
        Array(2).fill(nearNeeds || farNeeds),
      );
    });
  }
});

test('tenants meet in the partition that they share, wherever their tables have it', async (t) => {
  const other = virtualFunction({ pkeys: [0x7fff, 0x8005, 0, 0x8012] });
  const { near, far, connect } = await twoHosts(t, virtualFunction(), other);
  await assertEchoes(await connect());
  assert.deepEqual([...pairsHave(near, 'pkey'), ...pairsHave(far, 'pkey')], [0x8012, 0x8012]);
});

test('pkey, at one end, chooses the partition, and one that the port is not in is named', async (t) => {
  const profile = virtualFunction({ pkeys: [0xffff, 0x8012, 0, 0] });
  const { near, far, connect } = await twoHosts(t, profile, profile, {
    options: { pkey: 0x12 },
    farOptions: {},
  });
  await assertEchoes(await connect());
  assert.deepEqual([...pairsHave(near, 'pkey'), ...pairsHave(far, 'pkey')], [0x8012, 0x8012]);
  const stranger = createContext({ pkey: 0x8013 });
  await assert.rejects(
    stranger.listen({ host, port: 0 }),
    coded('NO_DEVICE', { message: /mlx5_0:1 is not in partition 0x0013/ }),
  );
  await stranger.close();
});

test('tenants with no partition in common are told so', async (t) => {
  const { connect } = await twoHosts(
    t,
    virtualFunction(),
    virtualFunction({ pkeys: [0x7fff, 0x8013, 0, 0] }),
  );
  await assert.rejects(
    connect(),
    coded('CONNECT', { message: /0x7fff and 0x8012.*0x7fff and 0x8013.*partition \(pkey\) in common/ }),
  );
});

test('a port with no message size harms no other, and works if it has reliable queue pairs', async (t) => {
  const [unusable, infiniband] = cloudHost();
  const cases = [
    ['slower', [unusable, infiniband], 'mlx5_ib0'],
    ['faster, but without them', [{ ...unusable, gbps: 400 }, infiniband], 'mlx5_ib0'],
    ['alone', mana(), 'mana_0'],
  ];
  for (const [name, profile, expected] of cases) {
    await t.test(name, async (t) => {
      const connection = await (await twoHosts(t, profile)).connect();
      assert.equal(connection.info.device, expected);
      await assertEchoes(connection);
    });
  }
});

test('EFA and iWARP are named as unsupported, with the way out', async (t) => {
  t.mock.method(process, 'emitWarning', () => {});
  for (const [profile, message] of [
    [efa(), /efa_0 is neither InfiniBand nor RoCE.*transport: 'tcp'/],
    [iwarp(), /iwp0 is an iWARP device.*RoCE mode.*transport: 'tcp'/],
  ]) {
    addHost(profile).enter(t);
    await assert.rejects(withPair({}, assert.fail), coded('NO_DEVICE', { message }));
    await withPair({ transport: 'auto' }, ({ near }) => assert.equal(near.info.transport, 'tcp'));
    assert.throws(() => openEnd(t), coded('VERBS', { message: /pindown does not support/ }));
  }
});

test('an adapter that takes one receive segment gets chunks in one piece', async (t) => {
  addHost(erdma()).enter(t);
  await withPair({}, async ({ near, far, farContext }) => {
    // Chunks of this view straddle the cache's registrations.
    const into = Buffer.alloc(5 * MiB).subarray(MiB / 2, 4.5 * MiB);
    for (let round = 0; round < 3; round++) {
      await transfer(near, far, pattern(4 * MiB, round), { into });
      assertPattern(into, 4 * MiB, round);
    }
    assert.ok(farContext.stats().cache.hits > 0);
    assert.equal(farContext.stats().reconnects, 0);
  });
});

for (const profile of [irdma, broadcom]) {
  test(`${profile.name} refuses the inline size, and still inlines a small message`, async (t) => {
    const adapter = addHost(profile()).enter(t);
    await withPair({}, () => assert.equal(Math.max(...pairsHave(adapter, 'maxInline')), 96));
  });
}

test("where a pair's rights are not enforced, the regions' rights leave a peer only what is exposed", async (t) => {
  const [device] = addHost(irdma()).enter(t).devices;
  await withPair({}, async (pair) => {
    const messagingDomains = device.observe().queuePairs.map(({ domain }) => domain);
    await transfer(pair.near, pair.far, pattern(2 * MiB), { into: Buffer.alloc(2 * MiB) });
    assertPattern(await readAll((await share(pair, pattern(MiB))).remote), MiB);
    const reachable = device.observe().regions.filter(({ access }) => /remote/.test(access));
    assert.ok(reachable.length > 0);
    for (const { access, domain } of reachable) {
      assert.deepEqual(
        access.filter((right) => right.startsWith('remote')),
        ['remoteRead'],
      );
      assert.ok(!messagingDomains.includes(domain));
    }
  });
});

test('MANA is never given more reads than it takes, and if it is not recognised the bytes still come', async (t) => {
  const closes = t.mock.method(RdmaReadLane.prototype, 'close').mock;
  const reads = t.mock.method(RdmaReadLane.prototype, 'read').mock;
  async function isRefused(profile) {
    addHost(profile).enter(t);
    return withPair({}, async (pair) => {
      const bytes = pattern(16 * MiB);
      const { remote } = await share(pair, bytes);
      const pieces = Array.from({ length: 2000 }, (_, index) => ({
        offset: index * 8192,
        into: Buffer.alloc(4096),
      }));
      closes.resetCalls();
      await remote.read(pieces);
      for (const { offset, into } of pieces) assert.ok(into.equals(bytes.subarray(offset, offset + 4096)));
      return closes.callCount() > 0;
    });
  }
  assert.equal(await isRefused(mana()), false);
  assert.ok(reads.callCount() >= 2000);
  assert.equal(await isRefused(mana({ pciVendor: 0 })), true);
});

test('under the permission model, RDMA needs no path to be allowed, and a missing --allow-addons is named', async (t) => {
  addHost(connectX()).enter(t);
  const permission = ['--permission', '--experimental-permission'].find((flag) =>
    process.allowedNodeEnvironmentFlags.has(flag),
  );
  const network = process.allowedNodeEnvironmentFlags.has('--allow-net') ? ['--allow-net'] : [];
  const program = `
    import { createContext } from 'pindown';
    const [context, end] = [createContext(), { host: '127.0.0.1', secret: 'what both ends know' }];
    const { port } = (await context.listen({ ...end, port: 0 })).address();
    console.log((await context.connect({ ...end, port })).info.device, process.permission.has('fs.read', '/sys'));
    await context.close();`;
  const run = (...flags) =>
    promisify(execFile)(
      process.execPath,
      [permission, `--allow-fs-read=${root}`, ...network, ...flags, '--input-type=module', '-e', program],
      { cwd: root },
    );
  assert.equal((await run('--allow-addons')).stdout, 'mlx5_0 false\n');
  await assert.rejects(run(), /add --allow-addons/);
});

test('the traffic class and service level of the environment reach the queue pairs', async (t) => {
  Object.assign(process.env, { PINDOWN_TRAFFIC_CLASS: '106', PINDOWN_SERVICE_LEVEL: '3' });
  t.after(() => delete process.env.PINDOWN_TRAFFIC_CLASS && delete process.env.PINDOWN_SERVICE_LEVEL);
  const roce = addHost(connectXRoce()).enter(t);
  await withPair({}, () =>
    assert.deepEqual([pairsHave(roce, 'trafficClass'), pairsHave(roce, 'serviceLevel')], [[106], [3]]),
  );
});

test('a connect reads the ports again only after one has changed', async (t) => {
  const { near, connect } = await twoHosts(t, connectX());
  const [device] = near.devices;
  await connect();
  const queries = device.observe().portQueries;
  for (let count = 0; count < 3; count++) await connect();
  assert.equal(device.observe().portQueries, queries);
  device.cut();
  await assert.rejects(connect(), { message: /mlx5_0:1 is down/ });
  device.restore();
  await assertEchoes(await connect());
});

test('a reset device is opened afresh: its connections go on, its listener accepts, and nothing is left', async (t) => {
  const descriptors = () => openDescriptors().filter((name) => !/^(socket|pipe):/.test(name)).length;
  const { near, far, connect } = await twoHosts(t, connectX());
  const reopened = ({ devices: [device] }) => device.observe().queuePairs.length > 0;
  const connection = await connect();
  await assertEchoes(connection);
  const before = descriptors();
  for (const end of [near, far, near]) {
    end.devices[0].reset();
    await assertEchoes(connection);
    assert.ok(reopened(end));
  }
  await until(() => descriptors() <= before);
  await connection.close();
  far.devices[0].reset();
  await assertEchoes(await connect());
});

test('what is pinned for a suspended peer goes with its device, and its room does not', async (t) => {
  const [device] = addHost(connectX()).enter(t).devices;
  const scenario = async ({ near, far, nearContext, farContext }) => {
    const pin = () => farContext.pin(Buffer.alloc(8192));
    await nearContext.suspend();
    await until(() => farContext.stats().pinnedBytes === 0);
    (await pin())[Symbol.dispose]();
    farContext.evict();
    assert.ok(farContext.stats().pinnedBytes > 0);
    device.reset();
    await until(() => device.observe().openHandles === 0);
    assert.equal(farContext.stats().pinnedBytes, 0);
    await assert.rejects(async () => {
      for (;;) await pin();
    }, coded('PIN_LIMIT'));
    await nearContext.resume();
    assertPattern((await transfer(near, far, pattern(MiB))).data, MiB);
  };
  await withPair({}, scenario, { pinLimit: MiB / 4 });
});

test('connections work without netlink', async (t) => {
  addHost(connectXRoce()).enter(t);
  const script = [process.execPath, fileURLToPath(new URL('../rxe/fixtures/hardened.js', import.meta.url))];
  await promisify(execFile)(noNetlink, script);
});

function openEnd(t, options) {
  const device = new Device();
  t.after(() => device.close());
  const [domain, queue] = [new ProtectionDomain(device), new CompletionQueue(device)];
  return { domain, queue, pair: new QueuePair(domain, { sendQueue: queue, ...options }) };
}

async function assertVerbsWork(one, other) {
  one.pair.connect(other.pair.endpoint, { timeout: 10 });
  other.pair.connect(one.pair.endpoint);
  const into = Buffer.alloc(64);
  other.pair.postReceive({ segments: [await other.domain.register(into)] });
  one.pair.postSend({ segments: [await one.domain.register(pattern(64))] });
  assert.ifError((await one.queue.wait()).error);
  await other.queue.wait();
  assertPattern(into, 64);
}

test('pindown/verbs connects virtual functions, in the partition of PINDOWN_PKEY', async (t) => {
  process.env.PINDOWN_PKEY = '0x8012';
  t.after(() => delete process.env.PINDOWN_PKEY);
  const open = () => (addHost(virtualFunction()).enter(t), openEnd(t));
  await assertVerbsWork(open(), open());
  process.env.PINDOWN_PKEY = '0x8013';
  assert.throws(open, coded('VERBS', { message: /not in partition 0x0013 \(PINDOWN_PKEY\)/ }));
});

test('pindown/verbs says what a virtual function needs of a physical one', async (t) => {
  addHost(connectX({ needsGrh: true })).enter(t);
  const virtual = openEnd(t);
  addHost(connectX()).enter(t);
  assert.throws(() => virtual.pair.connect(openEnd(t).pair.endpoint), /gidIndex: 0/);
  await assertVerbsWork(virtual, openEnd(t, { gidIndex: 0 }));
});
