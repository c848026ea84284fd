// The blocks of receives without `into`, and the buffers that are lent over them.
import assert from 'node:assert/strict';
import { once } from 'node:events';
import { test } from 'node:test';
import { runInNewContext } from 'node:vm';
import { Worker } from 'node:worker_threads';
import { ReceivePool } from '../../dist/memory/receive-pool.js';
import { startChild } from '../support/child.js';
import { collectUntil } from '../support/collect.js';
import { KiB, MiB } from '../support/connected.js';

const fixture = new URL('fixtures/lending.js', import.meta.url);

function setUp(t) {
  const deregistered = [];
  const pool = new ReceivePool((buffer) => deregistered.push(buffer));
  t.after(() => pool.empty());
  const lend = (size, byte) => {
    const block = pool.take(size);
    block.bytes.fill(byte, 0, size);
    return { block, data: pool.lend(block, size) };
  };
  return { pool, lend, deregistered };
}

test('a block wastes an eighth at most, and very small and very large messages get none', (t) => {
  const { pool } = setUp(t);
  for (const size of [16 * KiB, 40_000, 64 * KiB, 64 * KiB + 1, MiB + 1, 3e6]) {
    const block = pool.take(size);
    assert.ok(block.bytes.length >= size && block.bytes.length <= size * 1.125);
    pool.giveBack(block);
  }
  assert.deepEqual([pool.take(100), pool.take(100 * MiB)], [undefined, undefined]);
});

test('a block stays out while a worker has its buffer, and comes back when the worker exits', async (t) => {
  const { pool, lend } = setUp(t);
  const { block, data } = lend(MiB, 7);
  const worker = new Worker(fixture, { workerData: data, transferList: [data.buffer] });
  await once(worker, 'message');
  const others = [];
  const takeAnother = () => others[others.push(pool.take(MiB)) - 1];
  for (let round = 0; round < 3; round++) (gc(), takeAnother().bytes.fill(1));
  assert.ok(data.length === 0 && !others.includes(block));
  worker.postMessage('check');
  assert.deepEqual(await once(worker, 'exit'), [0]);
  await collectUntil(() => takeAnother() === block);
  for (const each of others) pool.giveBack(each);
});

test('a buffer outlives the thread that lent it', async () => {
  for (const end of ['exit', 'terminate']) {
    const worker = new Worker(fixture, { workerData: end });
    const [[data]] = await Promise.all([
      once(worker, 'message').finally(() => end === 'terminate' && worker.terminate()),
      once(worker, 'exit'),
    ]);
    gc();
    assert.deepEqual(data.fill(8, 0, 1), new Uint8Array(MiB).fill(7).fill(8, 0, 1));
  }
  gc();
});

test('idle blocks and kept ones go within two seconds, and the kept buffers stay as they are', (t) => {
  t.mock.timers.enable({ apis: ['setInterval'] });
  const { pool, lend, deregistered } = setUp(t);
  const { data } = lend(MiB, 7);
  const [filling, idle] = [pool.take(MiB), pool.take(MiB)];
  idle.bytes.fill(1);
  pool.giveBack(idle);
  t.mock.timers.tick(2000);
  assert.deepEqual([pool.bytes, deregistered.length], [MiB, 2]);
  assert.equal(idle.bytes[MiB / 2], 0, 'its pages must have gone back to the system');
  assert.ok(data.equals(Buffer.alloc(MiB, 7)));
  pool.giveBack(filling);
  t.mock.timers.tick(2000);
  assert.equal(pool.bytes, 0);
});

test('the pool is bounded, and V8 is told of kept messages beyond the first 96 MiB', (t) => {
  const { pool } = setUp(t);
  const external = () => process.memoryUsage().external;
  const blocks = [];
  for (let block; (block = pool.take(16 * MiB));) blocks.push(block);
  assert.equal(pool.bytes, 192 * MiB);
  const counted = blocks.map((block) => {
    const before = external();
    return [pool.lend(block, 16 * MiB), external() - before > 8 * MiB];
  });
  assert.deepEqual(
    counted.slice(0, 7).map(([, isCounted]) => isCounted),
    [...Array(6).fill(false), true],
  );
});

test('dropped messages come back without a full collection, and no context gains a gc()', async () => {
  assert.equal(typeof runInNewContext('globalThis.gc'), 'function', 'the tests must keep theirs');
  await startChild(fixture, {
    args: ['drop'],
    nodeFlags: ['--no-expose-gc'],
    env: { LD_PRELOAD: process.env.LD_PRELOAD },
  }).succeeded();
});
