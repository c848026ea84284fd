// Hosts that withhold things, share a device with other namespaces, or lose one.
import assert from 'node:assert/strict';
import { execFile } from 'node:child_process';
import { test } from 'node:test';
import { setTimeout as sleep } from 'node:timers/promises';
import { fileURLToPath } from 'node:url';
import { promisify } from 'node:util';
import { devices } from 'pindown';
import { OpenDevice } from '../../dist/transport/rdma/device/open-device.js';
import { noNetlink } from '../faults/paths.js';
import { MiB, host, transfer, withPair } from '../support/connected.js';
import { assertPattern, pattern } from '../support/pattern.js';
import { leakFree } from '../support/resources.js';

const execute = promisify(execFile);
const run = (lines) => execute('sh', ['-ec', lines], { timeout: 30_000, killSignal: 'SIGKILL' });
const hardened = [process.execPath, fileURLToPath(new URL('fixtures/hardened.js', import.meta.url))];

const OWN_GID = '0000:0000:0000:0000:0000:ffff:cb00:7101';
const ADD_DEVICE = 'rdma link add spare0 type rxe netdev spare';
const gids = () =>
  devices()
    .find(({ name }) => name === 'spare0')
    ?.ports[0].gids.map(({ gid }) => gid) ?? [];

async function untilListed(ending) {
  while (!gids().some((gid) => gid.endsWith(ending))) await sleep(20);
}

/** Runs `body` with a soft-RoCE device of its own, spare0, on an interface that has no address yet. */
const withSpareDevice = (body) =>
  leakFree(async (t) => {
    await run(`ip link add spare up type dummy; ${ADD_DEVICE}`);
    try {
      await body(t);
    } finally {
      await run('rdma link delete spare0 || true; ip link delete spare');
    }
  });

test('connections work without netlink', () => execute(noNetlink, hardened));

test('running out of descriptors is named, and open connections go on', () =>
  execute('prlimit', ['--nofile=64', ...hardened, 'descriptors']));

test(
  "an address of this namespace is taken before a neighbour's",
  withSpareDevice(async (t) => {
    await run(`ip netns add neighbour
      ip link add pod link spare type macvlan
      ip link set pod netns neighbour
      ip -n neighbour link set pod up
      ip -n neighbour address add 203.0.113.7/24 dev pod`);
    t.after(() => run('ip netns delete neighbour'));
    await untilListed('cb00:7107');
    await run('ip address add 203.0.113.1/24 dev spare');
    await untilListed(OWN_GID);
    const connects = t.mock.method(OpenDevice.prototype, 'connect').mock;
    await withPair({ device: 'spare0' }, () => {
      assert.deepEqual(
        connects.calls.map(({ arguments: [, route] }) => route.remoteGid),
        Array(4).fill(OWN_GID),
      );
    });
  }),
);

test(
  'a device can be removed under a listener and a transfer, which go on when it is back',
  withSpareDevice(async () => {
    await run('ip address add 203.0.113.1/24 dev spare');
    await untilListed(OWN_GID);
    await withPair({ device: 'spare0' }, async ({ near, far, nearContext, server }) => {
      assertPattern((await transfer(near, far, pattern(MiB))).data, MiB);
      const sent = near.send(pattern(MiB, 1));
      // The kernel waits until every user has closed the device.
      await run('rdma link delete spare0');
      assert.deepEqual(gids(), []);
      const received = far.receive();
      await run(ADD_DEVICE);
      await sent;
      assertPattern((await received).data, MiB, 1);
      assert.equal(nearContext.stats().reconnects, 1);
      const again = await nearContext.connect({ host, port: server.address().port });
      assertPattern((await transfer(again, await server.accept(), pattern(MiB, 2))).data, MiB, 2);
    });
  }),
);

test('connections spread over two devices, and an idle one leaves a port that goes down', async (t) => {
  const names = ['twin0', 'twin1'];
  for (const [index, name] of names.entries()) {
    await run(`ip link add ${name} up type dummy
      ip address add 203.0.113.${1 + 128 * index}/25 dev ${name}
      rdma link add ${name} type rxe netdev ${name}`);
  }
  t.after(() => run(names.map((name) => `rdma link delete ${name}; ip link delete ${name}`).join('\n')));
  const hasAddress = ({ ports }) => ports[0].gids.some(({ gid }) => gid.includes('ffff:cb00'));
  while (devices().filter(hasAddress).length < 2) await sleep(20);
  await withPair({ device: names }, async ({ near, far, nearContext, server }) => {
    const second = await nearContext.connect({ host, port: server.address().port });
    assert.deepEqual([near.info.device, second.info.device].sort(), names);
    await run(`ip link set ${near.info.device} down`);
    // With nothing in flight, only the port's event can tell.
    for (let waits = 0; waits < 250 && nearContext.stats().reconnects === 0; waits++) await sleep(20);
    assert.equal(near.info.device, second.info.device);
    assertPattern((await transfer(near, far, pattern(MiB))).data, MiB);
  });
});
