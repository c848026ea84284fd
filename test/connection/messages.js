import assert from 'node:assert/strict';
import { KiB, MiB, coded, stillPending, transfer } from '../support/connected.js';
import { assertPattern, fillPattern, pattern } from '../support/pattern.js';

export function messageCases(pairTest) {
  pairTest(
    'sizes on each side of every internal limit arrive exact, both ways at once',
    async ({ near, far }) => {
      const limits = [
        8,
        96,
        4 * KiB - 32,
        4 * KiB,
        8 * KiB - 32,
        8 * KiB,
        16 * KiB,
        32 * KiB,
        64 * KiB,
        256 * KiB,
        MiB,
        4 * MiB,
      ];
      for (const size of [0, 1, ...limits.flatMap((limit) => [limit - 1, limit, limit + 1])]) {
        const [there, back] = await Promise.all([
          transfer(near, far, pattern(size, size)),
          transfer(far, near, pattern(size, size + 1)),
        ]);
        assertPattern(there.data, size, size);
        assertPattern(back.data, size, size + 1);
        assert.equal(there.data.byteOffset % 8, 0);
      }
    },
  );

  pairTest('unaligned views arrive exact, and their neighbours are untouched', async ({ near, far }) => {
    for (const size of [5, 40_001, 2 * MiB + 4097]) {
      const data = fillPattern(Buffer.alloc(size + 4099).subarray(4099), size);
      const whole = Buffer.alloc(size + 30, 0xee);
      const message = await transfer(near, far, data, { into: whole.subarray(13) });
      assertPattern(message.data, size, size);
      assert.equal(message.data.buffer, whole.buffer);
      assert.deepEqual(
        Buffer.concat([whole.subarray(0, 13), whole.subarray(13 + size)]),
        Buffer.alloc(30, 0xee),
      );
    }
  });

  pairTest('every kind of bytes can be sent and received into', async ({ near, far }) => {
    for (const size of [64, 128 * KiB]) {
      const kinds = [
        () => new ArrayBuffer(size),
        () => new SharedArrayBuffer(size),
        () => new ArrayBuffer(size, { maxByteLength: 2 * size }),
        () => new SharedArrayBuffer(size, { maxByteLength: 2 * size }),
        () => new Float64Array(size / 8 + 1).subarray(1),
        () => new DataView(new ArrayBuffer(size + 3), 3),
        () => new Uint8Array(new WebAssembly.Memory({ initial: 4 }).buffer, 7, size),
      ];
      for (const [round, make] of kinds.entries()) {
        const into = make();
        await transfer(near, far, fillPattern(make(), round), { into });
        assertPattern(into, size, round);
      }
    }
  });

  pairTest('an array arrives as one message', async ({ near, far }) => {
    const shapes = [
      [],
      [0, 0],
      [3, 0, 5],
      [16, 2 * MiB + 1, 7],
      [100 * KiB, 1, 1, 9 * KiB, 50],
      Array(3000).fill(101),
    ];
    for (const [round, sizes] of shapes.entries()) {
      const whole = pattern(
        sizes.reduce((sum, size) => sum + size, 0),
        round,
      );
      let at = 0;
      const parts = sizes.map((size) => Buffer.from(whole.subarray(at, (at += size))));
      assertPattern((await transfer(near, far, parts)).data, whole.length, round);
    }
  });

  pairTest(
    'a receive takes the earliest match, and a message the earliest receive',
    async ({ near, far }) => {
      const sizes = [10, 100 * KiB, 20, 200 * KiB, 30];
      const tags = [1, 2, 2, 2 ** 32 - 1, 0];
      const sends = sizes.map((size, index) => near.send(pattern(size), { tag: tags[index] }));
      const taken = [];
      for (const tag of [0, 2, undefined, 2 ** 32 - 1, undefined])
        taken.push((await far.receive({ tag })).data.length);
      assert.deepEqual(taken, [30, 100 * KiB, 10, 200 * KiB, 20]);
      await Promise.all(sends);

      const receives = [7, undefined, 8, 7].map((tag) => far.receive({ tag }));
      for (const [index, tag] of [8, 7, 7, 8].entries()) await near.send(Buffer.of(index), { tag });
      assert.deepEqual(
        (await Promise.all(receives)).map(({ data }) => data[0]),
        [1, 0, 3, 2],
      );
    },
  );

  pairTest('a message is scattered over several buffers, and large ones are not copied', async (pair) => {
    const { near, far, farContext } = pair;
    const shapes = [
      [],
      [3, 0, 5],
      [16, 2 * MiB + 1, 7],
      [100 * KiB, 1, 1, 9 * KiB, 50],
      Array(3000).fill(101),
    ];
    for (const [tag, sizes] of shapes.entries()) {
      const size = sizes.reduce((sum, each) => sum + each, 0);
      const into = [...sizes, 4].map((each) => Buffer.alloc(each, 0xee));
      assert.deepEqual(await transfer(near, far, pattern(size, tag), { into }, { tag }), { tag, size });
      assertPattern(Buffer.concat(into.slice(0, -1)), size, tag);
      assert.deepEqual(into.at(-1), Buffer.alloc(4, 0xee));
    }

    const into = [new Uint32Array(4), new ArrayBuffer(MiB), new DataView(new ArrayBuffer(MiB))];
    const sent = near.send(pattern(2 * MiB + 16));
    await assert.rejects(far.receive({ into: into.slice(1) }), coded('TOO_LARGE'));
    const { copied } = farContext.stats().bytes;
    await Promise.all([far.receive({ into }), sent]);
    assertPattern(Buffer.concat(into.map((part) => Buffer.from(part.buffer ?? part))), 2 * MiB + 16);
    if (far.info.transport === 'rdma') assert.equal(farContext.stats().bytes.copied - copied, 16);
  });

  pairTest('a short large message is not held up by a long one with another tag', async ({ near, far }) => {
    const [long, into] = [pattern(24 * MiB), Buffer.alloc(24 * MiB)];
    const first = transfer(near, far, long, { tag: 1, into }, { tag: 1 });
    assertPattern((await transfer(near, far, pattern(40_000), { tag: 2 }, { tag: 2 })).data, 40_000);
    assert.equal(into.readBigUInt64LE(into.length - 8), 0n);
    assertPattern((await first).data, long.length);
  });

  pairTest('a burst keeps its order, and its data is never reused', async ({ near, far }) => {
    const sizeOf = (index) => (index % 97 === 0 ? 50 * KiB : index % 300);
    const sends = Array.from({ length: 1500 }, (_, index) =>
      near.send(pattern(sizeOf(index), index), { tag: index }),
    );
    const messages = [];
    for await (const message of far) if (messages.push(message) === sends.length) break;
    await Promise.all(sends);
    for (const [index, { tag, data }] of messages.entries()) {
      assert.equal(tag, index);
      assertPattern(data, sizeOf(index), index);
    }
    assert.equal((await transfer(near, far, Buffer.of(1))).data[0], 1);
  });

  pairTest('queued runs of one tag are counted, discarded and received one by one', async ({ near, far }) => {
    // The longer burst outlasts its slots, so that its runs are moved while they wait.
    for (const length of [30, 3000]) {
      let queued = Array.from({ length }, (_, index) => ({
        index,
        tag: Math.floor(index / 7) % 3,
        size: [0, 0, 1, 8, 97, 0, 400, 7][index % 8],
      }));
      await Promise.all(queued.map(({ index, tag, size }) => near.send(pattern(size, index), { tag })));
      await near.flush();
      for (const tag of [1, undefined]) {
        const bytes = queued.reduce((sum, { size }) => sum + size, 0);
        assert.deepEqual(far.stats().unreceived, { messages: queued.length, bytes });
        const isTaken = (message) => message.tag === (tag ?? message.tag);
        for (const { index, size } of queued.filter(isTaken)) {
          if (index % 5 === 0) assert.ok(far.discard({ tag }));
          else assertPattern((await far.receive({ tag })).data, size, index);
        }
        queued = queued.filter((message) => !isTaken(message));
      }
      assert.deepEqual(far.stats().unreceived, { messages: 0, bytes: 0 });
    }
  });

  pairTest(
    'sends that wait behind a backlog go on when it drains, with no word from the peer',
    async ({ near, far, nearContext }) => {
      const data = pattern(16 * KiB);
      for (const count of [20, 100]) {
        await nearContext.suspend();
        // Resuming admits all that waited in one step.
        const sends = Array.from({ length: count }, () => near.send([data]));
        await Promise.all([nearContext.resume(), ...sends, ...sends.map(() => far.receive())]);
      }
      assert.equal(far.discard(), false);
    },
  );

  pairTest('a message that is too large stays queued', { maxMessageSize: 100 }, async ({ near, far }) => {
    for (const size of [101, MiB]) {
      const sent = near.send(pattern(size), { tag: 9 });
      await assert.rejects(far.receive(), coded('TOO_LARGE', { size, tag: 9 }));
      await assert.rejects(far.receive({ into: Buffer.alloc(size - 1) }), coded('TOO_LARGE', { size }));
      assertPattern((await far.receive({ into: Buffer.alloc(size + 1) })).data, size);
      await sent;
    }
  });

  pairTest('a large send waits for its receive, and so does a flush after it', async ({ near, far }) => {
    await near.send(pattern(10), { tag: 1 });
    await near.flush();
    const sent = near.send(pattern(MiB), { tag: 2 });
    const flushed = near.flush();
    assert.ok(await stillPending(Promise.race([sent, flushed])));
    await Promise.all([far.receive({ tag: 2 }), sent, flushed]);
    assertPattern((await far.receive()).data, 10);
  });

  pairTest(
    'maxUnreceived holds the sender back, for empty messages too',
    { maxUnreceived: 1000 },
    async ({ near, far }) => {
      let accepted = 0;
      const sends = Array.from({ length: 100 }, (_, tag) =>
        near.send(Buffer.alloc(0), { tag }).then(() => accepted++),
      );
      assert.ok(await stillPending(Promise.all(sends)));
      assert.equal(accepted, 8);
      assertPattern((await transfer(far, near, pattern(MiB))).data, MiB);
      for (let tag = 0; tag < 100; tag++) assert.equal((await far.receive()).tag, tag);
      await Promise.all(sends);
    },
  );

  pairTest('sends share a buffer, and receives share one through disjoint views', async ({ near, far }) => {
    const size = 300_001;
    const [data, whole] = [pattern(size), Buffer.alloc(8 * size)];
    const views = Array.from({ length: 8 }, (_, index) => whole.subarray(index * size, (index + 1) * size));
    await Promise.all(views.map((into) => transfer(near, far, data, { into })));
    for (const view of views) assertPattern(view, size);
  });

  pairTest('each message has an allocation of its own, which can be transferred', async ({ near, far }) => {
    const sizeOf = (round) => [1, 64, 2000][round % 3];
    for (let round = 0; round < 200; round++) near.send(pattern(sizeOf(round), round));
    await near.flush();
    for (let round = 0; round < 200; round++) {
      const { data } = await far.receive();
      assertPattern(structuredClone(data.buffer, { transfer: [data.buffer] }), sizeOf(round), round);
      assert.equal(data.length, 0);
    }
  });

  pairTest('stats count messages and bytes', async ({ near, far, nearContext, farContext }) => {
    await transfer(near, far, pattern(10));
    await transfer(near, far, pattern(MiB));
    assert.deepEqual(nearContext.stats().messages, { sent: 2, received: 0, eager: 1, rendezvous: 1 });
    assert.equal(nearContext.stats().bytes.sent, MiB + 10);
    assert.equal(farContext.stats().bytes.received, MiB + 10);
    assert.equal(farContext.stats().messages.received, 2);
  });
}
