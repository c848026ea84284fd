// The addon itself, below the checks that TypeScript makes.
import assert from 'node:assert/strict';
import { test } from 'node:test';
import { setImmediate as nextTurn } from 'node:timers/promises';
import { Access, CompletionCell, addon } from '../../dist/binding/addon.js';
import { Opcode, SendFlag, WorkList } from '../../dist/binding/work-list.js';
import { collectUntil } from '../support/collect.js';
import { assertPattern, pattern } from '../support/pattern.js';
import { leakFree, openDescriptors, vmPin } from '../support/resources.js';

const { Device, ProtectionDomain, CompletionQueue, QueuePair, deviceNames } = addon();
const shape = { port: 1, sendDepth: 4, receiveDepth: 4, maxSegments: 2, maxInline: 64, access: 0 };
const badNumbers = [NaN, -1, 0.5, Infinity, -Infinity, 2 ** 53, 2 ** 64];
const badValues = [...badNumbers, undefined, null, '1', 1n, {}, [], Symbol('bad'), () => 1];
const isMisuse = (error) => error instanceof TypeError || error instanceof RangeError;
const isDeviceOpen = () => openDescriptors().some((target) => target.includes('infiniband'));

/** One queue pair, connected to itself. */
function open(t, changes) {
  const device = new Device(deviceNames()[0]);
  const domain = new ProtectionDomain(device);
  const queue = new CompletionQueue(device, 16, 42);
  const pair = new QueuePair(domain, queue, queue, { ...shape, ...changes });
  const bytes = Buffer.alloc(4096);
  const region = domain.register(bytes, Access.localWrite);
  const [{ lid, gids }] = device.query().ports;
  const { gid, index } = gids.at(-1);
  const route = {
    ...{ remoteNumber: pair.number, remoteLid: lid, remoteGid: gid, gidIndex: index, mtu: 1024 },
    ...{ localSequence: 1, remoteSequence: 1, trafficClass: 0, serviceLevel: 0 },
    ...{ timeout: 18, retryCount: 6, rnrRetry: 7, readsInitiated: 1, readsServed: 1 },
  };
  pair.connect(route);
  const objects = [device, domain, queue, pair, region];
  const close = () => objects.forEach((object) => object.close());
  t?.after(close);
  return { device, domain, queue, pair, region, bytes, route, objects, close };
}

function postExchange({ pair, region }, length = 8) {
  const list = new WorkList();
  list.add(1);
  list.segment(region.id, 2048, 2048);
  pair.postReceive(list.cells, list.take());
  list.add(2, Opcode.send, SendFlag.inline);
  list.segment(region.id, 0, length);
  pair.postSend(list.cells, list.take());
}

async function nextCompletion(queue) {
  const cells = new Float64Array(CompletionCell.cells);
  while (queue.poll(cells) === 0) await nextTurn();
  return [CompletionCell.id, CompletionCell.status, CompletionCell.length].map((cell) => cells[cell]);
}

test('every argument is checked', async (t) => {
  const { device, domain, queue, pair, bytes, route } = open(t);
  const cells = new Float64Array(16);
  const calls = [
    (bad) => new ProtectionDomain(bad),
    (bad) => new CompletionQueue(device, bad, 0),
    (bad) => new CompletionQueue(device, 1, bad),
    (bad) => new QueuePair(domain, bad, queue, shape),
    (bad) => new QueuePair(domain, queue, queue, bad),
    (bad) => domain.register(bad, 0),
    (bad) => domain.register(bytes, bad),
    (bad) => device.keepAlive(bad),
    (bad) => pair.postSend(bad, 0),
    (bad) => pair.postReceive(cells, bad),
    ...Object.keys(shape).map(
      (key) => (bad) => new QueuePair(domain, queue, queue, { ...shape, [key]: bad }),
    ),
    ...Object.keys(route).map((key) => (bad) => pair.connect({ ...route, [key]: bad ?? null })),
  ];
  for (const call of calls) for (const bad of badValues) assert.throws(() => call(bad), isMisuse);
  assert.throws(() => device.watch(1, 2), TypeError);
  assert.throws(() => pair.postSend(cells, 17), RangeError);
  assert.throws(() => pair.postSend(new Float32Array(16), 0), TypeError);
  assert.throws(
    () => domain.register(new Uint8Array(new ArrayBuffer(8, { maxByteLength: 9 })), 0),
    TypeError,
  );
  assert.throws(() => domain.registerInBackground(new Uint8Array(0), 0), RangeError);
  await assert.rejects(domain.registerInBackground(bytes, Access.remoteWrite), { code: 'EINVAL' });
  assert.throws(() => new Device('absent'), { code: 'ENODEV', errno: -19, syscall: 'ibv_open_device' });
});

test('an object of one class cannot pass for another', (t) => {
  const { device, domain, queue, pair, region } = open(t);
  const disguised = Reflect.construct(ProtectionDomain, [device], CompletionQueue);
  t.after(() => domain.close.call(disguised));
  for (const impostor of [domain, region, disguised, Object.create(queue), new Proxy(queue, {})]) {
    assert.throws(() => new QueuePair(domain, impostor, queue, shape), TypeError);
    assert.throws(() => queue.poll.call(impostor, new Float64Array(7)), TypeError);
  }
  assert.throws(() => ProtectionDomain.call(pair, device), TypeError);
  assert.throws(() => new region.constructor().close(), Error);
});

test('every cell of a work list is checked, and a refused list posts nothing', async (t) => {
  const opened = open(t);
  const { pair, queue, region } = opened;
  const list = new WorkList();
  list.add(9, Opcode.writeWithImmediate, SendFlag.signaled | SendFlag.inline);
  list.segment(region.id, 0, 8);
  const good = list.cells.slice(0, list.take());
  const post = (...cells) => pair.postSend(Float64Array.from(cells), cells.length);
  // All but the three cells that hold 64-bit integers.
  for (const cell of [0, 1, 2, 3, 4, 5, 9, 10, 11]) {
    for (const bad of badNumbers) assert.throws(() => post(...good, ...good.with(cell, bad)), RangeError);
  }
  for (let cut = 1; cut < good.length; cut++) assert.throws(() => post(...good.slice(0, cut)), /middle/);
  assert.throws(() => post(...good.with(10, 4090)), {
    code: 'ERR_RDMA_UNREGISTERED',
    message: /4090 to 4098/,
  });
  assert.throws(
    () =>
      post(
        ...Array(1000)
          .fill([...good])
          .flat(),
      ),
    { code: 'ENOMEM' },
  );

  postExchange(opened);
  assert.deepEqual(await nextCompletion(queue), [1, 0, 8]);
});

test('a refused poll loses no completion', async (t) => {
  const opened = open(t);
  postExchange(opened);
  await assert.rejects(async () => {
    while (opened.queue.poll([]) === 0) await nextTurn();
  }, TypeError);
  assert.equal(opened.queue.poll(new Float64Array(CompletionCell.cells - 1)), 0);
  assert.deepEqual(await nextCompletion(opened.queue), [1, 0, 8]);
});

test('a device that refuses the inline size still gives a pair, which ignores the flag', async (t) => {
  const opened = open(t, { maxInline: 60000 });
  assert.ok(opened.pair.maxInline < 2000);
  pattern(2000).copy(opened.bytes);
  postExchange(opened, 2000);
  assert.deepEqual(await nextCompletion(opened.queue), [1, 0, 2000]);
  assertPattern(opened.bytes.subarray(2048, 4048), 2000);
});

test('a getter may close everything in the middle of a call', () => {
  const { domain, queue, close } = open();
  const treacherous = Object.defineProperty({ ...shape }, 'port', { get: () => (close(), 1) });
  const survivor = new QueuePair(domain, queue, queue, treacherous);
  assert.equal(isDeviceOpen(), true);
  survivor.close();
  assert.equal(isDeviceOpen(), false);
});

test('a callback may close everything, and its microtasks still run', async () => {
  const opened = open();
  const outcome = new Promise((resolve) => {
    opened.device.watch((queueId) => {
      opened.close();
      resolve([queueId, isDeviceOpen()]);
    }, assert.fail);
  });
  opened.device.keepAlive(true);
  opened.queue.arm();
  postExchange(opened);
  assert.deepEqual(await outcome, [42, false]);
});

test('what a callback throws is an uncaught exception, and watching goes on', async (t) => {
  const opened = open(t);
  let thrown;
  opened.device.watch(() => {
    throw thrown;
  }, assert.fail);
  opened.device.keepAlive(true);
  t.after(() => process.setUncaughtExceptionCaptureCallback(null));
  for (thrown of [new Error('from the callback'), 'not an object']) {
    process.setUncaughtExceptionCaptureCallback(null);
    const caught = new Promise((resolve) => process.setUncaughtExceptionCaptureCallback(resolve));
    opened.queue.arm();
    postExchange(opened);
    assert.equal(await caught, thrown);
    await nextCompletion(opened.queue);
  }
});

test(
  'objects may be closed or collected in any order, with work outstanding',
  leakFree(async () => {
    for (let first = 0; first < 5; first++) {
      for (const step of [1, 2, 3, 4]) {
        const opened = open();
        postExchange(opened);
        for (let index = 0; index < 5; index++) opened.objects[(first + index * step) % 5].close();
        assert.deepEqual([isDeviceOpen(), vmPin()], [false, 0]);
      }
    }
    for (let closed = 0; closed < 5; closed++) {
      ((opened) => {
        postExchange(opened);
        opened.objects[closed].close();
      })(open());
    }
    assert.equal(isDeviceOpen(), true);
    await collectUntil(() => !isDeviceOpen());
  }),
);
