// The kinds of memory that JavaScript has, and what it can do to them during a transfer.
import assert from 'node:assert/strict';
import { execFileSync } from 'node:child_process';
import { once } from 'node:events';
import { mkdtempSync, readFileSync, rmSync, writeFileSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { Worker } from 'node:worker_threads';
import { addressOf, fileBuffer, mallocBuffer, readOnlyBuffer } from '../faults/memory.js';
import { collectUntil } from '../support/collect.js';
import { KiB, MiB, coded, transfer } from '../support/connected.js';
import { pairTest } from '../support/memory.js';
import { assertPattern, fillPattern, pattern } from '../support/pattern.js';
import { landing, move } from '../support/transfers.js';

const LONG = 16 * MiB;

pairTest('a new buffer at the address of a collected one is a miss', async ({ near, far, farContext }) => {
  const size = 64 * MiB;
  const data = pattern(size);
  const addresses = new Set();
  async function receiveIntoNewBuffer(round) {
    const into = Buffer.alloc(size);
    await transfer(near, far, fillPattern(data, round), { into });
    assertPattern(into, size, round);
    return addressOf(into);
  }
  for (let round = 0; addresses.size === round; round++) {
    assert.ok(round < 8, 'no address was used twice');
    addresses.add(await receiveIntoNewBuffer(round));
    await collectUntil(() => farContext.stats().cache.entries === 0);
  }
  assert.equal(farContext.stats().cache.hits, 0);
});

function shrinkAndRegrow(buffer) {
  const size = buffer.byteLength;
  buffer.resize(0);
  buffer.resize(size);
}
const resizable = (size) => new Uint8Array(new ArrayBuffer(size, { maxByteLength: size }), 0, size);

pairTest('a resizable buffer may shrink and regrow between transfers', async ({ near, far, farContext }) => {
  const [data, into] = [resizable(MiB), resizable(MiB)];
  for (let round = 0; round < 2; round++) {
    await transfer(near, far, fillPattern(data, round), { into });
    assertPattern(into, MiB, round);
    for (const { buffer } of [data, into]) shrinkAndRegrow(buffer);
  }
  const { cache, verification } = farContext.stats();
  assert.deepEqual([cache.entries, verification.mismatches], [0, 0]);
});

async function giveToWorker(buffer) {
  const worker = new Worker('', { eval: true, workerData: buffer, transferList: [buffer] });
  await once(worker, 'exit');
}

const changes = {
  'shrinks and regrows': () => {
    const bytes = resizable(LONG);
    return { bytes, change: () => shrinkAndRegrow(bytes.buffer) };
  },
  shrinks: () => {
    const bytes = resizable(LONG);
    return { bytes, change: () => bytes.buffer.resize(100) };
  },
  'goes to a worker that ends': () => {
    const bytes = new Uint8Array(LONG);
    return { bytes, change: () => giveToWorker(bytes.buffer) };
  },
  'is detached and collected': () => {
    const bytes = new Uint8Array(LONG);
    const change = () => {
      structuredClone(bytes.buffer, { transfer: [bytes.buffer] });
      globalThis.gc();
    };
    return { bytes, change };
  },
  'is WebAssembly memory that grows': () => {
    const memory = new WebAssembly.Memory({ initial: LONG / (64 * KiB) });
    return { bytes: new Uint8Array(memory.buffer), change: () => memory.grow(1) };
  },
};

for (const [what, make] of Object.entries(changes)) {
  pairTest(`a buffer that ${what} in mid-flight gives BUFFER_CHANGED`, async ({ near, far }) => {
    const target = make();
    const receiveRefused = Promise.all([
      assert.rejects(far.receive({ into: target.bytes }), coded('BUFFER_CHANGED')),
      assert.rejects(near.send(pattern(LONG)), coded('CANCELLED')),
    ]);
    await landing(target.bytes);
    await Promise.all([target.change(), receiveRefused]);

    const [source, into] = [make(), Buffer.alloc(LONG)];
    const received = far.receive({ into });
    const sendRefused = assert.rejects(near.send(fillPattern(source.bytes)), coded('BUFFER_CHANGED'));
    await landing(into);
    await Promise.all([source.change(), sendRefused]);
    await near.send(pattern(MiB, 1));
    assertPattern((await received).data, MiB, 1);
  });
}

pairTest('shared WebAssembly memory may grow in mid-flight', async ({ near, far }) => {
  const memory = new WebAssembly.Memory({ initial: LONG / (64 * KiB), maximum: 1024, shared: true });
  const into = new Uint8Array(memory.buffer);
  const moved = transfer(near, far, pattern(LONG), { into });
  await landing(into);
  memory.grow(16);
  await moved;
  assertPattern(new Uint8Array(memory.buffer, 0, LONG), LONG);
});

for (const cache of [true, false]) {
  const name = `views that share pages leave their neighbours alone, with cache: ${cache}`;
  pairTest(name, { cache, eagerLimit: 0 }, async ({ near, far }) => {
    const sizes = [1, 100, 4097, 20_001, 70_003, MiB + 1, 9000];
    const whole = Buffer.alloc(2 * MiB, 0xee);
    const expected = Buffer.from(whole);
    let at = 0;
    const moves = sizes.map((size) => {
      const start = at + 3;
      at = start + size;
      const data = fillPattern(expected.subarray(start, at), size);
      return transfer(near, far, data, { into: whole.subarray(start, at) });
    });
    await Promise.all(moves);
    assert.ok(whole.equals(expected));

    const pooled = Array.from({ length: 9 }, () => Buffer.allocUnsafe(301).fill(0xee));
    assert.ok(new Set(pooled.map(({ buffer }) => buffer)).size <= 2);
    await transfer(near, far, fillPattern(pooled[1]), { into: pooled[4] });
    for (const [index, each] of pooled.entries()) {
      assert.deepEqual(each, index === 1 || index === 4 ? pattern(301) : Buffer.alloc(301, 0xee));
    }
  });
}

pairTest('children spawned in mid-flight change nothing, and inherit no device', async ({ near, far }) => {
  const into = Buffer.alloc(LONG);
  const data = pattern(LONG);
  const moved = transfer(near, far, data, { into });
  await landing(into);
  for (let count = 0; count < 3; count++) {
    const descriptors = execFileSync('ls', ['-l', '/proc/self/fd'], { encoding: 'utf8' });
    assert.match(descriptors, /\/proc\/\d+\/fd/);
    assert.doesNotMatch(descriptors, /infiniband/);
  }
  await moved;
  assertPattern(into, LONG);
});

pairTest('read-only pages can be sent, and a read-only "into" is refused', async (pair) => {
  const { near, far, nearContext } = pair;
  const data = readOnlyBuffer(pattern(2 * MiB));
  assertPattern((await transfer(near, far, data)).data, 2 * MiB);
  assert.equal(nearContext.stats().bytes.copied, 0);

  const sent = assert.rejects(far.send(pattern(2 * MiB, 1)), coded('CANCELLED'));
  await assert.rejects(near.receive({ into: data }), ({ code, message }) => {
    assert.doesNotMatch(message, /memlock/i);
    return code === 'ERR_RDMA_VERBS' && message.includes('read-only');
  });
  await sent;
  await move(far, near, MiB);
});

pairTest('external buffers and mapped files work at both ends', async ({ near, far }, t) => {
  const folder = mkdtempSync(join(tmpdir(), 'pindown-'));
  t.after(() => rmSync(folder, { recursive: true }));
  const size = 2 * MiB + 9;
  const [source, target] = ['source', 'target'].map((name) => join(folder, name));
  writeFileSync(source, pattern(size));
  writeFileSync(target, Buffer.alloc(size));
  const external = mallocBuffer(size);
  await transfer(near, far, fileBuffer(source), { into: external });
  await transfer(far, near, external, { into: fileBuffer(target) });
  assertPattern(readFileSync(target), size);
});
