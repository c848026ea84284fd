// Memory on an adapter with mlx5's ways, or with a small table.
import assert from 'node:assert/strict';
import { test } from 'node:test';
import { tableCases } from '../connection/small-table.js';
import { startChild } from '../support/child.js';
import { collectUntil } from '../support/collect.js';
import { MiB } from '../support/connected.js';
import { assertPattern, pattern } from '../support/pattern.js';
import { loopback, perform } from '../support/verbs.js';
import { addHost, ownFabric } from './fabric.js';
import { leakFreeOn } from './leaks.js';
import { connectX } from './profiles.js';

tableCases(leakFreeOn(ownFabric().host));

test('a receiver that drops its messages reuses registered blocks, and stays under 350 MiB', () => {
  const script = new URL('fixtures/dropping-receiver.js', import.meta.url);
  return startChild(script, {
    env: { MODEL_NOCOPY: 32_768 },
    nodeFlags: ['--zero-fill-buffers'],
  }).succeeded();
});

test('mlx5 copies a small receive into live memory, though its region was closed', async (t) => {
  addHost(connectX()).enter(t);
  const { domain, near, far } = loopback(t);
  const source = await domain.register(pattern(16));
  // The allocator unmaps a buffer this large when it is freed, so a late write would crash.
  for (const freed of [false, true]) {
    const into = new Uint8Array(64 * MiB).subarray(32 * MiB, 32 * MiB + 16);
    const region = await domain.register(into);
    far.pair.postReceive({ segments: [region] });
    await perform(near, { segments: [source] });
    assert.deepEqual(into, new Uint8Array(16), 'the copy must wait for the poll');
    region.close();
    if (freed) structuredClone(into.buffer, { transfer: [into.buffer] });
    let rounds = 0;
    await collectUntil(() => ++rounds === 2);
    assert.equal((await far.queue.wait()).length, 16);
    if (!freed) assertPattern(into, 16);
  }
});
