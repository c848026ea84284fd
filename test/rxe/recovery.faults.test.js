// Failed queue pairs, and the options that shape new ones.
import assert from 'node:assert/strict';
import { beforeEach, test } from 'node:test';
import { createContext, devices } from 'pindown';
import { faults } from '../faults/faults.js';
import { KiB, MiB, coded, connected, host, transfer, until, withPair } from '../support/connected.js';
import { assertPattern, pattern } from '../support/pattern.js';
import { leakFree } from '../support/resources.js';
import { bothWays, mixedSizes } from '../support/traffic.js';

const pairTest = (name, options, body) =>
  test(
    name,
    leakFree(() => withPair(options, body)),
  );

beforeEach(() => faults.reset());

pairTest(
  'queue pairs that fail at each step of an exchange are replayed once, in order',
  {},
  async (pair) => {
    const sizes = [5, 20 * KiB, MiB + 1, 0];
    for (let nth = 1; ; nth++) {
      faults.reset();
      faults.failQueuePairs({ nth });
      const { reconnects } = pair.nearContext.stats();
      await bothWays(pair, sizes);
      if (faults.observed().failedQueuePairs === 0) return assert.ok(nth > 10, `only ${nth} steps`);
      await until(() => pair.nearContext.stats().reconnects > reconnects);
    }
  },
);

pairTest('queue pairs that fail again while they are being rebuilt', { poll: 'event' }, async (pair) => {
  faults.failQueuePairs({ nth: 12, times: 4 });
  await bothWays(pair, mixedSizes(2));
  assert.ok(faults.observed().failedQueuePairs > 4);
  assert.ok(pair.farContext.stats().reconnects > 0);
});

pairTest('idle queue pairs that fail are rebuilt, as authenticated as before', {}, async (pair) => {
  const server = await pair.farContext.listen({ host, port: 0, secret: 'shared' });
  const near = await pair.nearContext.connect({ host, port: server.address().port, secret: 'shared' });
  const far = await server.accept();
  faults.failQueuePairs();
  assert.equal(faults.observed().failedQueuePairs, 8);
  await Promise.all([bothWays(pair, [1, MiB]), bothWays({ near, far }, [1, MiB])]);
  assert.equal(pair.nearContext.stats().reconnects, 2);
});

test(
  'a close whose queue pairs fail still ends cleanly',
  leakFree(async () => {
    for (const nth of [1, 2, 3]) {
      await withPair({}, async ({ near, far }) => {
        faults.reset();
        faults.failQueuePairs({ nth });
        await Promise.all([near.send(pattern(9, nth)), near.close()]);
        assertPattern((await far.receive()).data, 9, nth);
        assert.equal(await far.closed, undefined);
        assert.ok(faults.observed().failedQueuePairs > 0);
      });
    }
  }),
);

pairTest(
  'a link that stays broken gives PEER_LOST, naming peer, device and status',
  { peerTimeout: 1500 },
  async ({ near, far }) => {
    faults.failQueuePairs({ times: Infinity });
    const message = new RegExp(`${host}:\\d+, over ${near.info.device}.*IBV_WC_`);
    const work = [near.send(pattern(MiB)), far.receive()];
    await Promise.all(work.map((each) => assert.rejects(each, coded('PEER_LOST', { message }))));
  },
);

pairTest('links that come up but never carry a chunk are given up', {}, async ({ near, far }) => {
  faults.failQueuePairs({ minLength: 64 * KiB, times: Infinity });
  const message = /links in a row broke/;
  await assert.rejects(transfer(near, far, pattern(MiB)), coded('PEER_LOST', { message }));
});

pairTest('a link that cannot be rebuilt after resume is given up', { peerTimeout: 1000 }, async (pair) => {
  await pair.nearContext.suspend();
  faults.failQueuePairs({ times: Infinity });
  await pair.nearContext.resume();
  await assert.rejects(pair.far.receive(), coded('PEER_LOST', { message: /stayed broken for 1000 ms/ }));
});

pairTest(
  'trafficClass and serviceLevel reach the queue pairs',
  { trafficClass: 104, serviceLevel: 3 },
  async (pair) => {
    const { trafficClass, serviceLevel } = faults.observed();
    assert.deepEqual({ trafficClass, serviceLevel }, { trafficClass: 104, serviceLevel: 3 });
    await bothWays(pair, [1, MiB]);
  },
);

test(
  'device and gidIndex choose the path, though the TCP address is on another network',
  leakFree(async () => {
    const [{ name, ports }] = devices().filter(({ ports }) => ports[0].state === 'active');
    const [{ number, gids }] = ports;
    for (const options of [{ device: name }, { device: `${name}:${number}`, gidIndex: gids.at(-1).index }]) {
      await withPair(options, async (pair) => {
        assert.deepEqual([pair.near.info.device, pair.near.info.remoteAddress], [name, host]);
        await bothWays(pair, [1, MiB]);
      });
    }
    for (const [options, message] of [
      [{ device: 'absent0' }, new RegExp(`named absent0; this host has .*${name}`)],
      [{ device: `${name}:99` }, new RegExp(`port named ${name}:99`)],
      [{ gidIndex: 255 }, /gidIndex 255/],
    ]) {
      const context = createContext(options);
      await assert.rejects(context.listen({ host, port: 0 }), coded('NO_DEVICE', { message }));
      await context.close();
    }
  }),
);

test(
  "'auto' prefers RDMA, and 'rdma' never follows a peer to TCP",
  leakFree(async () => {
    await withPair({ transport: 'auto' }, ({ near }) => assert.equal(near.info.transport, 'rdma'));
    const [tcp, message] = [{ transport: 'tcp' }, /transport is '(tcp|rdma)'.* the same, or 'auto'/];
    await assert.rejects(connected({}, tcp), coded('CONNECT', { message }));
    await assert.rejects(connected(tcp, {}), coded('CONNECT', { message }));
  }),
);
