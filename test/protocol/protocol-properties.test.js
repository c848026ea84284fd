import assert from 'node:assert/strict';
import { test } from 'node:test';
import fc from 'fast-check';
import { FrameType, MESSAGE_OVERHEAD } from '../../dist/wire/frames.js';
import { Network, track } from '../simulation/network.js';
import { assertPattern, pattern } from '../support/pattern.js';

const ANY_TAG = -1;
const seeds = fc.integer({ min: 1 });
const check = (...parts) => fc.assert(fc.asyncProperty(...parts), { seed: 1, numRuns: 300 });

/** MPI's matching, written as plainly as possible. Returns the message that each receive gets. */
function model(operations) {
  const [queued, posted, taken] = [[], [], new Map()];
  const fits = (receive, send) => receive.tag === ANY_TAG || receive.tag === send.tag;
  for (const operation of operations) {
    const { kind } = operation;
    if (kind === 'abort') {
      posted.splice(operation.index % Math.max(1, posted.length), 1);
    } else if (kind === 'send') {
      const index = posted.findIndex((receive) => fits(receive, operation));
      if (index < 0) queued.push(operation);
      else taken.set(posted.splice(index, 1)[0], operation);
    } else {
      const index = queued.findIndex((send) => fits(operation, send));
      if (index >= 0) taken.set(operation, queued.splice(index, 1)[0]);
      else if (kind === 'receive') posted.push(operation);
    }
  }
  return taken;
}

test('matching agrees with a plain model of MPI', () => {
  const tag = fc.integer({ min: 0, max: 3 });
  const operation = fc.oneof(
    { weight: 5, arbitrary: fc.record({ kind: fc.constant('send'), tag, size: fc.constantFrom(8, 9000) }) },
    {
      weight: 5,
      arbitrary: fc.record({ kind: fc.constant('receive'), tag: fc.oneof(tag, fc.constant(ANY_TAG)) }),
    },
    { weight: 1, arbitrary: fc.record({ kind: fc.constant('discard'), tag }) },
    { weight: 1, arbitrary: fc.record({ kind: fc.constant('abort'), index: fc.nat(9) }) },
  );
  return check(seeds, fc.array(operation, { maxLength: 40, size: 'max' }), async (seed, operations) => {
    const network = new Network(seed, { eagerLimit: 100, window: 2 ** 20 });
    const [near, far] = network.ends.map(({ session }) => session);
    const expected = model(operations);
    const receives = [];
    for (const [round, each] of operations.entries()) {
      if (each.kind === 'send') {
        track(near.send([pattern(each.size, round)], each.tag));
      } else if (each.kind === 'receive') {
        const controller = new AbortController();
        receives.push({
          each,
          controller,
          result: track(far.receive(each.tag, undefined, 1e6, controller.signal)),
        });
      } else if (each.kind === 'discard') {
        assert.equal(far.discard(each.tag), expected.has(each));
      } else {
        const pending = receives.filter(({ result }) => result.state === 'pending');
        pending[each.index % pending.length]?.controller.abort();
      }
      await network.settle();
    }
    for (const { each, result } of receives) {
      const send = expected.get(each);
      assert.equal(result.state === 'resolved', send !== undefined);
      if (send) assertPattern(result.value.data, send.size, operations.indexOf(send));
    }
    await network.dispose();
  });
});

// The simulated link itself fails if a packet finds no slot, or if the ends answer each other for ever.
test('credits carry any two bursts through any slots, in order, across broken links', () => {
  const burst = fc.array(fc.nat(700), { maxLength: 60, size: 'max' });
  return check(seeds, burst, burst, fc.nat(3), async (seed, there, back, breaks) => {
    const network = new Network(seed, { eagerLimit: 700 });
    const flows = [there, back].map((sizes, index) => {
      const { session, other } = network.ends[index];
      for (const [round, size] of sizes.entries()) track(session.send([pattern(size, round)], 0));
      const received = sizes.map(() => track(other.session.receive(ANY_TAG, undefined, 1e6)));
      return { sizes, received, flushed: track(session.flush()) };
    });
    for (let left = breaks; left > 0; left--) {
      for (let steps = network.random.below(60); steps > 0; steps--) await network.step();
      network.random.pick(network.ends).replaceLink();
    }
    await network.settle();
    for (const { sizes, received, flushed } of flows) {
      assert.equal(flushed.state, 'resolved');
      for (const [round, { value }] of received.entries()) assertPattern(value.data, sizes[round], round);
    }
    await network.dispose();
  });
});

test('the window admits messages exactly until it is full, and again as they are received', () =>
  check(
    seeds,
    fc.integer({ min: 1, max: 3000 }),
    fc.array(fc.nat(300), { maxLength: 40, size: 'max' }),
    async (seed, window, sizes) => {
      const network = new Network(seed, { eagerLimit: 300, window });
      const [near, far] = network.ends.map(({ session }) => session);
      const sends = sizes.map((size) => track(near.send([Buffer.alloc(size)], 0)));
      for (let received = 0; received < sizes.length; received++) {
        await network.settle();
        let [admitted, queued] = [received, 0];
        while (admitted < sizes.length && queued < window) queued += sizes[admitted++] + MESSAGE_OVERHEAD;
        assert.equal(sends.filter(({ state }) => state === 'resolved').length, admitted);
        await far.receive(ANY_TAG, undefined, 1e6);
      }
      await network.dispose();
    },
  ));

test('a goodbye that overtakes the closing frame does not hide a dropped message', async () => {
  const network = new Network(1, { eagerLimit: 100, window: 1 });
  const [near, far] = network.ends.map(({ session }) => session);
  await network.settle();
  track(near.send([pattern(10)], 0));
  track(near.send([pattern(10)], 0));
  const closed = track(near.close());
  await network.settle();
  // Taking the first message lets the second leave, which then meets an end that is closing.
  await far.receive(ANY_TAG, undefined, 100);
  const { frameArrived } = near.dispatcher;
  near.dispatcher.frameArrived = (frame) =>
    frame.type === FrameType.closing || frameArrived.call(near.dispatcher, frame);
  track(far.close());
  await network.settle();
  assert.match(closed.value.message, /dropped messages/);
  await network.dispose();
});
