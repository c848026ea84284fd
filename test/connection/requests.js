// `request` and `serve`, whatever carries the connection.
import assert from 'node:assert/strict';
import { once } from 'node:events';
import { setTimeout as sleep } from 'node:timers/promises';
import { KiB, MiB, coded, stillPending, transfer, until } from '../support/connected.js';
import { assertPattern, pattern } from '../support/pattern.js';

const text = (words) => Buffer.from(words);

/** Serves until the connection is disposed of. */
const serve = (connection, handler, options) => void connection.serve(handler, options).catch(() => {});

export function requestCases(pairTest) {
  pairTest(
    'requests and replies of any size cross both ways at once, and never meet a receive',
    async (pair) => {
      const { near, far } = pair;
      const unmatched = [near, far].map((end) => end.receive());
      const served = [near, far].map((end) => end.serve(({ tag, data }) => [data, pattern(tag, 1)]));
      const calls = [near, far].flatMap((end) =>
        [0, 64, 40 * KiB, MiB + 1].flatMap((size) =>
          [0, 70 * KiB].map(async (tag) => {
            const into = tag === 0 ? undefined : Buffer.alloc(size + tag + 9);
            const reply = await end.request(pattern(size), { tag, into });
            assertPattern(reply.subarray(0, size), size);
            assertPattern(reply.subarray(size), tag, 1);
            if (into) assert.equal(reply.buffer, into.buffer);
          }),
        ),
      );
      await Promise.all(calls);
      await Promise.all([
        near.close(),
        ...served,
        ...unmatched.map((each) => assert.rejects(each, coded('CLOSED'))),
      ]);
      await assert.rejects(far.request(text('late')), coded('CLOSED'));
      await far.serve(assert.fail);
    },
  );

  pairTest(
    'a failure of one request costs only that one',
    { maxMessageSize: 100 * KiB },
    async ({ near, far }) => {
      const handlers = [
        () => assert.fail('thrown'),
        async () => assert.fail('rejected'),
        () => 'no bytes',
        ({ data }) => pattern(Number(String(data))),
        () => undefined,
      ];
      serve(far, (request) => handlers[request.tag](request), { concurrency: 1 });
      const into = Buffer.alloc(1, 7);
      for (const [tag, message] of [/^thrown$/, /^rejected$/, /"reply" must be a Buffer/].entries())
        await assert.rejects(near.request(text(''), { tag, into }), coded('REMOTE', { message }));
      assert.equal(into[0], 7);
      await assert.rejects(near.request(text('2'), { tag: 3, into }), coded('TOO_LARGE', { size: 2 }));
      await assert.rejects(near.request(text(`${MiB}`), { tag: 3 }), coded('TOO_LARGE', { size: MiB }));
      await assert.rejects(
        near.request(pattern(MiB)),
        coded('TOO_LARGE', { message: /peer.*maxMessageSize/ }),
      );
      await assert.rejects(far.serve(assert.fail), TypeError);
      await assert.rejects(near.serve('handler'), TypeError);
      await assert.rejects(near.serve(assert.fail, { concurrency: 0 }), RangeError);
      assert.equal((await near.request([], { tag: 4 })).length, 0);
    },
  );

  pairTest(
    'requests wait for a serve, return in any order, and push back',
    { maxUnreceived: 2000 },
    async (pair) => {
      const { near, far } = pair;
      const calls = Array.from({ length: 100 }, (_, tag) => near.request(pattern(100, tag), { tag }));
      assert.ok(await stillPending(Promise.race(calls), 50));
      const [running, stop] = [[], new AbortController()];
      const handler = ({ data }) => new Promise((resolve) => running.push(() => resolve(data)));
      const served = far.serve(handler, { concurrency: 3, signal: stop.signal });
      await until(() => running.length === 3);
      running[2]();
      assertPattern(await calls[2], 100, 2);
      await until(() => running.length === 4);

      // The queues of requests and of messages are both full, and replies and the other direction still move.
      const sends = Array.from({ length: 50 }, () => far.send(pattern(100)));
      await until(() => far.stats().sendsWaitFor === 'window');
      running[0]();
      assertPattern(await calls[0], 100, 0);
      assertPattern((await transfer(near, far, pattern(9))).data, 9);

      stop.abort();
      await served;
      for (const finish of running) finish();
      serve(far, ({ data }) => data);
      await until(() => (running.forEach((finish) => finish()), near.stats().pending.requests === 0));
      for (const [tag, reply] of (await Promise.all(calls)).entries()) assertPattern(reply, 100, tag);
      await Promise.all([...sends, ...sends.map(() => near.receive())]);
    },
  );

  pairTest(
    'a burst of timeouts leaves no late reply behind',
    { maxUnreceived: 64 * KiB },
    async ({ near, far }) => {
      let [started, aborted] = [0, 0];
      serve(far, async ({ tag, signal }) => {
        if (tag === 0) return text('fresh');
        started++;
        await once(signal, 'abort');
        aborted++;
        return pattern(tag);
      });
      const controller = new AbortController();
      const { signal } = controller;
      const calls = Array.from({ length: 600 }, (_, at) =>
        near.request(pattern(at % 50 === 0 ? 50 * KiB : 200), {
          tag: at % 7 === 0 ? 50 * KiB : 30 * KiB,
          signal,
        }),
      );
      await until(() => started === 64);
      controller.abort('late');
      await Promise.all(calls.map((call) => assert.rejects(call, (reason) => reason === 'late')));
      assert.equal(String(await near.request([])), 'fresh');
      await until(() => aborted === started);
      assert.ok(started < 600);
      assert.deepEqual([near.stats().pending.requests, near.stats().unreceived.messages], [0, 0]);
      await Promise.all([near.close(), far.close()]);
    },
  );

  pairTest('a lost peer rejects requests and serve, and aborts the handlers', async ({ near, far }) => {
    let signal;
    const served = far.serve((request) => (({ signal } = request), new Promise(() => {})), {
      concurrency: 1,
    });
    const outcomes = [
      assert.rejects(served, coded('PEER_LOST')),
      assert.rejects(near.request(text('a')), coded('CLOSED')),
      assert.rejects(near.request(pattern(MiB)), coded('CLOSED')),
      assert.rejects(far.request(text('c')), coded('PEER_LOST')),
    ];
    await until(() => signal !== undefined);
    near.destroy();
    await Promise.all(outcomes);
    await sleep(1);
    assert.equal(signal.reason.code, 'ERR_RDMA_PEER_LOST');
  });

  pairTest(
    'a close does not wait for requests that nobody serves',
    { maxUnreceived: 500 },
    async ({ near, far }) => {
      const calls = [MiB, 200, 200, 200, 200].map((size) =>
        assert.rejects(near.request(pattern(size)), coded('CLOSED')),
      );
      await Promise.all([near.close(), ...calls]);
      assert.equal(await far.closed, undefined);
    },
  );

  pairTest(
    'a request to a closing peer rejects, though that peer waits for a receive',
    async ({ near, far }) => {
      const closed = Promise.all([far.send(pattern(MiB)), far.close()]);
      await assert.rejects(near.request(text('late')), coded('CLOSED'));
      assertPattern((await near.receive()).data, MiB);
      await closed;
    },
  );

  pairTest('a reply whose buffer is detached on its way rejects the request', async ({ near, far }) => {
    const [reply, into] = [pattern(24 * MiB), Buffer.alloc(24 * MiB)];
    serve(far, () => reply);
    const call = near.request([], { into });
    await until(() => into.readBigUInt64LE(0) !== 0n);
    structuredClone(reply.buffer, { transfer: [reply.buffer] });
    await assert.rejects(call, coded('BUFFER_CHANGED'));
  });

  pairTest('a serve that has stopped takes no new request', async ({ near, far }) => {
    const [stop, giveUp] = [new AbortController(), new AbortController()];
    const served = far.serve(() => text('stopped'), { signal: stop.signal });
    const given = assert.rejects(near.request(pattern(24 * MiB), { signal: giveUp.signal }), {
      name: 'AbortError',
    });
    await near.send([]).then(() => far.receive());
    stop.abort();
    giveUp.abort();
    await Promise.all([served, given, sleep(50)]);
    const call = near.request([]);
    assert.ok(await stillPending(call, 100));
    serve(far, () => text('new'));
    assert.equal(String(await call), 'new');
  });
}
