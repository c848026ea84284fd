// One call's deadline harms no other call, whatever stage it has reached when the peer pauses.
import assert from 'node:assert/strict';
import { test } from 'node:test';
import { setImmediate } from 'node:timers/promises';
import { Network, track } from '../simulation/network.js';
import { assertPattern, pattern } from '../support/pattern.js';

const SIZE = 600_000;
const shape = {
  eagerLimit: 100,
  window: 2 ** 20,
  chunkSize: 300_000,
  depth: 8,
  slots: 16,
  sendSlots: 16,
  packetSize: 4096,
};
const ample = { pinLimit: 2 ** 30, cache: true };

async function connected(settings) {
  const network = new Network(1, { ...shape, memory: ample, ...settings });
  await network.settle();
  const [near, far] = network.ends;
  return { network, near, far, controller: new AbortController() };
}

async function stepUntil(network, condition) {
  while (!condition()) assert.ok(await network.step(), 'the ends fell silent');
}

/** Once the peer goes on, a message in each direction arrives, and the aborted one does not. */
async function assertUnharmed({ network, near, far }) {
  near.paused = far.paused = false;
  await network.settle();
  assert.equal(far.session.discard(0), false);
  for (const [from, to] of [
    [near, far],
    [far, near],
  ]) {
    const [received] = [to.session.receive(7, undefined, SIZE), from.session.send([pattern(SIZE, 7)], 7)].map(
      (each) => track(each),
    );
    await network.settle();
    assertPattern(received.value.data, SIZE, 7);
  }
  assert.equal(near.counters.reconnects + far.counters.reconnects, 0);
  await network.dispose();
}

test('a send that has not been granted rejects at once', async () => {
  const pair = await connected();
  pair.far.paused = true;
  const sent = track(pair.near.session.send([pattern(SIZE)], 0, pair.controller.signal));
  await pair.network.settle();
  pair.controller.abort('stop');
  await setImmediate();
  assert.deepEqual(sent, { state: 'rejected', value: 'stop' });
  pair.network.clock.tick(60_000);
  await assertUnharmed(pair);
});

test('a receive whose sender has paused gets its buffer back', async () => {
  const pair = await connected();
  const { network, near, far, controller } = pair;
  const sent = track(near.session.send([pattern(SIZE)], 0));
  await network.settle();
  near.paused = true;
  const received = track(far.session.receive(0, Buffer.alloc(SIZE), 0, controller.signal));
  assert.equal(far.session.quiet, false, 'nothing was granted');
  controller.abort('stop');
  await setImmediate();
  assert.equal(received.state, 'pending');
  network.clock.tick(2000);
  await setImmediate();
  assert.deepEqual(received, { state: 'rejected', value: 'stop' });
  await assertUnharmed(pair);
  assert.equal(sent.value.code, 'ERR_RDMA_CANCELLED');
});

test('a send that has wholly left for a paused peer rejects soon, and is not delivered', async () => {
  const pair = await connected();
  const { network, near, far, controller } = pair;
  const sent = track(near.session.send([pattern(SIZE)], 0, controller.signal));
  await network.settle();
  far.paused = true;
  const received = track(far.session.receive(0, undefined, SIZE));
  await network.settle();
  assert.ok(near.session.sender.large.chunks.progress >= 2 && near.session.quiet, 'the message has not left');
  controller.abort('stop');
  await network.settle();
  assert.deepEqual(sent, { state: 'rejected', value: 'stop' });
  assert.ok(network.clock.now() < 1000);
  await assertUnharmed(pair);
  assert.equal(received.state, 'rejected');
});

test('a verdict that comes after its send has rejected ends the connection, so that it is not hidden', async () => {
  const { network, near, far, controller } = await connected();
  const sent = track(near.session.send([pattern(SIZE)], 0, controller.signal));
  const received = track(far.session.receive(0, undefined, SIZE));
  await stepUntil(network, () => received.state === 'resolved');
  assert.equal(sent.state, 'pending');
  controller.abort('stop');
  network.clock.tick(1000);
  await network.settle();
  assert.equal(sent.value, 'stop');
  assert.match((await near.session.closed).message, /too late/);
  await network.dispose();
});
