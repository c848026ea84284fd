// The parts of the addon that need no device, and what a user is told when it cannot be built or loaded.
import assert from 'node:assert/strict';
import { once } from 'node:events';
import { cpSync, mkdirSync, readFileSync, symlinkSync, writeFileSync } from 'node:fs';
import { connect, createServer } from 'node:net';
import { join } from 'node:path';
import { test } from 'node:test';
import { setTimeout as sleep } from 'node:timers/promises';
import { Worker } from 'node:worker_threads';
import { addon } from '../../dist/binding/addon.js';
import { explainStatus } from '../../dist/binding/status.js';
import { root, run, temporaryFolder } from '../../scripts/shell.js';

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
  assert.ok(socketActivity(fd).silence < performance.now() - tuned);
  assert.throws(() => tuneSocket(2 ** 30, 1, 0), { code: 'EBADF', syscall: 'setsockopt' });
});

test('a status has a name and a cause, even an unknown one', () => {
  assert.equal(explainStatus(13), 'IBV_WC_RNR_RETRY_EXC_ERR (the peer had no receive posted)');
  assert.match(explainStatus(999), /^IBV_WC_999 \(.+\)$/);
});

test('a missing or broken binary says how to mend it', () => {
  const folder = temporaryFolder();
  for (const name of ['package.json', 'dist'])
    cpSync(join(root, name), join(folder, name), { recursive: true });
  symlinkSync(join(root, 'node_modules'), join(folder, 'node_modules'));
  writeFileSync(join(folder, 'use.js'), "import { Device } from 'pindown/verbs'; new Device();");
  const use = () => run(process.execPath, [join(folder, 'use.js')]);
  assert.throws(use, /has not been built.*npm rebuild pindown.*allowScripts.*pnpm approve-builds/);

  const binary = 'build/Release/pindown.node';
  mkdirSync(join(folder, 'build/Release'), { recursive: true });
  writeFileSync(join(folder, binary), 'not a library');
  assert.throws(use, /did not load .*another system.*npm rebuild pindown/);

  const needingAbsentLibrary = readFileSync(join(root, binary), 'latin1').replaceAll(
    'libibverbs.so.1',
    'libibverbs.so.9',
  );
  writeFileSync(join(folder, binary), needingAbsentLibrary, 'latin1');
  assert.throws(use, /needs libibverbs.*apt install libibverbs1.*dnf install libibverbs/);
});

test('the install stops with the apt and dnf lines when a header or the compiler is missing', () => {
  const check = (env) => () => run(process.execPath, ['scripts/check-headers.js'], { env });
  assert.equal(check({})(), '');
  assert.throws(
    check({ CPPFLAGS: '-nostdinc' }),
    /without infiniband\/verbs.h and xxhash.h.*apt install .*libxxhash-dev.*dnf install .*xxhash-devel/s,
  );
  assert.throws(check({ CXX: 'no-such-compiler' }), /without a C\+\+ compiler/);
});
