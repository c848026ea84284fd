import assert from 'node:assert/strict';
import { getEventListeners } from 'node:events';
import { test } from 'node:test';
import { setTimeout as sleep } from 'node:timers/promises';
import { CompletionQueue, Device, MemoryRegion, ProtectionDomain, QueuePair } from 'pindown/verbs';
import { mallocBuffer, readOnlyBuffer } from '../faults/memory.js';
import { assertPattern, fillPattern, pattern } from '../support/pattern.js';
import { everyRight, loopback, openEnd, perform, remoteOf, succeeded } from '../support/verbs.js';

test('a gathered send scatters into a receive, with immediate data', async (t) => {
  const { domain, near, far } = loopback(t);
  const source = await domain.register(Buffer.from('..world..hello '));
  const bytes = Buffer.alloc(16, '-');
  const target = await domain.register(bytes.subarray(1));
  far.pair.postReceive({
    id: 2 ** 53 - 1,
    segments: [
      { region: target, length: 3 },
      { region: target, offset: 5 },
    ],
  });
  const segments = [
    { region: source, offset: 9 },
    { region: source, offset: 4, length: 0 },
    { region: source, offset: 2, length: 5 },
  ];
  const common = { status: 'IBV_WC_SUCCESS', length: 11, error: undefined };
  const { queuePair: sender, ...sent } = await perform(near, { id: 7, segments, immediate: 0xfedcba98 });
  const { queuePair: receiver, ...received } = await far.queue.wait();
  assert.deepEqual(sent, { ...common, id: 7, opcode: 'send', immediate: undefined });
  assert.deepEqual(received, { ...common, id: 2 ** 53 - 1, opcode: 'receive', immediate: 0xfedcba98 });
  assert.ok(sender === near.pair && receiver === far.pair);
  assert.equal(String(bytes), '-hel--lo world--');
});

test('a message may have no segments, and an immediate of 0 is not none', async (t) => {
  const { near, far } = loopback(t);
  far.pair.postReceive([{}, {}]);
  near.pair.postSend([{ immediate: 0 }, {}]);
  const [first, second] = [await succeeded(far.queue), await succeeded(far.queue)];
  assert.deepEqual([first.length, first.immediate, second.length, second.immediate], [0, 0, 0, undefined]);
});

test('each kind of memory can be written and read', async (t) => {
  const { domain, near, far } = loopback(t);
  const size = 65536;
  const kinds = [
    new ArrayBuffer(size),
    new SharedArrayBuffer(size),
    new DataView(new ArrayBuffer(size + 3), 3),
    new WebAssembly.Memory({ initial: 1 }).buffer,
    mallocBuffer(size),
  ];
  const bytes = Buffer.alloc(size);
  const local = await domain.register(bytes);
  for (const [round, memory] of kinds.entries()) {
    const remote = remoteOf(await domain.register(memory, { access: everyRight }));
    fillPattern(bytes, round);
    far.pair.postReceive({ id: round });
    near.pair.postSend({ opcode: 'write', segments: [local], remote, immediate: round + 100 });
    const { id, opcode, length, immediate } = await succeeded(far.queue);
    assert.deepEqual([id, opcode, length, immediate], [round, 'receiveWrite', size, round + 100]);
    await succeeded(near.queue);
    assertPattern(memory, size, round);

    fillPattern(memory, round + 50);
    assert.equal((await perform(near, { opcode: 'read', segments: [local], remote })).length, size);
    assertPattern(bytes, size, round + 50);
  }
});

test('read-only memory registers without write access, and says so otherwise', async (t) => {
  const { domain, near, far } = loopback(t);
  const source = readOnlyBuffer(pattern(8192));
  await assert.rejects(domain.register(source), { code: 'ERR_RDMA_VERBS', message: /EFAULT.*read-only/ });
  const bytes = Buffer.alloc(8192);
  far.pair.postReceive({ segments: [await domain.register(bytes)] });
  near.pair.postSend({ segments: [await domain.register(source, { access: [] })] });
  await succeeded(far.queue);
  assertPattern(bytes, 8192);
});

test('atomics return the old value, in all 64 bits', async (t) => {
  const { domain, near } = loopback(t);
  // As a double, this is a signalling NaN, which a careless copy would alter.
  const awkward = 0x7ff0000000000001n;
  const [counter, old] = [BigUint64Array.of(5n), new BigUint64Array(1)];
  const remote = remoteOf(await domain.register(counter, { access: ['remoteAtomic'] }));
  const segments = [await domain.register(old)];
  const steps = [
    [{ opcode: 'fetchAndAdd', add: -2n }, 5n, 3n],
    [{ opcode: 'compareAndSwap', compare: 4n, swap: 9n }, 3n, 3n],
    [{ opcode: 'compareAndSwap', compare: 3n, swap: awkward }, 3n, awkward],
    [{ opcode: 'compareAndSwap', compare: awkward, swap: 1n }, awkward, 1n],
  ];
  for (const [request, before, after] of steps) {
    await perform(near, { ...request, segments, remote });
    assert.deepEqual([old[0], counter[0]], [before, after]);
  }
});

test('a range outside its region is refused, and nothing of its chain is posted', async (t) => {
  const { device, domain, near, far } = loopback(t);
  const region = await domain.register(Buffer.alloc(4096).subarray(100, 200));
  const foreign = await new ProtectionDomain(device).register(Buffer.alloc(8));
  const closed = await domain.register(Buffer.alloc(8));
  closed.close();
  const refusals = [
    [{ region, offset: 96, length: 5 }, /Bytes 96 to 101 .* has 100 bytes/],
    [{ region, offset: 101 }, /Bytes 101 to 101/],
    [{ region, offset: 2 ** 53 - 1, length: 1 }, /has 100 bytes/],
    [foreign, /another protection domain/],
    [closed, /closed/],
  ];
  for (const [segment, message] of refusals) {
    const chain = [{ id: 1 }, { id: 1, segments: [segment] }];
    const expected = { name: 'RdmaError', code: 'ERR_RDMA_UNREGISTERED', message };
    assert.throws(() => near.pair.postSend(chain), expected);
    assert.throws(() => far.pair.postReceive(chain), expected);
  }
  far.pair.postReceive({ id: 2, segments: [region] });
  near.pair.postSend({ id: 2, segments: [region] });
  const { id, length } = await succeeded(far.queue);
  assert.deepEqual([id, length, (await succeeded(near.queue)).id], [2, 100, 2]);
});

test('a full queue refuses more, until a completion frees the unsignaled requests before it', async (t) => {
  const { near, far } = loopback(t, { sendDepth: 3 });
  for (let round = 0; round < 4; round++) {
    far.pair.postReceive([{}, {}, {}]);
    near.pair.postSend([{ signaled: false }, { signaled: false }, { id: round }]);
    assert.throws(() => near.pair.postSend({}), { code: 'ERR_RDMA_VERBS', message: /3 of 3.*"sendDepth"/ });
    assert.equal((await succeeded(near.queue)).id, round);
    assert.deepEqual(near.queue.poll(), []);
  }
});

test('poll takes at most what it is asked for, in order', async (t) => {
  const { near, far } = loopback(t, { sendDepth: 200, receiveDepth: 200 });
  const ids = Array.from({ length: 200 }, (_, id) => id);
  far.pair.postReceive(ids.map((id) => ({ id })));
  near.pair.postSend(ids.map((id) => ({ signaled: id === 199 })));
  await succeeded(near.queue);
  const batches = [far.queue.poll(1), far.queue.poll(), far.queue.poll(130)];
  assert.deepEqual(
    batches.map(({ length }) => length),
    [1, 64, 130],
  );
  const taken = batches.flat();
  while (taken.length < 200) taken.push(await far.queue.wait());
  assert.deepEqual(
    taken.map(({ id }) => id),
    ids,
  );
});

test('a failed completion names its status and likely cause, and what follows is flushed', async (t) => {
  const { domain, near } = loopback(t);
  const region = await domain.register(Buffer.alloc(8));
  const read = { opcode: 'read', segments: [region], remote: remoteOf(region) };
  near.pair.postSend([
    { ...read, id: 1, signaled: false },
    { ...read, id: 2 },
  ]);
  const [refused, flushed] = [await near.queue.wait(), await near.queue.wait()];
  assert.deepEqual([refused.id, refused.opcode, refused.status], [1, 'read', 'IBV_WC_REM_ACCESS_ERR']);
  assert.equal(refused.error.code, 'ERR_RDMA_VERBS');
  assert.match(refused.error.message, /read with id 1 .*IBV_WC_REM_ACCESS_ERR \(the remote key is wrong/);
  assert.deepEqual([flushed.id, flushed.status, flushed.length], [2, 'IBV_WC_WR_FLUSH_ERR', 0]);
});

test('a missing receive and a missing peer each fail a send', async (t) => {
  const unready = loopback(t, { connect: { rnrRetry: 1 } }).near;
  unready.pair.postSend({});
  assert.match((await unready.queue.wait()).error.message, /IBV_WC_RNR_RETRY_EXC_ERR .*no receive posted/);
  const { near, far } = loopback(t, { connect: { timeout: 10, retryCount: 1 } });
  far.pair.close();
  near.pair.postSend({});
  assert.match((await near.queue.wait()).error.message, /IBV_WC_RETRY_EXC_ERR .*did not answer/);
});

test('fail flushes outstanding work, and a closed pair leaves no completions', async (t) => {
  const { near, far } = loopback(t);
  far.pair.postReceive([{ id: 1 }, { id: 2 }]);
  far.pair.fail();
  const { id, opcode, status } = await far.queue.wait();
  assert.deepEqual([id, opcode, status], [1, 'receive', 'IBV_WC_WR_FLUSH_ERR']);
  far.pair.close();
  assert.deepEqual([...far.queue.poll(), ...near.queue.poll()], []);
});

test('an overrun completion queue says that completions were lost', async (t) => {
  const { device, domain } = loopback(t);
  const small = new CompletionQueue(device, { depth: 1 });
  const pair = new QueuePair(domain, { sendQueue: small });
  pair.connect(pair.endpoint);
  pair.postReceive(Array(100).fill({}));
  pair.postSend(Array(100).fill({}));
  // Taking completions too soon would prevent the overrun.
  await sleep(500);
  const drain = async () => {
    for (let taken = 0; taken < 200; taken++) await small.wait();
  };
  await assert.rejects(drain, { code: 'ERR_RDMA_VERBS', message: /IBV_EVENT_CQ_ERR.*"depth"/ });
});

test('an aborted wait loses no completion, and waits are served in order', async (t) => {
  const { near, far } = loopback(t);
  const [aborted, kept] = [new AbortController(), new AbortController()];
  const waits = [aborted, kept, {}].map(({ signal }) => far.queue.wait({ signal }));
  aborted.abort(new Error('enough'));
  await assert.rejects(waits[0], /enough/);
  await assert.rejects(far.queue.wait({ signal: aborted.signal }), /enough/);
  far.pair.postReceive([{ id: 1 }, { id: 2 }]);
  near.pair.postSend([{}, {}]);
  assert.deepEqual([(await waits[1]).id, (await waits[2]).id], [1, 2]);
  assert.deepEqual(getEventListeners(kept.signal, 'abort'), []);
});

test('a long run of ready completions lets the event loop turn', async (t) => {
  const { near, far } = loopback(t, { sendDepth: 400, receiveDepth: 400 });
  far.pair.postReceive(Array(400).fill({}));
  near.pair.postSend([...Array(399).fill({ signaled: false }), {}]);
  await succeeded(near.queue);
  let taken = 0;
  const takenAtTurn = new Promise((resolve) => setImmediate(() => resolve(taken)));
  for (; taken < 400; taken++) await succeeded(far.queue);
  assert.ok((await takenAtTurn) < 399);
});

test('misuse is refused by name', async (t) => {
  const { device, domain, near } = loopback(t);
  const region = await domain.register(Buffer.alloc(16));
  const fresh = openEnd(domain).pair;
  const other = loopback(t).near.queue;
  const [sendQueue, remote, send] = [
    near.queue,
    remoteOf(region),
    (request) => () => near.pair.postSend(request),
  ];
  const detached = new ArrayBuffer(8);
  structuredClone(detached, { transfer: [detached] });
  const cases = [
    [() => new Device('absent'), 'RdmaError', /no RDMA device named "absent". The devices are: \w/],
    [() => new Device(5), 'TypeError', /"name"/],
    [() => new ProtectionDomain({}), 'TypeError', /"device"/],
    [() => new MemoryRegion(domain, Buffer.alloc(8)), 'TypeError', /domain.register/],
    [() => new CompletionQueue(device, { depth: 0 }), 'RangeError', /"depth"/],
    [() => new QueuePair(domain), 'TypeError', /"sendQueue"/],
    [() => new QueuePair(domain, { sendQueue: other }), 'TypeError', /same Device/],
    [() => new QueuePair(domain, { sendQueue, depth: 1 }), 'TypeError', /"depth" is not an option/],
    [() => new QueuePair(domain, { sendQueue, port: 99 }), 'RangeError', /"port"/],
    [() => new QueuePair(domain, { sendQueue, gidIndex: 255 }), 'RangeError', /only these GIDs: 0/],
    [() => domain.register(new ArrayBuffer(8, { maxByteLength: 16 })), 'TypeError', /resizable/],
    [() => domain.register(detached), 'TypeError', /detached/],
    [() => domain.register(Buffer.alloc(0)), 'RangeError', /empty/],
    [() => domain.register(Buffer.alloc(8), { access: ['write'] }), 'TypeError', /"access"/],
    [() => fresh.postSend({}), 'RdmaError', /connect\(\) first/],
    [() => fresh.connect(), 'TypeError', /"remote.number"/],
    [() => fresh.connect({ ...fresh.endpoint, mtu: 1500 }), 'RangeError', /"remote.mtu"/],
    [() => fresh.connect({ ...fresh.endpoint, gid: 'host' }), 'TypeError', /IPv6 address/],
    [() => near.pair.connect(fresh.endpoint), 'RdmaError', /only once/],
    [() => near.queue.poll(0), 'RangeError', /"most"/],
    [send(region), 'TypeError', /segments: \[region\]/],
    [send({ remote }), 'TypeError', /"remote" is not an option/],
    [
      send({ opcode: 'write', remote: { key: 1, address: 4096 } }),
      'TypeError',
      /"remote.address" must be a bigint/,
    ],
    [send({ opcode: 'fetchAndAdd', remote, add: 1n, segments: [region] }), 'RangeError', /8 bytes/],
    [send({ immediate: 2 ** 32 }), 'RangeError', /"immediate"/],
    [send({ segments: [{ region, offset: -1 }] }), 'RangeError', /"offset"/],
    [send({ segments: [Buffer.alloc(8)] }), 'TypeError', /"segment"/],
    [send({ segments: Array(100).fill(region) }), 'RangeError', /"segments"/],
  ];
  for (const [misuse, name, message] of cases) {
    await assert.rejects(async () => misuse(), { name, message }, String(message));
  }
});
