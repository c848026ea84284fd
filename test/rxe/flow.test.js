// Large sizes, backpressure and wake-ups.
import assert from 'node:assert/strict';
import { test } from 'node:test';
import { setTimeout as sleep } from 'node:timers/promises';
import { startChild } from '../support/child.js';
import { KiB, MiB, transfer } from '../support/connected.js';
import { pairTest } from '../support/memory.js';
import { assertPattern, pattern } from '../support/pattern.js';
import { withRemote } from '../support/remote.js';
import { leakFree } from '../support/resources.js';
import { block, moveBothWays } from '../support/transfers.js';

const script = new URL('fixtures/peer.js', import.meta.url);
const child = (scenario) => (port) => startChild(script, { args: [scenario, port] });

pairTest('one byte each side of 8 MiB and 64 MiB arrives exact', async ({ near, far }) => {
  const [data, into] = [pattern(64 * MiB + 1), Buffer.alloc(64 * MiB + 2)];
  for (const size of [8 * MiB - 1, 8 * MiB, 8 * MiB + 1, 64 * MiB - 1, 64 * MiB + 1]) {
    const message = await transfer(near, far, data.subarray(0, size), { into: into.fill(0) });
    assert.ok(message.data.equals(data.subarray(0, size)));
    assert.equal(into[size], 0);
  }
});

pairTest('256 MiB arrive exact, both ways at once', (pair) => moveBothWays(pair, 256 * MiB));

test(
  'a receiver that blocks for 5 s holds 50,000 sends back, and loses none',
  leakFree(() =>
    withRemote({ peerTimeout: 2000 }, child('blockThenReceive'), async (connection, peer, context) => {
      await connection.receive();
      const acceptedWhileBlocked = sleep(1500).then(() => context.stats().messages.sent);
      const data = Buffer.alloc(64);
      for (let tag = 0; tag < 50_000; tag++) {
        data.writeUInt32LE(tag, 60);
        await connection.send(data, { tag });
      }
      await connection.close();
      assert.ok((await acceptedWhileBlocked) * data.length <= MiB);
      await peer.succeeded();
    }),
  ),
);

/** Microseconds of CPU that this process uses in a second with nothing to do. */
async function idleCost() {
  const before = process.cpuUsage();
  await sleep(1000);
  const { user, system } = process.cpuUsage(before);
  return user + system;
}

for (const poll of ['adaptive', 'event', 'busy']) {
  test(
    `poll: '${poll}' loses no wake-up in round trips with random pauses`,
    leakFree(() =>
      withRemote({ poll }, child('echo'), async (connection, peer) => {
        for (let tag = 0; tag < 120; tag++) {
          const size = tag % 20 === 0 ? 100 * KiB : tag;
          // The reply is awaited before the request's send is.
          const [reply, sent] = [connection.receive(), connection.send(pattern(size, tag), { tag })];
          assertPattern((await reply).data, size, tag);
          await sent;
          block(Math.random() * 3);
        }
        // The least of a few, because the collector and the compiler work in the background.
        let cost = await idleCost();
        for (let tries = 0; poll !== 'busy' && cost > 50_000 && tries < 10; tries++) cost = await idleCost();
        assert.equal(cost > 50_000, poll === 'busy', `${cost} µs of CPU in an idle second`);
        await connection.close();
        await peer.succeeded();
      }),
    ),
  );
}

pairTest("a reply may complete before its request's send does", async ({ near, far }) => {
  const order = [];
  const sent = near.send(pattern(8 * MiB)).then(() => order.push('request'));
  const received = far.receive();
  await transfer(far, near, Buffer.of(1));
  order.push('reply');
  assertPattern((await received).data, 8 * MiB);
  await sent;
  assert.deepEqual(order, ['reply', 'request']);
});
