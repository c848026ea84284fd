// The cache, pins and the budget, against the kernel's count and the preloaded library's.
import assert from 'node:assert/strict';
import { createContext } from 'pindown';
import { CompletionQueue, Device, ProtectionDomain, QueuePair } from 'pindown/verbs';
import { faults } from '../faults/faults.js';
import { mappedBuffer } from '../faults/memory.js';
import { KiB, MiB, coded, connected, transfer, withPair } from '../support/connected.js';
import { faultTest } from '../support/memory.js';
import { assertPattern, fillPattern, pattern } from '../support/pattern.js';
import { vmPin } from '../support/resources.js';
import { another, landing, moveBothWays } from '../support/transfers.js';

async function refusesUnregisteredRanges() {
  const device = new Device();
  try {
    const domain = new ProtectionDomain(device);
    const queue = new CompletionQueue(device);
    const pair = new QueuePair(domain, { sendQueue: queue });
    pair.connect(pair.endpoint);
    const region = await domain.register(pattern(64 * KiB).subarray(0, 8192));
    const { sends } = faults.observed();
    assert.throws(
      () => pair.postSend([{ segments: [region] }, { segments: [{ region, offset: 4096, length: 8192 }] }]),
      coded('UNREGISTERED', { message: /4096 to 12288/ }),
    );
    assert.equal(faults.observed().sends, sends);
  } finally {
    device.close();
  }
}

async function closesQuietlyInFlight() {
  const { near, far, nearContext, dispose } = await connected({ cache: false });
  const into = Buffer.alloc(24 * MiB);
  const ended = Promise.all([
    assert.rejects(near.send(pattern(into.length)), coded('CLOSED')),
    assert.rejects(far.receive({ into }), coded('PEER_LOST')),
  ]);
  await landing(into);
  await nearContext[Symbol.asyncDispose]();
  await ended;
  await dispose();
  const { registrations, deregistrations } = faults.observed();
  assert.equal(deregistrations, registrations);
}

faultTest('bogus page', async (t) => {
  const printed = t.mock.method(process.stderr, 'write');
  await refusesUnregisteredRanges();
  await closesQuietlyInFlight();
  assert.equal(printed.mock.callCount(), 0);
});

faultTest('a reused buffer is a hit, with no copy and no registration, and VmPin agrees', () =>
  withPair({}, async ({ near, far, nearContext, farContext }) => {
    const contexts = [nearContext, farContext];
    const unseenByKernel = () => nearContext.stats().pinnedBytes + farContext.stats().pinnedBytes - vmPin();
    const queues = unseenByKernel();
    assert.ok(Math.abs(queues) <= 128 * KiB);

    const size = 4 * MiB + 5;
    const [data, into] = [Buffer.alloc(size + 77).subarray(77), Buffer.alloc(size)];
    await transfer(near, far, fillPattern(data), { into });
    const { registrations } = faults.observed();
    const before = contexts.map((context) => context.stats().cache);
    await transfer(near, far, fillPattern(data, 1), { into });
    assertPattern(into, size, 1);
    assert.equal(faults.observed().registrations, registrations);
    for (const [index, context] of contexts.entries()) {
      const { cache, bytes } = context.stats();
      assert.ok(cache.hits >= before[index].hits + 5 && cache.bytes >= size);
      assert.deepEqual([cache.misses, cache.entries, bytes.copied], [before[index].misses, 5, 0]);
    }
    assert.equal(unseenByKernel(), queues);

    nearContext.evict(into);
    assert.equal(nearContext.stats().cache.entries, 5);
    nearContext.evict(data);
    farContext.evict();
    for (const context of contexts) assert.equal(context.stats().cache.bytes, 0);
    assert.equal(unseenByKernel(), queues);
    await Promise.all(contexts.map((context) => context.close()));
    assert.equal(vmPin(), 0);
  }),
);

for (const cache of [true, false]) {
  faultTest(`a pin holds until it is disposed of, with cache: ${cache}`, () =>
    withPair({ cache }, async ({ near, far, nearContext, farContext }) => {
      const [data, into] = [pattern(3 * MiB), Buffer.alloc(3 * MiB)];
      const pins = await Promise.all([nearContext.pin(data), nearContext.pin(data), farContext.pin(into)]);
      const [{ registrations }, pinned] = [faults.observed(), vmPin()];
      pins[0][Symbol.dispose]();
      pins[0][Symbol.dispose]();
      nearContext.evict();
      farContext.evict(into);
      await transfer(near, far, data, { into });
      assertPattern(into, 3 * MiB);
      assert.deepEqual([faults.observed().registrations, vmPin()], [registrations, pinned]);

      for (const pin of pins) pin[Symbol.dispose]();
      assert.equal(nearContext.stats().cache.entries, cache ? 3 : 0);
      nearContext.evict();
      farContext.evict();
      assert.ok(vmPin() <= pinned - 6 * MiB);
    }),
  );
}

faultTest('pin needs no connection, evicts, and rejects what is over the limit', async () => {
  const context = createContext({ pinLimit: 4 * MiB });
  const overLimit = coded('PIN_LIMIT', { message: /pinLimit is 4194304 bytes.*Raise pinLimit/ });
  const first = await context.pin(mappedBuffer(3 * MiB));
  assert.deepEqual([context.stats().pinnedBytes, vmPin()], [3 * MiB, 3 * MiB]);
  for (const size of [2 * MiB, 64 * MiB]) await assert.rejects(context.pin(mappedBuffer(size)), overLimit);
  await assert.rejects(context.pin(new ArrayBuffer(8, { maxByteLength: 16 })), TypeError);
  assert.equal(vmPin(), 3 * MiB);
  first[Symbol.dispose]();
  const second = await context.pin(mappedBuffer(4 * MiB));
  assert.equal(vmPin(), 4 * MiB);
  await context.close();
  assert.equal(vmPin(), 0);
  second[Symbol.dispose]();
  await assert.rejects(context.pin(mappedBuffer(MiB)), coded('CLOSED'));
});

faultTest('pinLimit bounds what the kernel counts, while connections come and transfer', async () => {
  const pinLimit = 3 * MiB;
  await withPair({ pinLimit }, async (pair) => {
    let peak = 0;
    const sampler = setInterval(() => (peak = Math.max(peak, vmPin())), 5);
    const moves = [];
    for (let round = 0; round < 4; round++) moves.push(moveBothWays(await another(pair), 3 * MiB, round));
    await Promise.all(moves).finally(() => clearInterval(sampler));
    assert.ok(peak > MiB && peak <= 2 * pinLimit, `${peak} bytes were pinned`);
    assert.equal(pair.nearContext.stats().pinLimit, pinLimit);
  });
  await assert.rejects(connected({ pinLimit: 4096 }), coded('PIN_LIMIT', { message: /pinLimit is 4096/ }));
});

faultTest('a large pin and a large transfer leave timers their turns', () =>
  withPair({}, async ({ near, far, nearContext }) => {
    const data = pattern(48 * MiB);
    // The levels that a timer sees show how finely the work is cut, whatever the machine's speed.
    async function levelsSeen(work, level) {
      const levels = new Set();
      const timer = setInterval(() => levels.add(level()), 1);
      await work().finally(() => clearInterval(timer));
      return levels.size;
    }
    const whilePinning = await levelsSeen(
      () => nearContext.pin(data),
      () => nearContext.stats().cache.entries,
    );
    const whileSending = await levelsSeen(
      () => transfer(near, far, data),
      () => nearContext.stats().cache.hits,
    );
    assert.ok(whilePinning >= 2 && whileSending >= 2, `${whilePinning} and ${whileSending} turns`);
  }),
);
