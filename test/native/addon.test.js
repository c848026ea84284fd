// The parts of the addon that need no device.
import assert from 'node:assert/strict';
import { once } from 'node:events';
import { connect, createServer } from 'node:net';
import { test } from 'node:test';
import { setTimeout as sleep } from 'node:timers/promises';
import { Worker } from 'node:worker_threads';
import { addon } from '../../dist/binding/addon.js';
import { explainStatus } from '../../dist/binding/status.js';

const { chargePinned, pinnedByProcess, socketActivity, tuneSocket } = addon();

test("threads share the count of pinned bytes, and a worker's part goes when it ends", async () => {
  const source = `import(${JSON.stringify(import.meta.resolve('../../dist/binding/addon.js'))}).then(({ addon }) => {
    require('node:worker_threads').parentPort.postMessage([700, 1].map((bytes) => addon().chargePinned(bytes, 1000)));
    setInterval(() => {}, 1000);
  })`;
  assert.equal(chargePinned(300, Infinity), true);
  const worker = new Worker(source, { eval: true });
  assert.deepEqual(await once(worker, 'message'), [[true, false]]);
  assert.equal(chargePinned(-100, 0), true);
  assert.equal(pinnedByProcess(), 900);
  await worker.terminate();
  assert.equal(pinnedByProcess(), 200);
  for (const bad of [NaN, 0.5, Infinity]) assert.throws(() => chargePinned(bad, Infinity), RangeError);
  assert.throws(() => chargePinned(1, NaN), TypeError);
});

test('a tuned socket hears from an idle peer', async (t) => {
  const server = createServer().listen(0, '127.0.0.1');
  await once(server, 'listening');
  const socket = connect(server.address().port, '127.0.0.1');
  await once(socket, 'connect');
  t.after(() => {
    socket.destroy();
    server.close();
  });
  const { fd } = socket._handle;
  const before = socketActivity(fd);
  await sleep(200);
  assert.ok(socketActivity(fd).silence >= 100);
  tuneSocket(fd, 1, 5000);
  const tuned = performance.now();
  while (socketActivity(fd).segments === before.segments) await sleep(50);
  // Had the probe not ended the silence, it would be 200 ms longer than this wait.
  assert.ok(socketActivity(fd).silence < performance.now() - tuned + 100);
  assert.throws(() => tuneSocket(2 ** 30, 1, 0), { code: 'EBADF', syscall: 'setsockopt' });
});

test('a status has a name and a cause, even an unknown one', () => {
  assert.equal(explainStatus(13), 'IBV_WC_RNR_RETRY_EXC_ERR (the peer had no receive posted)');
  assert.match(explainStatus(999), /^IBV_WC_999 \(.+\)$/);
});
