import assert from 'node:assert/strict';
import { once } from 'node:events';
import { readFileSync } from 'node:fs';
import { test } from 'node:test';
import { setImmediate as nextTurn } from 'node:timers/promises';
import { Worker } from 'node:worker_threads';
import { CompletionQueue, ProtectionDomain, QueuePair } from 'pindown/verbs';
import { startChild } from '../support/child.js';
import { collectUntil } from '../support/collect.js';
import { assertPattern, pattern } from '../support/pattern.js';
import { leakFree, openDescriptors, vmPin } from '../support/resources.js';
import { loopback, succeeded } from '../support/verbs.js';

const MiB = 2 ** 20;
const closed = { name: 'RdmaError', code: 'ERR_RDMA_CLOSED' };

const deviceHoldings = () =>
  [...openDescriptors(), ...readFileSync('/proc/self/maps', 'utf8').split('\n')].filter((entry) =>
    /\/dev\/infiniband|infinibandevent/.test(entry),
  );

test('closing a device closes everything at once, and any use then throws', async () => {
  const { device, domain, near, far } = loopback();
  const region = await domain.register(Buffer.alloc(MiB));
  far.pair.postReceive({ segments: [region] });
  const waiting = far.queue.wait();
  assert.ok(vmPin() >= MiB && deviceHoldings().length > 0);

  device[Symbol.dispose]();
  assert.deepEqual([vmPin(), deviceHoldings()], [0, []]);
  await assert.rejects(waiting, closed);
  await assert.rejects(far.queue.wait(), closed);
  await assert.rejects(domain.register(Buffer.alloc(8)), closed);
  await assert.rejects(domain.register(Buffer.alloc(MiB)), closed);
  const uses = [
    () => device.query(),
    () => new ProtectionDomain(device),
    () => new CompletionQueue(device),
    () => new QueuePair(domain, { sendQueue: near.queue }),
    () => near.queue.poll(),
    () => near.pair.postSend({}),
    () => near.pair.postReceive({}),
    () => near.pair.connect(far.pair.endpoint),
    () => near.pair.fail(),
  ];
  for (const use of uses) assert.throws(use, closed);
  for (const object of [region, near.pair, near.queue, domain, device]) object.close();
});

test('closing a completion queue closes its pairs and no others', (t) => {
  const { near, far } = loopback(t);
  near.queue.close();
  assert.throws(() => near.pair.postReceive({}), closed);
  far.pair.postReceive({});
});

test('a large registration lets the loop turn, and is undone if its domain closes meanwhile', async () => {
  const { device, domain } = loopback();
  let isSettled = false;
  const pending = domain.register(Buffer.alloc(8 * MiB)).finally(() => (isSettled = true));
  for (let microtask = 0; microtask < 10; microtask++) await undefined;
  assert.equal(isSettled, false);
  device.close();
  await assert.rejects(pending, closed);
  await nextTurn();
  assert.deepEqual([vmPin(), deviceHoldings()], [0, []]);
});

test('posted work keeps its region and bytes, though the buffer is transferred and collected', async (t) => {
  const { domain, near, far } = loopback(t);
  // The second is short enough to go inline, where the CPU reads the bytes.
  for (const size of [MiB, 32]) {
    let source = pattern(size, size);
    const region = await domain.register(source);
    const newOwner = new WeakRef(structuredClone(source.buffer, { transfer: [source.buffer] }));
    source = undefined;
    near.pair.postSend({ segments: [region] });
    await collectUntil(() => newOwner.deref() === undefined);
    Array.from({ length: 8 }, () => Buffer.allocUnsafeSlow(size).fill(0xee));

    const bytes = Buffer.alloc(size);
    far.pair.postReceive({ segments: [await domain.register(bytes)] });
    await Promise.all([succeeded(near.queue), succeeded(far.queue)]);
    assertPattern(bytes, size, size);
  }
});

test('a child keeps its parents alive, and an abandoned device is collected', async () => {
  const held = await (async () => {
    const { domain, near, far } = loopback();
    far.pair.postReceive({ segments: [await domain.register(Buffer.alloc(MiB))] });
    return { near, witness: new WeakRef({}) };
  })();
  await collectUntil(() => held.witness.deref() === undefined);
  held.near.pair.postSend({});
  await succeeded(held.near.queue);
  assert.ok(vmPin() >= MiB);

  held.near = undefined;
  await collectUntil(() => deviceHoldings().length === 0);
  assert.equal(vmPin(), 0);
});

test('a wait holds the process open, idle objects do not, and a refused pin names its limit', async () => {
  const { LD_PRELOAD } = process.env;
  const script = new URL('fixtures/verbs-waiter.js', import.meta.url);
  const { stdout } = await startChild(script, { memlock: 2 * MiB, env: { LD_PRELOAD } }).succeeded();
  assert.equal(stdout, 'ERR_RDMA_PIN_LIMIT ENOMEM\nreceived 5\nAbortError\n');
});

test(
  'a worker that ends with work in flight leaves nothing behind',
  leakFree(async () => {
    const script = new URL('fixtures/verbs-worker.js', import.meta.url);
    for (const ending of ['terminate', 'terminate while creating', 'exit']) {
      const worker = new Worker(script, { workerData: ending });
      const [exited, [pinned]] = [once(worker, 'exit'), await once(worker, 'message')];
      assert.ok(pinned >= MiB);
      if (ending !== 'exit') await worker.terminate();
      assert.deepEqual(await exited, [ending === 'exit' ? 7 : 1]);
      assert.deepEqual([vmPin(), deviceHoldings()], [0, []]);
    }
  }),
);
