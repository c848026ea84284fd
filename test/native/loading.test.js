// Which binary is loaded, and what a user is told when none can be loaded or built.
import assert from 'node:assert/strict';
import fs from 'node:fs';
import { dirname, join } from 'node:path';
import { test } from 'node:test';
import { root, run, temporaryFolder } from '../../scripts/shell.js';

const built = 'build/Release';
const prebuilt = `prebuilds/linux-${process.arch}`;

/** A copy of the package with no binary. */
function copyPackage() {
  const folder = temporaryFolder();
  const filter = (path) => !path.endsWith('.compiler');
  for (const name of ['package.json', 'dist'])
    fs.cpSync(join(root, name), join(folder, name), { recursive: true, filter });
  fs.symlinkSync(join(root, 'node_modules'), join(folder, 'node_modules'));
  return folder;
}

function write(path, text) {
  fs.mkdirSync(dirname(path), { recursive: true });
  fs.writeFileSync(path, text, 'latin1');
}

/** Copies both binaries. A `name` in them becomes one of the same length that this host lacks. */
function addBinaries(folder, name = '', absentName = '') {
  for (const file of ['pindown.node', 'pindown_tcp.node']) {
    const binary = fs.readFileSync(join(root, built, file), 'latin1');
    if (file === 'pindown.node') assert.ok(binary.includes(name));
    write(join(folder, file), name ? binary.replaceAll(name, absentName) : binary);
  }
}

const evaluate = (cwd, source) => run(process.execPath, ['--input-type=module'], { cwd, input: source });

function load(folder, preamble = '') {
  const source = `${preamble}
    const { addon, missingLibibverbs } = await import('./dist/binding/addon.js');
    try {
      console.log(JSON.stringify({ whole: 'Device' in addon(), missing: missingLibibverbs() }));
    } catch ({ code, message }) {
      console.log(JSON.stringify({ failure: code + ' ' + message }));
    }`;
  return JSON.parse(evaluate(folder, source));
}

test('a missing or broken binary says how to mend it', () => {
  const folder = copyPackage();
  assert.match(
    load(folder).failure,
    /^ERR_RDMA_VERBS .*has not been built.*npm rebuild pindown.*allowScripts.*pnpm approve-builds/,
  );
  write(join(folder, built, 'pindown.node'), 'not a library');
  assert.match(load(folder).failure, /did not load .*another system.*npm rebuild pindown/);
});

test('the prebuilt binary serves until there is a build from source, which wins', () => {
  const folder = copyPackage();
  addBinaries(join(folder, prebuilt));
  assert.deepEqual(load(folder), { whole: true });
  write(join(folder, prebuilt, 'pindown.node'), 'stale');
  assert.match(load(folder).failure, /did not load .*prebuilds/);
  addBinaries(join(folder, built));
  assert.deepEqual(load(folder), { whole: true });
});

for (const [fault, name, absentName, advice] of [
  ['missing', 'libibverbs.so.1', 'libibverbs.so.9', /apt install libibverbs1.*dnf install libibverbs/],
  ['short of a version', 'IBVERBS_1.1\0', 'IBVERBS_9.9\0', /rdma-core 28 or later.*too old.*Upgrade/],
  ['short of a function', 'ibv_alloc_pd\0', 'ibv_alloc_xx\0', /rdma-core 28 or later.*too old.*Upgrade/],
]) {
  test(`with libibverbs ${fault}, there are no devices, TCP works, and the remedy is known`, () => {
    const folder = copyPackage();
    addBinaries(join(folder, built), name, absentName);
    const { whole, missing } = load(folder);
    assert.equal(whole, false);
    assert.match(missing, advice);
    const source = `
      import { createContext, devices } from 'pindown';
      const context = createContext({ transport: 'auto' });
      const server = await context.listen({ host: '127.0.0.1', port: 0 });
      const client = await context.connect({ host: '127.0.0.1', port: server.address().port });
      const peer = await server.accept();
      const [{ data }] = await Promise.all([peer.receive(), client.send(Buffer.alloc(2 ** 22, 7))]);
      console.log(devices(), peer.info.transport, data.equals(Buffer.alloc(2 ** 22, 7)));
      await context.close();`;
    assert.equal(evaluate(folder, source), '[] tcp true\n');
  });
}

test('a Node whose V8 lacks a function is refused as it loads, by name', () => {
  const folder = copyPackage();
  addBinaries(join(folder, prebuilt), '15GetBackingStore', '15GetMissingStore');
  assert.match(load(folder).failure, /cannot run on Node v\d+.*whose V8 lacks.*Use Node 20/);
});

test('Bun, Deno and an old Node are told which Node to use, and Electron gets no prebuilt binary', () => {
  const folder = copyPackage();
  addBinaries(join(folder, prebuilt));
  const failureOn = (runtime) => load(folder, `process.versions.${runtime} = '1.0.0';`).failure;
  assert.match(failureOn('bun'), /cannot run on Bun.*Use Node 20[^"]*$/);
  assert.match(failureOn('deno'), /cannot run on Deno.*Use Node 20[^"]*$/);
  assert.match(load(folder, 'delete process.getBuiltinModule;').failure, /too old.*Use Node 20/);
  assert.match(failureOn('electron'), /no prebuilt one for Electron/);
});

test('a build stops with the apt and dnf lines when a header or the compiler is missing or too old', () => {
  const check = (env) => () => run(process.execPath, ['scripts/check-headers.js'], { env });
  assert.equal(check({})(), '');
  assert.throws(
    check({ CPPFLAGS: '-nostdinc' }),
    /without infiniband\/verbs.h and xxhash.h.*apt install .*libxxhash-dev.*dnf install .*xxhash-devel/s,
  );
  assert.throws(check({ CXX: 'no-such-compiler' }), /without a C\+\+ compiler/);

  const headers = temporaryFolder();
  write(join(headers, 'xxhash.h'), '#define XXH_VERSION_NUMBER 703\n');
  assert.throws(check({ CPPFLAGS: `-I${headers}` }), /without xxHash 0\.8 or later/);
  const compile = ['-fsyntax-only', `-I${headers}`, '-Inative', 'native/checksum/xxh3.cpp'];
  assert.throws(() => run('g++', compile), /needs xxHash 0\.8 or later/);
});
