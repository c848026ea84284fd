// The queues of connections and servers.
import assert from 'node:assert/strict';
import { buffer } from 'node:stream/consumers';
import { KiB, host, withPair } from '../support/connected.js';
import { another } from '../support/transfers.js';

const [small, large] = [Buffer.alloc(8), Buffer.alloc(33 * KiB)];
const times = (count, make) => Array.from({ length: count }, (_, index) => make(index));
const backwards = (count, make) => times(count, (index) => make(count - 1 - index));

/** A scenario on one connection. It never spins, so that waiting costs no CPU time. */
export function onPair(size, options, body) {
  const all = { poll: 'event', maxUnreceived: 2 ** 28, ...options };
  return { size, run: (count, measure) => withPair(all, (pair) => body({ ...pair, count, measure })) };
}

/** Starts `count` operations that wait, and then has `finish` bring them to an end. */
function waiting(size, options, start, finish) {
  return onPair(size, options, (state) => {
    let started;
    return state.measure(
      () => void (started = times(state.count, (index) => start(state, index))),
      () => Promise.all([Promise.all(started), finish(state)]),
    );
  });
}

/** Starts `count` operations that wait, and aborts them, the newest first. */
function aborted(size, options, start, { oneSignal = false } = {}) {
  return onPair(size, options, async (state) => {
    const controllers = times(oneSignal ? 1 : state.count, () => new AbortController());
    const signals = controllers.map(({ signal }) => signal);
    let outcomes;
    await state.measure(
      () => {
        outcomes = Promise.allSettled(
          times(state.count, (at) => start(state, signals[at % signals.length], at)),
        );
      },
      () => {
        for (const controller of controllers.reverse()) controller.abort('enough');
        return outcomes;
      },
    );
    assert.ok((await outcomes).every(({ reason }) => reason === 'enough'));
  });
}

async function receiveAll({ far, count }, tagOf = () => undefined) {
  for (let index = 0; index < count; index++) await far.receive({ tag: tagOf(index), into: large });
}

function unreceived(take) {
  return onPair(10_000, {}, (state) =>
    state.measure(
      async () => {
        for (let tag = 0; tag < state.count; tag++) await state.near.send(small, { tag });
        await state.near.flush();
      },
      () => take(state),
    ),
  );
}

/** Serving ends with an error when the connection is disposed of. */
const serve = (connection, ...rest) => void connection.serve(...rest).catch(() => {});

const narrow = { maxUnreceived: 64 * KiB };
const lastFirst = (state) => receiveAll(state, (index) => state.count - 1 - index);

export const messaging = {
  'small sends, waiting for the window': waiting(10_000, narrow, ({ near }) => near.send(small), receiveAll),
  'large sends, received in order': waiting(2000, {}, ({ near }) => near.send(large), receiveAll),
  'large sends, received last first': waiting(
    2000,
    {},
    ({ near }, tag) => near.send(large, { tag }),
    lastFirst,
  ),
  'large receives, all matched at once': waiting(
    2000,
    { verify: false },
    ({ far }) => far.receive({ into: large }),
    ({ near, count }) => Promise.all(times(count, () => near.send(large))),
  ),
  'parts of one send': onPair(10_000, {}, ({ near, far, count, measure }) => {
    const parts = times(count, () => Buffer.alloc(100));
    let sent;
    return measure(
      () => void (sent = near.send(parts)),
      () => Promise.all([sent, far.receive()]),
    );
  }),
  'receives of any tag': waiting(
    10_000,
    {},
    ({ far }) => far.receive(),
    ({ near, count }) => Promise.all(times(count, () => near.send(small))),
  ),
  'receives by tag, matched last first': waiting(
    10_000,
    {},
    ({ far }, tag) => far.receive({ tag }),
    ({ near, count }) => Promise.all(backwards(count, (tag) => near.send(small, { tag }))),
  ),
  'unreceived messages, taken in order': unreceived(receiveAll),
  'unreceived messages, taken last first': unreceived(lastFirst),
  'unreceived messages, discarded by tag': unreceived(({ far, count }) =>
    backwards(count, (tag) => assert.ok(far.discard({ tag }))),
  ),
  'flushes, each after a small send': waiting(
    5000,
    narrow,
    ({ near }) => Promise.all([near.send(small), near.flush()]),
    receiveAll,
  ),
  'flushes, each after a large send': waiting(
    1000,
    {},
    ({ near }, tag) => Promise.all([near.send(large, { tag }), near.flush()]),
    lastFirst,
  ),
  'requests, waiting for serve': waiting(
    5000,
    {},
    ({ near }) => near.request(small),
    ({ far }) => serve(far, () => small),
  ),
  'requests, answered last first': waiting(
    5000,
    {},
    ({ near }) => near.request(small),
    ({ far, count }) => {
      const replies = [];
      const handler = () =>
        new Promise((resolve) => {
          if (replies.push(resolve) === count) for (const reply of replies.reverse()) reply(small);
        });
      serve(far, handler, { concurrency: count });
    },
  ),
  'aborts of requests': aborted(5000, {}, ({ near }, signal) => near.request(small, { signal })),
  'aborts of receives': aborted(5000, {}, ({ far }, signal, tag) => far.receive({ tag, signal })),
  'aborts of receives, by one signal': aborted(10_000, {}, ({ far }, signal) => far.receive({ signal }), {
    oneSignal: true,
  }),
  'aborts of large sends': aborted(2000, {}, ({ near }, signal) => near.send(large, { signal })),
  'aborts of flushes': aborted(5000, {}, ({ near }, signal, index) => {
    if (index === 0) near.send(large).catch(() => {});
    return near.flush({ signal });
  }),
  'aborts of accepts': aborted(5000, {}, ({ server }, signal) => server.accept({ signal })),
  'writes to a stream': waiting(
    10_000,
    narrow,
    ({ near }) => near.stream().write(small),
    ({ near, far }) => Promise.all([near.stream().resume().end(), buffer(far.stream())]),
  ),
  'accepts, waiting for dialers': waiting(
    40,
    { transport: 'tcp' },
    ({ server }) => server.accept(),
    ({ nearContext, server, count }) =>
      Promise.all(
        times(count, () => nearContext.connect({ host, port: server.address().port, timeout: 60_000 })),
      ),
  ),
  'connections, waiting for accept': onPair(
    40,
    { transport: 'tcp' },
    ({ nearContext, server, count, measure }) =>
      measure(
        () =>
          Promise.all(
            times(count, () => nearContext.connect({ host, port: server.address().port, timeout: 60_000 })),
          ),
        () => Promise.all(times(count, async () => (await server.accept()).close())),
      ),
  ),
  // A small budget gives every connection the same buffers.
  'connections over RDMA': onPair(40, { pinLimit: 2 ** 25 }, async (pair) => {
    await pair.nearContext.pin(Buffer.alloc(2 ** 23));
    await pair.farContext.pin(Buffer.alloc(2 ** 23));
    const pairs = [];
    await pair.measure(
      async () => {
        while (pairs.length < pair.count) pairs.push(await another(pair));
      },
      () => Promise.all(pairs.map(({ near }) => near.close())),
    );
  }),
};
