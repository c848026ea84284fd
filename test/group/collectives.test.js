// Collectives over TCP. They run on the model and on soft-RoCE too, with faults, in the group.faults.test.js of each.
import assert from 'node:assert/strict';
import { test } from 'node:test';
import { addon } from '../../dist/binding/addon.js';
import { arrayTypes, bytesOf, checkCollectives, plainReductions } from '../connection/collectives.js';
import { readOnlyBuffer } from '../faults/memory.js';
import { KiB, MiB, coded, stillPending } from '../support/connected.js';
import { contextFor, joined, onAll, range } from '../support/groups.js';
import { assertPattern, pattern } from '../support/pattern.js';

const tcp = { transport: 'tcp' };

for (const size of [1, 2, 3, 6]) {
  test(`${size} ranks get what a plain loop gives`, async (t) => {
    const { groups } = await joined(t, size, tcp);
    await checkCollectives(groups, size, { largest: MiB + 1 });
    await onAll(groups, (group) => group.close());
  });
}

test('they work with no small messages, and the shortest queue', async (t) => {
  const { groups } = await joined(t, 3, { ...tcp, eagerLimit: 0, maxUnreceived: 1 });
  await checkCollectives(groups, 1, { largest: 300 * KiB, types: [Int32Array] });
  await onAll(groups, (group) => group.close());
});

test('the addon reduces every pair of extreme values as JavaScript does, and either way round', () => {
  const numbers = [0, -0, 1, -1, 127, 128, 255, 2 ** 15, 2 ** 31 - 1, 2 ** 31, 0.1, 1e-45, 3e38, 1.7e308];
  for (const [type, Type] of arrayTypes.entries()) {
    const values = Type.name.startsWith('Big')
      ? [0n, 1n, -1n, 2n ** 63n - 1n, 2n ** 63n]
      : [...numbers, Infinity, -Infinity, NaN];
    const left = Type.from(values.flatMap((one) => values.map(() => one)));
    const right = Type.from(values.flatMap(() => values));
    // A NaN with other bits than usual.
    if (Type.name.startsWith('Float')) bytesOf(right.subarray(-1)).fill(0xff);
    for (const [reduction, reduce] of Object.values(plainReductions).entries()) {
      const [one, other] = [left.slice(), right.slice()];
      addon().reduce(bytesOf(one), bytesOf(right), type, reduction);
      addon().reduce(bytesOf(other), bytesOf(left), type, reduction);
      assert.deepEqual(
        [...one],
        [...left.map((each, index) => reduce(each, right[index]))],
        `${Type.name} ${reduction}`,
      );
      assert.deepEqual(bytesOf(one), bytesOf(other));
    }
  }
  const bytes = new Uint8Array(8);
  for (const wrong of [
    [bytes, bytes.subarray(1), 1, 0],
    [bytes.subarray(1), bytes.subarray(1), 5, 0],
    [bytes, bytes, 11, 0],
    [bytes, bytes, 0, 3],
  ])
    assert.throws(() => addon().reduce(...wrong), RangeError);
});

test('sums that round give the same bits on every rank', async (t) => {
  const { groups } = await joined(t, 7, tcp);
  for (const length of [1001, 100_001]) {
    const term = (rank, index) => Math.fround(Math.sin(index + rank) * 10 ** (rank % 4));
    const arrays = range(7).map((rank) => Float32Array.from(range(length), (index) => term(rank, index)));
    await onAll(groups, (group, rank) => group.allReduce(arrays[rank]));
    for (const array of arrays) assert.ok(bytesOf(array).equals(bytesOf(arrays[0])));
    const exact = (index) => range(7).reduce((sum, rank) => sum + term(rank, index), 0);
    assert.ok(arrays[0].every((sum, index) => Math.abs(sum - exact(index)) < 1e-3));
    assert.ok(arrays[0].some((sum, index) => sum !== Math.fround(exact(index))));
  }
});

test('calls that are not awaited run in the order made, apart from messages', async (t) => {
  const { groups } = await joined(t, 3, tcp);
  await onAll(groups, async (group, rank) => {
    const [large, small] = [new Int32Array(MiB).fill(rank), Int32Array.of(rank)];
    const calls = [
      group.allReduce(large),
      group.allReduce(large),
      group.broadcast(small, { root: 2 }),
      group.allGather(small),
    ];
    const [next, previous] = await Promise.all([1, 2].map((step) => group.peer((rank + step) % 3)));
    for (const tag of range(4)) await next.send(pattern(100, tag), { tag });
    for (const tag of range(4)) assertPattern((await previous.receive()).data, 100, tag);
    const parts = (await Promise.all(calls)).at(-1);
    assert.deepEqual([...new Set(large)], [9]);
    assert.deepEqual(
      parts.map(({ buffer }) => [...new Int32Array(buffer)]),
      [[2], [2], [2]],
    );
  });
});

test('a broadcast only reads the root, and takes any kind of bytes', async (t) => {
  const { groups } = await joined(t, 3, tcp);
  for (const size of [5000, MiB]) {
    const kinds = [
      readOnlyBuffer(pattern(size)),
      new SharedArrayBuffer(size),
      new DataView(new ArrayBuffer(size + 3), 3),
    ];
    await onAll(groups, (group, rank) => group.broadcast(kinds[rank]));
    for (const bytes of kinds) assertPattern(bytes, size);
  }
});

test('peer gives one connection for each pair, whoever calls first', async (t) => {
  const { groups } = await joined(t, 4, tcp);
  const early = [await groups[0].peer(3), await groups[2].peer(1)];
  const ends = await onAll(groups, (group, rank) =>
    Promise.all(range(4).map((other) => other !== rank && group.peer(other))),
  );
  assert.ok(early[0] === ends[0][3] && early[1] === ends[2][1]);
  for (const [from, to] of range(16).map((pair) => [pair >> 2, pair & 3])) {
    if (from === to) continue;
    assert.equal(await groups[from].peer(to), ends[from][to]);
    await ends[from][to].send(Buffer.of(from, to));
    assert.deepEqual([...(await ends[to][from].receive()).data], [from, to]);
  }
  await onAll(groups, (group) => group.close());
  assert.equal(await ends[0][1].closed, undefined);
});

test('each end of a peer connection can read what the other exposes', async (t) => {
  const { groups, contexts } = await joined(t, 2, tcp);
  await Promise.all(contexts.map((context, rank) => context.expose('weights', pattern(1000, rank))));
  await onAll(groups, async (group, rank) => {
    const into = Buffer.alloc(1000);
    await (await (await group.peer(1 - rank)).open('weights')).read([{ offset: 0, into }]);
    assertPattern(into, 1000, 1 - rank);
  });
});

test('close waits for every rank, and the same port then serves a new group', async (t) => {
  const { groups, contexts, meeting } = await joined(t, 3, tcp);
  const again = async (rank) => {
    await groups[rank].close();
    await assert.rejects(groups[rank].barrier(), coded('CLOSED'));
    await assert.rejects(groups[rank].peer((rank + 1) % 3), coded('CLOSED'));
    const sum = Int32Array.of(rank);
    await (await contexts[rank].join({ ...meeting, rank })).allReduce(sum);
    await contexts[rank].close();
    return sum[0];
  };
  const early = [again(1), again(2)];
  assert.ok(await stillPending(groups[1].close()));
  assert.deepEqual(await Promise.all([again(0), ...early]), [3, 3, 3]);
});

test('a rank that leaves by `await using` lets the others finish the calls that it has finished', async (t) => {
  for (const owner of ['groups', 'contexts']) {
    const ranks = await joined(t, 7, tcp);
    await onAll(ranks.groups, async (group, rank) => {
      const data = pattern(2 * MiB, rank);
      await group.broadcast(data);
      await ranks[owner][rank][Symbol.asyncDispose]();
      assertPattern(data, 2 * MiB, 0);
    });
  }
});

test('with no launcher and no options, the group is of one, and opens nothing', async (t) => {
  const group = await contextFor(t, { transport: 'rdma', device: 'absent0' }).join();
  assert.deepEqual([group.rank, group.size], [0, 1]);
  assert.deepEqual(await group.allGather(Buffer.of(7)), [Buffer.of(7)]);
  await assert.rejects(group.peer(0), { name: 'RangeError', message: /this process's own/ });
  await group.close();
});
