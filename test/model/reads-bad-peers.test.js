// Readers and owners that break the rules of the exposures channel.
import assert from 'node:assert/strict';
import { test } from 'node:test';
import { ExposedMemory } from '../../dist/memory/exposed-memory.js';
import { ExposureMethod } from '../../dist/wire/exposures.js';
import { Channel } from '../../dist/wire/frames.js';
import { KiB, MiB, coded, withPair } from '../support/connected.js';
import { BLOCK, readAll, share, watchAnswers } from '../support/exposed.js';
import { assertPattern, pattern } from '../support/pattern.js';
import { addHost } from './fabric.js';
import { leakFreeOn } from './leaks.js';
import { connectX } from './profiles.js';

const SIZE = 2 * MiB;
const host = addHost(connectX());

/** `body` gets `call(method, fields)`, which sends any request. The exposure must still be readable afterwards. */
function peerTest(name, body, options = {}) {
  const withExposure = (t) =>
    withPair(options, async (pair) => {
      const answers = watchAnswers(t);
      const { remote } = await share(pair, pattern(SIZE));
      const [{ reader, answer }] = answers;
      const call = (method, fields) => {
        const bytes = Buffer.from(typeof fields === 'string' ? fields : JSON.stringify(fields));
        return reader.session.requests.call(
          Channel.exposures,
          [bytes],
          ExposureMethod[method] ?? 99,
          undefined,
          SIZE,
        );
      };
      const device = host.device(pair.far.info.device ?? host.devices[0].name);
      await body({ ...pair, remote, reader, call, device, identity: answer.exposure.identity }, t);
      t.mock.restoreAll();
      assertPattern(await readAll(remote), SIZE);
    });
  test(name, leakFreeOn(host)(withExposure));
}

peerTest('an owner refuses every request that is out of bounds', async ({ call, identity }) => {
  const fetch = (...ranges) => [
    'fetch',
    { identity, ranges: ranges.map(([offset, length]) => ({ offset, length })) },
  ];
  for (const [request, message] of [
    [['open', 'not JSON'], /not JSON/],
    [['open', { name: 1 }], /open.name/],
    [['unknown', {}], /unknown method 99/],
    [['locate', { identity: -1 }], /locate.identity/],
    [['join', { epoch: 0, pair: { number: 2 ** 24, sequence: 0, depth: 1 } }], /join.pair.number/],
    [fetch([SIZE, 1]), /outside/],
    [fetch([0, 1], [SIZE - 1, 2]), /outside/],
    [fetch([-1, 1]), /offset/],
    [fetch([0, 0.5]), /length/],
    [fetch([1, MiB]), /too many blocks/],
    [fetch(...Array(200).fill([BLOCK - 1, 2])), /too many blocks/],
    [fetch(...Array(257).fill([0, 1])), /ranges/],
  ])
    await assert.rejects(call(...request), coded('REMOTE', { message }));
  await assert.rejects(call('open', { name: 'n'.repeat(20 * KiB) }), coded('TOO_LARGE'));
});

peerTest(
  'a peer that joins over and over is left with one queue pair',
  async ({ call, device, farContext }) => {
    const held = () => [device.observe().queuePairs.length, farContext.stats().pinnedBytes];
    const before = held();
    const pair = { number: 1, sequence: 0, depth: 255 };
    await Promise.all(Array.from({ length: 12 }, () => call('join', { epoch: 0, pair })));
    assert.deepEqual(held(), before);
    assert.equal(String(await call('join', { epoch: 7, pair })), '{}');
  },
);

peerTest('a peer that cries stale has an exposure registered again once a second at most', async (peer) => {
  const { call, reader, identity } = peer;
  const entry = Buffer.alloc(12);
  reader.session.platform.hashBlocks(pattern(BLOCK), entry, identity, 0);
  const generations = new Set();
  const started = performance.now();
  for (let round = 0; round < 20; round++) {
    const { generation } = JSON.parse(await call('locate', { identity })).keys;
    generations.add(generation);
    for (const block of [2 ** 52, 0])
      await call('fetch', {
        identity,
        ranges: [],
        suspect: { generation, block, entry: entry.toString('hex') },
      });
  }
  assert.ok(generations.size >= 2 && generations.size <= 2 + (performance.now() - started) / 1000);
});

peerTest('keys that do not cover the exposure are refused', async ({ near }, t) => {
  const { keysOf } = ExposedMemory.prototype;
  let fault;
  t.mock.method(ExposedMemory.prototype, 'keysOf', async function (exposed) {
    return { ...(await keysOf.call(this, exposed)), ...fault };
  });
  for (fault of [{ regionKeys: [] }, { regionSize: SIZE + 1 }, { regionSize: 0 }, { address: 2 ** 53 }])
    await assert.rejects(near.open('bytes'), coded('PROTOCOL'));
});

peerTest(
  'a reply that is cut short is never taken for the bytes',
  async ({ reader, remote }, t) => {
    let reply;
    t.mock.method(reader.session.requests, 'call', async () => reply);
    for (reply of [Buffer.alloc(0), Buffer.alloc(10), Buffer.alloc(11, 9)])
      await assert.rejects(readAll(remote, Buffer.alloc(10)), coded('PROTOCOL'));
  },
  { transport: 'tcp' },
);
