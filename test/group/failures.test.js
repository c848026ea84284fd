// Whatever goes wrong in a group is an error on every rank, which names the rank concerned.
import assert from 'node:assert/strict';
import { subscribe, unsubscribe } from 'node:diagnostics_channel';
import { existsSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { test } from 'node:test';
import { temporaryFolder } from '../../scripts/shell.js';
import { startChild } from '../support/child.js';
import { MiB, coded, stillPending } from '../support/connected.js';
import { allReject, contextFor, joined, meetingOf, onAll, range } from '../support/groups.js';

const tcp = { transport: 'tcp' };
const floats = (length) => new Float32Array(length);

const mismatches = {
  collectives: [
    (group) => group.barrier(),
    (group) => group.allGather(floats(1)),
    /barrier\(\)/,
    /allGather\(\)/,
  ],
  lengths: [
    (group) => group.allReduce(floats(4)),
    (group) => group.allReduce(floats(5)),
    /Float32Array\(4\)/,
    /Float32Array\(5\)/,
  ],
  'a small and a large length': [
    (group) => group.allReduce(floats(60_000)),
    (group) => group.allReduce(floats(MiB)),
    /\(60000\)/,
    /\(1048576\)/,
  ],
  'an empty array': [(group) => group.allReduce(floats(MiB)), (group) => group.allReduce(floats(0)), /\(0\)/],
  types: [
    (group) => group.allReduce(floats(4)),
    (group) => group.allReduce(new Int32Array(4)),
    /Float32Array/,
    /Int32Array/,
  ],
  operations: [
    (group) => group.allReduce(floats(4)),
    (group) => group.allReduce(floats(4), { op: 'max' }),
    /'sum'/,
    /'max'/,
  ],
  roots: [
    (group) => group.broadcast(floats(4)),
    (group) => group.broadcast(floats(4), { root: group.rank || 1 }),
    /root: 0/,
    /root: [14]/,
  ],
  'sizes of a broadcast': [
    (group) => group.broadcast(floats(4)),
    (group) => group.broadcast(floats(3)),
    /16 bytes/,
    /12 bytes/,
  ],
  'a close': [(group) => group.allReduce(floats(4)), (group) => group.close(), /close\(\)/],
};

for (const [name, [usual, odd, ...patterns]] of Object.entries(mismatches)) {
  test(`a mismatch of ${name} is an error on every rank`, async (t) => {
    // Rank 4 is beyond the power of two, and takes other steps.
    for (const culprit of [0, 4]) {
      const { groups } = await joined(t, 5, tcp);
      await onAll(groups, (group) => group.barrier());
      const check = ({ code, message }) => {
        assert.equal(code, 'ERR_RDMA_MISMATCH', message);
        for (const pattern of [new RegExp(`call 2 of rank ${culprit} on`), ...patterns])
          assert.match(message, pattern);
        return true;
      };
      await allReject(
        groups.map((group, rank) => (rank === culprit ? odd : usual)(group)),
        check,
      );
      await assert.rejects(groups[1].barrier(), check);
      // Each has been told, so a `finally` that closes does not throw it again.
      await onAll(groups.toSpliced(culprit, 1), (group) => group.close());
    }
  });
}

test('a call that one rank gets wrong is not paired with its next', async (t) => {
  const { groups } = await joined(t, 2, tcp);
  await allReject(
    groups.map((group) => group.allReduce([1])),
    TypeError,
  );
  await onAll(groups, (group) => group.barrier());
  await assert.rejects(groups[1].allReduce(floats(1), { op: 'mean' }), TypeError);
  await allReject(
    groups.map((group) => group.allReduce(floats(1))),
    coded('MISMATCH', { message: /call 4 of rank 1/ }),
  );
});

for (const [name, length] of [
  ['small', 10],
  ['large', MiB],
]) {
  test(`a rank that is killed among ${name} calls is named by every other, though each exits at once`, async (t) => {
    const meeting = await meetingOf(6);
    const ranks = range(6).map((rank) =>
      startChild(new URL('fixtures/rank.js', import.meta.url), {
        args: [JSON.stringify({ ...meeting, rank }), length],
        env: { PINDOWN_TRANSPORT: 'tcp' },
      }),
    );
    t.after(() => Promise.all(ranks.map((child) => child.kill())));
    await Promise.all(ranks.map((child) => child.receive()));
    const victim = name === 'small' ? 5 : 0;
    await ranks[victim].kill();
    for (const child of ranks.toSpliced(victim, 1))
      assert.match(
        (await child.succeeded()).stdout,
        new RegExp(`^ERR_RDMA_PEER_LOST The group has failed: rank ${victim} on \\S+ was lost`),
      );
  });
}

test('an abort rejects with its reason there, and names that rank everywhere else', async (t) => {
  for (const early of [false, true]) {
    const { groups } = await joined(t, 5, tcp);
    const [reason, aborter] = [new Error('Out of patience.'), new AbortController()];
    if (early) aborter.abort(reason);
    const own = assert.rejects(groups[3].allReduce(floats(MiB), { signal: aborter.signal }), reason);
    const named = coded('CANCELLED', { message: /rank 3 on \S+ aborted allReduce.*Out of patience/ });
    const waiting = allReject(
      [0, 1, 2].map((rank) => groups[rank].allReduce(floats(MiB))),
      named,
    );
    aborter.abort(reason);
    await Promise.all([own, waiting]);
    // Rank 4 was in no call. It hears in its next, which may be its close.
    await assert.rejects(groups[4].close(), named);
    await assert.rejects(groups[0].peer(1), named);
  }
});

test('a call that has been aborted in mid-flight leaves its array alone', async (t) => {
  const { groups, contexts } = await joined(t, 3, tcp);
  const arrays = groups.map(() => floats(16 * MiB).fill(1));
  const aborter = new AbortController();
  const calls = groups.map((group, rank) =>
    group.allReduce(arrays[rank], { signal: rank === 0 ? aborter.signal : undefined }).then(
      () => assert.fail('It finished.'),
      () => arrays[rank].fill(0),
    ),
  );
  while (contexts[0].stats().bytes.received < MiB) await new Promise(setImmediate);
  aborter.abort();
  await Promise.all(calls);
  await Promise.all(contexts.map((context) => context.close()));
  for (const array of arrays) assert.ok(Buffer.from(array.buffer).equals(Buffer.alloc(array.byteLength)));
});

test('a rank that has left is named by those that go on', async (t) => {
  for (const inCall of [false, true]) {
    const { groups, contexts } = await joined(t, 5, tcp);
    const own = inCall && assert.rejects(groups[2].barrier(), coded('PEER_LOST'));
    await Promise.all([contexts[2][Symbol.asyncDispose](), own]);
    const named = coded('PEER_LOST', { message: /rank 2 on \S+ (has )?left/ });
    await assert.rejects(groups[0].peer(2), { message: /rank 2 on/ });
    await allReject(
      groups.toSpliced(2, 1).map((group) => group.barrier()),
      named,
    );
  }
});

test('peer outlasts a rank that computes in the middle of its handshake', async (t) => {
  const [meeting, refused] = [await meetingOf(2), join(temporaryFolder(), 'refused')];
  const release = () => writeFileSync(refused, '');
  subscribe('pindown:refuse', release);
  t.after(() => unsubscribe('pindown:refuse', release));
  const child = startChild(new URL('fixtures/stalling.js', import.meta.url), {
    args: [JSON.stringify({ ...meeting, rank: 1 }), refused],
  });
  t.after(() => child.kill());
  const group = await contextFor(t, tcp).join({ ...meeting, rank: 0 });
  await group.barrier();
  assert.ok(existsSync(refused));
  assert.equal(String((await (await group.peer(1)).receive()).data), 'through');
  await group.barrier();
  await Promise.all([group.close(), child.succeeded()]);
});

test('a close does not leave another rank waiting for a message', async (t) => {
  const { groups } = await joined(t, 2, tcp);
  const closed = groups[1].close();
  await assert.rejects(async () => (await groups[0].peer(1)).receive(), coded('CLOSED'));
  await Promise.all([closed, groups[0].close()]);
});

test('a close that is aborted does not wait for the others', async (t) => {
  for (const owner of ['groups', 'contexts']) {
    const ranks = await joined(t, 3, tcp);
    const aborter = new AbortController();
    const closed = ranks[owner][1].close({ signal: aborter.signal });
    assert.ok(await stillPending(closed));
    aborter.abort();
    await assert.rejects(closed, { name: 'AbortError' });
    await assert.rejects(ranks.groups[0].barrier(), { message: /rank 1 on/ });
  }
});

test('a buffer that is taken away during a call fails it everywhere', async (t) => {
  for (const length of [10, MiB]) {
    const { groups } = await joined(t, 3, tcp);
    const array = floats(length);
    const calls = [groups[1].barrier(), groups[1].allReduce(array)];
    structuredClone(array.buffer, { transfer: [array.buffer] });
    const others = [0, 2].map((rank) =>
      groups[rank].barrier().then(() => groups[rank].allReduce(floats(length))),
    );
    await allReject(
      [Promise.all(calls), ...others],
      coded('BUFFER_CHANGED', { message: /rank 1 on \S+ failed in allReduce/ }),
    );
  }
});

test('allGather allocates no more than maxMessageSize for a rank', async (t) => {
  const { groups } = await joined(t, 3, { ...tcp, maxMessageSize: 1000 });
  const calls = groups.map((group, rank) => group.allGather(Buffer.alloc(999 + rank)));
  await allReject(calls, coded('TOO_LARGE', { message: /1001 bytes of rank 2/ }));
});

test('misuse names the argument', async (t) => {
  const [group] = (await joined(t, 1, tcp)).groups;
  const misuses = [
    [() => group.allReduce(new DataView(new ArrayBuffer(8))), TypeError, /"array" must be a typed array/],
    [() => group.allReduce(floats(1), { operation: 'min' }), TypeError, /"operation" is not an option/],
    [() => group.broadcast(floats(1), { root: 1 }), RangeError, /"root" must be an integer from 0 to 0/],
    [() => group.broadcast('text'), TypeError, /"bytes"/],
    [() => group.allGather(), TypeError, /"bytes"/],
    [() => group.barrier({ signal: 1 }), TypeError, /"signal"/],
    [() => group.peer(1), RangeError, /"rank"/],
  ];
  for (const [call, { name }, message] of misuses) await assert.rejects(call(), { name, message });
  await group.barrier();
});
