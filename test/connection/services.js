// What a service needs of `serve`, whatever carries the connection.
import assert from 'node:assert/strict';
import { AsyncLocalStorage } from 'node:async_hooks';
import { once } from 'node:events';
import { setImmediate } from 'node:timers/promises';
import { Span } from '../../dist/wire/span.js';
import { KiB, MiB, coded, host, stillPending, until } from '../support/connected.js';
import { assertPattern, fillPattern, pattern } from '../support/pattern.js';
import { blockEventLoop } from '../support/traffic.js';

/** Serves until the connection is disposed of. */
const serve = (connection, handler, options) => void connection.serve(handler, options).catch(() => {});
const times = (length, make) => Array.from({ length }, (_, index) => make(index));
const unstarted = coded('CLOSED', { retryable: true });

async function secondPair({ nearContext, server }) {
  const near = await nearContext.connect({ host, port: server.address().port });
  return { near, far: await server.accept() };
}

export function serviceCases(pairTest) {
  for (const [what, owner, allocator] of [
    ['a request', Span.prototype, 'copyOf'],
    ["an async handler's reply", Buffer, 'allocUnsafeSlow'],
  ]) {
    pairTest(`a lack of memory for ${what} ends only its connection`, async (pair, t) => {
      const other = await secondPair(pair);
      const [request, parts] = [pattern(777), [pattern(MiB / 2), pattern(MiB)]];
      const served = pair.far.serve(async () => (await setImmediate(), parts));
      serve(other.far, ({ data }) => data);
      const refusing = t.mock.method(owner, allocator, () => {
        throw new RangeError('Array buffer allocation failed');
      });
      await Promise.all([
        assert.rejects(served, { message: /allocation failed/ }),
        assert.rejects(pair.near.request(request), { name: 'RdmaError' }),
      ]);
      refusing.mock.restore();
      assertPattern(await other.near.request(pattern(9)), 9);
    });
  }

  pairTest('handlers of any connection may all return one buffer of up to 1 MiB', async (pair) => {
    const pairs = [pair, await secondPair(pair)];
    for (const [size, count] of [
      [16 * KiB, 60],
      [MiB, 3],
    ]) {
      const scratch = Buffer.alloc(size);
      const fill = ({ tag }) => fillPattern(scratch, tag);
      const handlers = [
        fill,
        async (request) => fill(request),
        async (request) => {
          for (let turns = request.tag % 4; turns > 0; turns--) await undefined;
          return [fill(request)];
        },
        (request) => setImmediate().then(() => fill(request)),
      ];
      for (const handler of handlers) {
        const stop = new AbortController();
        for (const { far } of pairs) serve(far, handler, { signal: stop.signal });
        await Promise.all(
          times(count, async (tag) =>
            assertPattern(await pairs[tag % 2].near.request([], { tag }), size, tag),
          ),
        );
        stop.abort();
      }
    }
  });

  pairTest(
    'a larger reply arrives as it was returned or not at all, and `replied` says when it is free',
    async ({ near, far }) => {
      const scratch = Buffer.alloc(2 * MiB + 5);
      let free = Promise.resolve();
      const handlers = [
        () => (queueMicrotask(() => scratch.fill(1)), fillPattern(scratch)),
        // No sample of the bytes would see this.
        () => (queueMicrotask(() => scratch[MiB + 12_345]++), fillPattern(scratch)),
        async ({ data, replied }) => {
          const previous = free;
          free = replied;
          await previous;
          fillPattern(scratch, data[0]);
          return [scratch.subarray(0, 77), scratch.subarray(77)];
        },
      ];
      serve(far, (request) => handlers[request.tag](request));
      for (const tag of [0, 1])
        await assert.rejects(near.request([], { tag }), coded('BUFFER_CHANGED', { message: /replied/ }));
      await Promise.all(
        times(3, async (round) =>
          assertPattern(await near.request(Buffer.of(round), { tag: 2 }), scratch.length, round),
        ),
      );
    },
  );

  pairTest('a drain answers what has started, and calls the rest retryable', async ({ near, far }) => {
    const running = [];
    const served = far.serve(
      async ({ tag, signal }) => {
        await new Promise((resolve) => running.push(resolve));
        assert.equal(signal.aborted, false);
        return far.request(pattern(tag));
      },
      { concurrency: 2 },
    );
    serve(near, ({ data }) => data);
    const answered = [10, 2 * MiB].map(async (tag) => assertPattern(await near.request([], { tag }), tag));
    const refused = [0, MiB].map((size) => assert.rejects(near.request(pattern(size)), unstarted));
    await until(() => running.length === 2);
    const closed = far.close({ drain: true });
    await Promise.all([...refused, assert.rejects(near.request([]), unstarted)]);
    assert.equal(far.stats().state, 'closing');
    for (const finish of running) finish();
    await Promise.all([...answered, closed, served]);
    assert.equal(running.length, 2);
    await assert.rejects(near.request([]), unstarted);
  });

  pairTest("a caller's drain waits for its replies, but not for a peer that does not serve", async (pair) => {
    serve(pair.far, ({ data }) => setImmediate(data));
    const reply = pair.near.request(pattern(MiB));
    await pair.near.close({ drain: true });
    assertPattern(await reply, MiB);

    const { near } = await secondPair(pair);
    const calls = [0, MiB].map((size) => assert.rejects(near.request(pattern(size)), unstarted));
    await Promise.all([near.close({ drain: true }), ...calls]);
  });

  pairTest("a context's drain keeps all its connections open for the handlers", async (pair) => {
    const backend = await secondPair(pair);
    serve(backend.near, ({ data }) => data);
    let proceed;
    serve(pair.far, ({ data }) =>
      new Promise((resolve) => (proceed = resolve)).then(() => backend.far.request(data)),
    );
    const reply = pair.near.request(pattern(100));
    await until(() => proceed !== undefined);
    const closed = pair.farContext.close({ drain: true });
    assert.ok(await stillPending(closed, 50));
    proceed();
    assertPattern(await reply, 100);
    await closed;
  });

  pairTest(
    "a context's drain calls retryable the requests of a connection that nobody has accepted",
    async (pair) => {
      const near = await pair.nearContext.connect({ host, port: pair.server.address().port });
      const calls = [0, MiB].map((size) => assert.rejects(near.request(pattern(size)), unstarted));
      await near.send([]).then(() => near.flush());
      await Promise.all([pair.farContext.close({ drain: true }), ...calls]);
    },
  );

  pairTest(
    'a plain close calls a request retryable only if no handler has seen it',
    async ({ near, far }) => {
      let started = 0;
      serve(far, () => new Promise(() => started++), { concurrency: 1 });
      const [first, queued] = times(2, () => near.request([]).catch((error) => error));
      await Promise.all([until(() => started === 1), near.send([]).then(() => far.receive())]);
      const closed = far.close();
      const crossing = near.request([]).catch((error) => error);
      const errors = await Promise.all([first, queued, crossing]);
      assert.deepEqual(
        errors.map(({ retryable }) => retryable),
        [undefined, true, true],
      );
      assert.ok(errors.every(({ code, peer }) => code === 'ERR_RDMA_CLOSED' && peer.startsWith(host)));
      await closed;
    },
  );

  pairTest(
    "a handler's error keeps its code and its lines, but cannot drive a terminal",
    async ({ near, far, server }) => {
      const peer = `${host}:${server.address().port}`;
      serve(far, () =>
        Promise.reject(Object.assign(new Error('no such row\n\x1b[2Jin table'), { code: 'ENOENT' })),
      );
      await assert.rejects(
        near.request([]),
        coded('REMOTE', { peer, remoteCode: 'ENOENT', message: 'no such row\n?[2Jin table' }),
      );
    },
  );

  pairTest(
    'requests whose callers have given up are skipped, though the handler never yields',
    async ({ near, far }) => {
      const controller = new AbortController();
      const calls = times(200, () => assert.rejects(near.request([], { signal: controller.signal }), /late/));
      await near.send([]).then(() => far.receive());
      let runs = 0;
      serve(far, () => {
        if (++runs === 3) controller.abort('late');
        blockEventLoop(5);
      });
      await Promise.allSettled(calls);
      await near.request([]);
      assert.ok(runs >= 3 && runs < 100, `it ran ${runs} times`);
    },
  );

  pairTest(
    'the requests in hand are bounded in bytes',
    { maxMessageSize: 200 * KiB, maxUnreceived: 200 * KiB },
    async ({ near, far }) => {
      const running = [];
      serve(far, () => new Promise((resolve) => running.push(resolve)));
      const calls = times(10, () => near.request(pattern(200 * KiB)));
      await until(() => running.length === 2);
      await stillPending(Promise.race(calls), 100);
      assert.equal(running.length, 2);
      await until(
        () => (running.splice(0).forEach((finish) => finish()), near.stats().pending.requests === 0),
      );
      await Promise.all(calls);
    },
  );

  pairTest('a handler and its signal have the asynchronous context of their own serve', async (pair) => {
    const storage = new AsyncLocalStorage();
    const pairs = [pair, await secondPair(pair)];
    const aborted = [];
    for (const [at, { far }] of pairs.entries()) {
      const handler = ({ tag, signal }) => {
        const seen = storage.getStore();
        storage.enterWith('left by an earlier request');
        signal.addEventListener('abort', () =>
          aborted.push(storage.getStore() !== 1 - at && storage.getStore() !== 'caller'),
        );
        return tag === 0 ? Buffer.from(String(seen)) : once(signal, 'abort').then(() => undefined);
      };
      storage.run(at, () => serve(far, handler));
    }
    await storage.run('caller', async () => {
      await Promise.all(
        times(20, async (at) => assert.equal(String(await pairs[at % 2].near.request([])), `${at % 2}`)),
      );
      const controller = new AbortController();
      const call = assert.rejects(pair.near.request([], { tag: 1, signal: controller.signal }));
      await pair.near.request([]);
      controller.abort();
      await Promise.all([call, until(() => aborted.length > 0)]);
    });
    storage.disable();
    assert.deepEqual(aborted, [true]);
  });

  pairTest('requests are counted, with their bytes', async ({ near, far, nearContext, farContext }) => {
    serve(far, ({ tag }) => (tag === 0 ? assert.fail() : pattern(tag)));
    await Promise.allSettled([0, 7, 40 * KiB].map((tag) => near.request(pattern(100), { tag })));
    for (const { requests, bytes } of [near.stats(), nearContext.stats()])
      assert.deepEqual(
        [requests, bytes.sent, bytes.received],
        [{ sent: 3, served: 0, failed: 1 }, 300, 7 + 40 * KiB],
      );
    for (const { requests, bytes } of [far.stats(), farContext.stats()])
      assert.deepEqual(
        [requests, bytes.sent, bytes.received],
        [{ sent: 0, served: 3, failed: 0 }, 7 + 40 * KiB, 300],
      );
  });
}
