// What connections guarantee holds for collectives.
import assert from 'node:assert/strict';
import { test } from 'node:test';
import { checkUnderFaults } from '../connection/collective-faults.js';
import { checkCollectives, seedsOr } from '../connection/collectives.js';
import { MiB, stillPending } from '../support/connected.js';
import { joined, onAll } from '../support/groups.js';

for (const seed of seedsOr('1-2')) {
  test(`seed ${seed}: collectives equal a plain loop while links break and blocks are damaged`, (t) =>
    checkUnderFaults(t, seed, 2 + ((seed * 3) % 7), { largest: MiB, context: { encrypt: seed % 2 === 0 } }));
}

test('a group outlasts a suspension in the middle of a call', async (t) => {
  const { groups, contexts } = await joined(t, 3);
  const arrays = groups.map((_, rank) => new Int32Array(8 * MiB).fill(rank));
  const reduced = onAll(groups, (group, rank) => group.allReduce(arrays[rank]));
  while (contexts[1].stats().bytes.received < MiB) await new Promise(setImmediate);
  await contexts[1].suspend();
  assert.equal(contexts[1].stats().pinnedBytes, 0);
  assert.ok(await stillPending(reduced));
  await contexts[1].resume();
  await reduced;
  for (const array of arrays)
    assert.equal(
      array.findIndex((sum) => sum !== 3),
      -1,
    );
  await checkCollectives(groups, 1, { types: [Float64Array], largest: MiB });
});

test('allReduce and broadcast allocate nothing in proportion to their arrays', async (t) => {
  const { groups } = await joined(t, 2);
  const arrays = groups.map(() => new Float32Array(16 * MiB).fill(1));
  const calls = () =>
    onAll(groups, (group, rank) => group.allReduce(arrays[rank]).then(() => group.broadcast(arrays[rank])));
  globalThis.gc();
  const held = () => process.memoryUsage().arrayBuffers;
  const before = held();
  let [most, done] = [before, false];
  const finished = calls().finally(() => (done = true));
  for (; !done; await new Promise(setImmediate)) most = Math.max(most, held());
  await finished;
  assert.equal(arrays[1].at(-1), 2);
  assert.ok(most - before < 24 * MiB, `Two arrays of 64 MiB took ${most - before} bytes more.`);
});
