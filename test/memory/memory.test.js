// The memory layer's policies, on a protection domain without a device.
import assert from 'node:assert/strict';
import { once } from 'node:events';
import { test } from 'node:test';
import { setImmediate, setTimeout as sleep } from 'node:timers/promises';
import { Worker } from 'node:worker_threads';
import { addon } from '../../dist/binding/addon.js';
import { MAX_ENTRIES } from '../../dist/memory/cache.js';
import { ConnectionBuffers } from '../../dist/memory/connection-buffers.js';
import { Pins } from '../../dist/memory/pins.js';
import { StagingPool } from '../../dist/memory/pool.js';
import { Refusal } from '../../dist/memory/registrar.js';
import { readOnlyBuffer } from '../faults/memory.js';
import { startChild } from '../support/child.js';
import { KiB, MiB, coded } from '../support/connected.js';
import { AdapterTable, memoryOn } from '../support/adapter-table.js';

const fresh = (size) => new Uint8Array(size);
const detach = ({ buffer }) => structuredClone(buffer, { transfer: [buffer] });

function setUp(t, options) {
  const made = memoryOn(new AdapterTable(), options);
  t.after(made.close);
  return made;
}

test('a small buffer is copied once, and cached when it comes again', (t) => {
  const { move, memory, table } = setUp(t);
  const { registrations } = table;
  for (let count = 0; count < 100; count++) assert.equal(move(fresh(40 * KiB)), 40 * KiB);
  assert.deepEqual([memory.cache.entries, table.registrations], [0, registrations]);

  const bytes = fresh(200 * KiB);
  assert.deepEqual([move(bytes), move(bytes), move(bytes)], [200 * KiB, 0, 0]);
  assert.equal(memory.cache.entries, 1);
});

test('large buffers stop being cached at first sight while none is reused', (t) => {
  const { move, memory } = setUp(t);
  const buffers = Array.from({ length: 40 }, () => fresh(2 * MiB));
  for (const bytes of buffers) assert.equal(move(bytes), 0);
  assert.equal(memory.cache.entries, 2 * 16);
  for (const bytes of buffers) move(bytes);
  assert.equal(memory.cache.entries, 2 * 40);
});

test('a hit makes no call into the addon', (t) => {
  const { move } = setUp(t, { pinLimit: undefined });
  const bytes = fresh(3 * MiB).subarray(5);
  move(bytes);
  const functions = Object.keys(addon()).filter((name) => /^[a-z]/.test(name) && addon()[name].call);
  const mocks = functions.map((name) => t.mock.method(addon(), name));
  move(bytes);
  assert.deepEqual(new Set(mocks.map(({ mock }) => mock.callCount())), new Set([0]));
});

test('a device that takes one segment gets leases of one piece', (t) => {
  for (const maxSegments of [1, 2]) {
    const lease = setUp(t, { maxSegments }).chunks.lease(fresh(2 * MiB), 100, MiB, 'cached');
    assert.deepEqual(
      lease.pieces.map(({ length }) => length),
      [MiB - 100, 100].slice(0, maxSegments),
    );
    lease.release();
  }
});

test('a loop over more than the budget holds copies what does not fit, and a new working set takes over', (t) => {
  const { move, table } = setUp(t, { pinLimit: 64 * MiB });
  const large = fresh(80 * MiB);
  for (let round = 0; round < 2; round++) move(large);
  const { registrations } = table;
  for (const chunk of [MiB, MiB, 64 * KiB]) assert.ok(move(large, chunk) <= 30 * MiB);
  assert.ok(table.registrations - registrations <= 2);
  const small = fresh(40 * MiB);
  assert.deepEqual([move(small), move(small)], [0, 0]);
  const part = large.subarray(0, 40 * MiB);
  for (let round = 0; round < 20; round++) move(part);
  assert.equal(move(part), 0);
});

test('a loop over more buffers than the cache has entries still hits', (t) => {
  const { move, counters } = setUp(t);
  const buffers = Array.from({ length: MAX_ENTRIES + 500 }, () => fresh(100));
  const loop = () => buffers.forEach((bytes) => move(bytes));
  for (let round = 0; round < 3; round++) loop();
  const { hits } = counters;
  loop();
  assert.ok(counters.hits - hits > MAX_ENTRIES - 100, `${counters.hits - hits} hits`);
});

test('transferred buffers are let go as new ones come, or within seconds', (t) => {
  t.mock.timers.enable({ apis: ['setInterval'] });
  const { move, memory } = setUp(t);
  const kept = Array.from({ length: 200 }, () => fresh(MiB));
  for (const bytes of kept) {
    move(bytes);
    move(bytes);
    assert.equal(memory.cache.entries, 1);
    detach(bytes);
  }
  t.mock.timers.tick(1000);
  assert.equal(memory.cache.entries, 0);
});

test('the pool gives back the blocks of a burst', (t) => {
  t.mock.timers.enable({ apis: ['setInterval'] });
  const { chunks, budget } = setUp(t);
  const { used } = budget;
  const leases = Array.from({ length: 64 }, () => chunks.lease(fresh(64 * KiB), 0, 64 * KiB, 'once'));
  for (const lease of leases) lease.release();
  assert.ok(budget.used - used >= 63 * 64 * KiB && budget.used - used <= 64 * 64 * KiB);
  t.mock.timers.tick(2000);
  assert.equal(budget.used, used);
});

test('a pool that is refused again and again allocates once, and never lends a block twice', () => {
  const offered = new Set();
  let refusals = 50;
  const register = ({ buffer }) => (offered.add(buffer), refusals-- > 0 ? new Refusal() : {});
  const pool = new StagingPool({ register });
  while (refusals > 0) assert.equal(pool.take(MiB), undefined);
  assert.equal(offered.size, 1);
  assert.notEqual(pool.take(MiB).bytes.buffer, pool.take(MiB).bytes.buffer);
});

test('read-only memory is never copied into', (t) => {
  const { chunks } = setUp(t);
  const bytes = readOnlyBuffer(fresh(64 * KiB));
  assert.throws(() => chunks.lease(bytes, 0, 40 * KiB, 'staged'), coded('VERBS', { message: /read-only/ }));
  assert.equal(chunks.bytesOut, 0);
});

function pinner(t, options) {
  const made = setUp(t, options);
  const pins = new Pins(made.budget);
  pins.addCache(made.memory.cache);
  return { ...made, pins, pin: (bytes) => pins.pin([bytes], () => [made.memory]) };
}

test('pin registers long runs off the loop, once for all who ask, and halves what is refused', async (t) => {
  const { pin, move, table, memory } = pinner(t);
  const bytes = fresh(130 * MiB);
  const { registrations } = table;
  const pins = await Promise.all([pin(bytes), pin(bytes)]);
  assert.deepEqual([table.inBackground, table.registrations - registrations], [3, 3]);
  assert.equal(move(bytes.subarray(7)), 0);
  assert.equal(table.registrations - registrations, 3);
  for (const each of pins) {
    memory.cache.evict();
    assert.equal(memory.cache.entries, 130);
    each[Symbol.dispose]();
  }
  memory.cache.evict();
  assert.equal(memory.cache.entries, 0);

  table.largest = 5 * MiB;
  await pin(bytes);
  assert.ok(table.refusals > 0);
  assert.equal(memory.cache.entries, 130);
});

test('a pin that its device or its buffer does not outlast leaves nothing registered', async (t) => {
  for (const end of ['device', 'buffer']) {
    const { pins, memory, table } = pinner(t);
    const { used } = table;
    const bytes = fresh(8 * MiB);
    const pinned = pins.pin([bytes], () => (memory.closed ? assert.fail('closed') : [memory]));
    await undefined;
    assert.equal(table.inBackground, 1);
    if (end === 'device') memory.close();
    else detach(bytes);
    await assert.rejects(pinned, end === 'device' ? /closed/ : coded('BUFFER_CHANGED'));
    assert.equal(table.used, used);
  }
});

test('holding a slice touches only its own segments', async (t) => {
  const { pin, memory } = pinner(t);
  const slab = fresh(64 * MiB);
  const slices = Array.from({ length: 1024 }, (_, at) => slab.subarray(at * 64 * KiB, (at + 1) * 64 * KiB));
  const pins = [];
  for (const slice of slices) pins.push(await pin(slice));
  const entry = memory.cache.find(slab.buffer, 0, true);
  memory.cache.release(entry);
  const { mock } = t.mock.method(Object.getPrototypeOf(entry.region), 'repurpose');
  for (const each of pins) each[Symbol.dispose]();
  assert.equal(mock.callCount(), 64);
});

/** Takes buffers as link set-up does, which tries again after a refusal. */
async function connect(memory) {
  for (let tries = 0; ; tries++) {
    try {
      const buffers = ConnectionBuffers.take(memory.registrar, () => buffers.shrink());
      return buffers;
    } catch (error) {
      if (tries === 20) throw error;
      await sleep(tries < 2 ? 0 : 50);
    }
  }
}

test('nobody is refused while a connection of any context holds more than the least', async (t) => {
  const table = new AdapterTable({ capacity: 12e6, largest: 700e3 });
  const contexts = [0, 1, 2].map(() => memoryOn(table, { connected: false }));
  const held = [];
  t.after(() => [...held, ...contexts].forEach((each) => each.close()));
  const room = Math.floor(12e6 / (32 * KiB));
  while (held.length < room) held.push(await connect(contexts[Math.min(2, held.length >> 2)].memory));
  assert.ok(table.refusals > 0 && held.every(({ surplus }) => surplus === 0));
  assert.throws(() => ConnectionBuffers.take(contexts[0].memory.registrar), coded('PIN_LIMIT'));
});

test("a context's own limit is made good by its own connections alone", async (t) => {
  const table = new AdapterTable();
  const [tight, other] = [4 * MiB, 2 ** 30].map((pinLimit) =>
    memoryOn(table, { pinLimit, connected: false }),
  );
  const held = [await connect(other.memory), await connect(tight.memory)];
  t.after(() => [...held, tight, other].forEach((each) => each.close()));
  const { surplus } = held[1];
  while (held[1].surplus > 0) held.push(await connect(tight.memory));
  assert.ok(surplus > 0 && held[0].surplus > 0);
});

test('a link whose chunks have stalled is asked for their memory, but not at once', async (t) => {
  const table = new AdapterTable();
  const { memory, chunks, buffers, close } = memoryOn(table, { least: true });
  table.capacity = table.used + MiB;
  const lease = chunks.lease(fresh(MiB), 0, MiB, 'once');
  buffers.rebuild = t.mock.fn(() => lease.release());
  assert.throws(() => ConnectionBuffers.take(memory.registrar), coded('PIN_LIMIT'));
  await setImmediate();
  assert.equal(buffers.rebuild.mock.callCount(), 0);
  (await connect(memory)).close();
  assert.equal(buffers.rebuild.mock.callCount(), 1);
  close();
});

test("another thread's connection shrinks for a refused one", async (t) => {
  const worker = new Worker(new URL('fixtures/holding-worker.js', import.meta.url));
  t.after(() => worker.terminate());
  assert.ok((await once(worker, 'message'))[0] > 0);
  const { memory, close } = memoryOn(new AdapterTable({ capacity: 0 }), { connected: false });
  t.after(close);
  await sleep(50);
  assert.throws(() => ConnectionBuffers.take(memory.registrar), coded('PIN_LIMIT'));
  assert.deepEqual(await once(worker, 'message'), [0]);
});

test('with no descriptor to spare, limits are known, buffers are taken and chunks move', () =>
  startChild(new URL('fixtures/memory-without-descriptors.js', import.meta.url)).succeeded());
