// Waits that only the application can end, on the simulated clock.
import assert from 'node:assert/strict';
import { test } from 'node:test';
import { Channel } from '../../dist/wire/frames.js';
import { Network, track } from '../simulation/network.js';
import { pattern } from '../support/pattern.js';

const LIMIT = 2 ** 20;
const times = (length, make) => Array.from({ length }, make);

/** Resolves to the warnings of the two ends, once nothing more can happen. */
async function warningsOf(act) {
  const network = new Network(1, {
    eagerLimit: 1000,
    window: 5000,
    memory: { pinLimit: 2 ** 30, cache: true },
  });
  await network.settle();
  act(...network.ends.map(({ session }) => session));
  await network.settle();
  const warnings = network.ends.flatMap((end) => end.warnings);
  if (warnings.length > 0) assert.ok(network.clock.now() >= 10_000);
  await network.dispose();
  return warnings;
}

const sendRows = (session) => times(20, () => track(session.send([pattern(1000)], 1)));
const request = (session, tag) => session.requests.call(Channel.requests, [], tag, undefined, LIMIT);

function serve(session, handle) {
  track(
    session.services[Channel.requests].serve({ concurrency: 4, limit: LIMIT, handle, toViews: () => [] }),
  );
}

test('a receive behind a full queue of another tag says so, once', async () => {
  const warnings = await warningsOf((near, far) => (sendRows(near), track(far.receive(2, undefined, LIMIT))));
  assert.equal(warnings.length, 1);
  assert.match(warnings[0], /other tags.*maxUnreceived/);
});

test("two ends that fill each other's queues say so", async () => {
  assert.match((await warningsOf((...ends) => ends.forEach(sendRows))).join(), /full too.*maxUnreceived/);
});

test('two ends that each await a second large send say so', async () => {
  const twice = (end) => track(end.send([pattern(9000)], 0).then(() => end.send([pattern(9000)], 0)));
  assert.match((await warningsOf((...ends) => ends.forEach(twice))).join(), /Start the receives/);
});

test('handlers that all wait on requests which cannot start say so', async () => {
  const warnings = await warningsOf((near, far) => {
    for (const end of [near, far]) serve(end, ({ tag }) => (tag === 0 ? undefined : request(end, tag - 1)));
    times(8, () => track(request(near, 2)));
  });
  assert.match(warnings.join(), /raise the concurrency/);
});

test('a slow receiver and slow handlers are no stall', async () => {
  const warnings = await warningsOf((near, far) => {
    sendRows(near);
    serve(far, () => new Promise(() => {}));
    times(8, () => track(request(near, 0)));
  });
  assert.deepEqual(warnings, []);
});
