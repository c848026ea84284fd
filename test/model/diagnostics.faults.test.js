import assert from 'node:assert/strict';
import { subscribe } from 'node:diagnostics_channel';
import { test } from 'node:test';
import { faults } from '../faults/faults.js';
import { startChild } from '../support/child.js';
import { withPair } from '../support/connected.js';
import { bothWays } from '../support/traffic.js';

test('a link that breaks is reported, with its device and the reason, and so is the next', () =>
  withPair({}, async (pair) => {
    const events = [];
    for (const name of ['link-down', 'link-up'])
      subscribe(`pindown:${name}`, (event) => events.push({ name, ...event }));
    faults.failQueuePairs();
    await bothWays(pair, [1]);
    assert.deepEqual(
      events.map(({ name }) => name),
      ['link-down', 'link-down', 'link-up', 'link-up'],
    );
    assert.equal(events[0].device, pair.near.info.device);
    assert.match(events[0].error.message, /IBV_/);
    assert.equal(pair.near.stats().reconnects, 1);
  }));

test('NODE_DEBUG=pindown prints the events', async () => {
  const { stderr } = await startChild('docs/examples/first-message.mjs', { env: { NODE_DEBUG: 'pindown' } })
    .exited;
  for (const event of ['connect', 'link-up', 'close'])
    assert.match(stderr, new RegExp(`^PINDOWN \\d+: ${event} 127.0.0.1 port \\d+ over model0$`, 'm'));
});
