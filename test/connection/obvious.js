// Programs that people write without reading the manual, whatever carries the connection.
import assert from 'node:assert/strict';
import { KiB, MiB, coded, host, stillPending, until, withContext } from '../support/connected.js';
import { share } from '../support/exposed.js';
import { assertPattern, pattern } from '../support/pattern.js';

const overlap = { name: 'TypeError', message: /"into" overlaps/ };
const resizable = (size) => new Uint8Array(new ArrayBuffer(size, { maxByteLength: size }), 0, size);

export function obviousCases(pairTest) {
  pairTest(
    'sends that start together keep their room for taking in until the last has ended',
    async ({ near, far }) => {
      const sent = Promise.all([0, 1].map((tag) => near.send(pattern(128 * KiB, tag), { tag })));
      for (const [tag, size] of [128 * KiB, 64 * KiB].entries()) {
        await far.send(pattern(size));
        assertPattern((await far.receive({ tag })).data, 128 * KiB, tag);
      }
      await sent;
      for (const size of [128 * KiB, 64 * KiB]) assertPattern((await near.receive()).data, size);
    },
  );

  pairTest(
    'two ends that both send first finish, whatever the sizes and however they receive',
    async ({ near, far }) => {
      const destinations = [
        () => undefined,
        (size) => Buffer.alloc(size + 1),
        (size) => [Buffer.alloc(7), Buffer.alloc(size - 7)],
      ];
      for (const sizes of [
        [MiB, MiB],
        [40 * KiB, 3 * MiB],
      ]) {
        for (const destination of destinations) {
          await Promise.all(
            [near, far].map(async (end, rank) => {
              const [size, into] = [sizes[1 - rank], destination(sizes[1 - rank])];
              await end.send(pattern(sizes[rank], rank));
              const { data } = await end.receive({ into });
              assertPattern(data ?? Buffer.concat(into), size, 1 - rank);
            }),
          );
        }
      }
    },
  );

  pairTest(
    'an end takes in no more than its own waiting sends hold',
    async ({ near, far, farContext, server }) => {
      const sizes = [4 * MiB, 64 * KiB, 64 * KiB];
      const sent = sizes.map((size, at) => near.send(pattern(size, at)));
      assert.ok(await stillPending(Promise.race(sent), 50), 'it took one in with no send of its own');
      await withContext(near.info.transport, async (third) => {
        await third.connect({ host, port: server.address().port });
        (await server.accept()).send(pattern(100 * KiB)).catch(() => {});
        await sent[1];
        assert.ok(await stillPending(Promise.race([sent[0], sent[2]]), 50));
      });
      for (const [at, size] of sizes.entries()) assertPattern((await far.receive()).data, size, at);
      await Promise.all(sent);
      assert.equal(farContext.stats().messages.received, 3);
    },
  );

  pairTest(
    'receives of one tag resolve in the order sent, and other tags overtake',
    async ({ near, far }) => {
      const order = [];
      const sizes = [12 * MiB, 40 * KiB, 8, 0, 9];
      const tagOf = (size) => (size === 9 ? 2 : 1);
      const sent = sizes.map((size) => near.send(pattern(size), { tag: tagOf(size) }));
      const receive = (size) => far.receive({ tag: tagOf(size) }).then(({ data }) => order.push(data.length));
      const early = sizes.slice(0, 3).map(receive);
      await until(() => far.stats().unreceived.messages === 2);
      await Promise.all([...early, ...sizes.slice(3).map(receive), ...sent]);
      assert.deepEqual(order, [9, 12 * MiB, 40 * KiB, 8, 0]);
    },
  );

  pairTest(
    'a buffer that is refilled before its send has settled is an error, and is not delivered',
    { maxUnreceived: 1000 },
    async ({ near, far }) => {
      const [source, into] = [Buffer.alloc(24 * MiB, 1), Buffer.alloc(24 * MiB)];
      const received = far.receive({ into });
      const before = near.send(source);
      source.fill(2);
      await assert.rejects(before, coded('BUFFER_CHANGED'));

      into.fill(0);
      const during = near.send(source);
      await until(() => into[0] === 2);
      assert.equal(into.at(-1), 0, 'the transfer finished too soon');
      source.fill(3);
      await assert.rejects(during, coded('BUFFER_CHANGED'));
      await near.send(pattern(5));
      assertPattern((await received).data, 5);

      // A small message is copied only once the peer has room for it.
      await near.send(pattern(2000));
      const row = pattern(2000, 1);
      const queued = assert.rejects(near.send(row), coded('BUFFER_CHANGED'));
      assert.equal(near.stats().sendsWaitFor, 'window');
      row.fill(4);
      await Promise.all([far.receive(), queued]);
    },
  );

  pairTest('small sends that outrun the link wait, but have been copied', async ({ near, far }) => {
    const row = Buffer.alloc(4 * KiB);
    const sends = [];
    while (near.stats().pending.sends < 20) {
      row.set(pattern(row.length, sends.length));
      sends.push(near.send(row));
    }
    for (const round of sends.keys()) assertPattern((await far.receive()).data, row.length, round);
    await Promise.all(sends);
    assert.equal(near.stats().pending.sends, 0);
  });

  pairTest('such sends reject if the connection ends first', async ({ near }) => {
    const sends = [];
    while (near.stats().pending.sends === 0) sends.push(near.send(pattern(4 * KiB)));
    near.destroy();
    await assert.rejects(sends.at(-1), coded('CLOSED'));
  });

  pairTest(
    'an answer may be received into the buffer that its question was sent from',
    async ({ near, far }) => {
      const buffer = pattern(MiB, 1);
      const answered = far.receive().then(() => far.send(pattern(MiB, 2)));
      await Promise.all([near.send(buffer), near.receive({ into: buffer }), answered]);
      assertPattern(buffer, MiB, 2);
    },
  );

  pairTest('no two pending calls may fill the same memory', async (pair) => {
    const { near, far } = pair;
    const { remote } = await share(pair, pattern(KiB));
    far.serve(() => pattern(KiB)).catch(() => {});
    const calls = [
      (into) => (far.send(pattern(KiB)), near.receive({ into })),
      (into) => (far.send(pattern(KiB)), near.receive({ into: [into] })),
      (into) => near.request([], { into }),
      (into) => remote.read([{ offset: 0, into }]),
    ];
    const memory = Buffer.alloc(3 * KiB);
    const at = (offset) => memory.subarray(offset, offset + KiB);
    for (const first of calls) {
      for (const second of calls) {
        await Promise.all([first(at(KiB)), assert.rejects(second(at(1)), overlap), second(at(2 * KiB))]);
        await second(at(KiB));
        await far.flush();
        while (near.discard());
      }
    }
    await assert.rejects(near.receive({ into: [at(0), at(5)] }), overlap);

    // The first of these is complete before the second is made, but its caller has not seen the bytes.
    await Promise.all([far.send(pattern(KiB, 1)), far.send(pattern(KiB, 2)), far.flush()]);
    const [first, second] = [at(0), at(9)].map((into) => near.receive({ into }));
    await assert.rejects(second, overlap);
    assertPattern((await first).data, KiB, 1);
    assertPattern((await near.receive({ into: at(9) })).data, KiB, 2);
  });

  pairTest('a scatter receive rejects if a part shrinks after it was filled', async ({ near, far }) => {
    const [head, body] = [resizable(64 * KiB), Buffer.alloc(24 * MiB)];
    const outcomes = [
      assert.rejects(far.receive({ into: [head, body] }), coded('BUFFER_CHANGED')),
      assert.rejects(near.send(Buffer.alloc(head.length + body.length, 7)), coded('CANCELLED')),
    ];
    await until(() => head.at(-1) === 7);
    head.buffer.resize(0);
    head.buffer.resize(64 * KiB);
    await Promise.all(outcomes);
  });

  pairTest('a resizable part is not blamed for a message that was aborted', async ({ near, far }) => {
    const [head, body, controller] = [resizable(64 * KiB), Buffer.alloc(24 * MiB), new AbortController()];
    const received = far.receive({ into: [head, body] });
    const sent = near.send(Buffer.alloc(head.length + body.length, 7), { signal: controller.signal });
    await until(() => head.at(-1) === 7);
    controller.abort('stop');
    await assert.rejects(sent, /stop/);
    await near.send(pattern(MiB));
    assert.equal((await received).size, MiB);
    assertPattern(Buffer.concat([head, body], MiB), MiB);
  });
}
