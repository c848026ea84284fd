// The binaries that `npm pack` builds, on the oldest and newest systems that the README names.
import assert from 'node:assert/strict';
import fs from 'node:fs';
import { join } from 'node:path';
import { describe, test } from 'node:test';
import { condaPackages } from '../../scripts/conda.js';
import { compilerFor, oldestLibraries, oldestNode } from '../../scripts/prebuild/toolchain.js';
import { root, run } from '../../scripts/shell.js';
import { testWithoutCompiler } from '../package/without-compiler.js';
import { addExample, execute, install, outputOnDevice, packRelease } from '../support/packaging.js';
import { assertWithinClaims } from '../support/symbol-versions.js';
import { arm64Node, nodeMajors, prefixOf } from './runtimes.js';

const { repository, tarball, paths } = await packRelease();
const directory = addExample(await install(tarball, { flags: ['--ignore-scripts'] }));
fs.cpSync(join(import.meta.dirname, 'fixtures'), directory, { recursive: true });
const output = async (...command) => (await execute(directory, command)).stdout;

const binaries = ['arm64', 'x64'].flatMap((architecture) =>
  ['pindown', 'pindown_tcp'].map((name) => `prebuilds/linux-${architecture}/${name}.node`),
);

test('the tarball holds the binaries and their notices, and the clone keeps none', () => {
  const prebuilt = paths.filter((path) => path.startsWith('prebuilds/'));
  assert.deepEqual(prebuilt.sort(), ['prebuilds/NOTICES.txt', ...binaries]);
  const notices = fs.readFileSync(join(directory, 'node_modules/pindown/prebuilds/NOTICES.txt'), 'utf8');
  assert.match(notices, /^node-addon-api.*Copyright.*^xxHash.*Copyright.*^rdma-core.*Copyright/ms);
  assert.ok(!fs.existsSync(join(repository, 'prebuilds')));
});

for (const path of binaries) {
  test(`${path} needs only what the README says`, () => {
    const binary = join(directory, 'node_modules/pindown', path);
    assertWithinClaims(binary);

    const dynamic = run('readelf', ['--dynamic', '--dyn-syms', '--wide', binary]);
    assert.doesNotMatch(dynamic, /\((RPATH|RUNPATH)\)/);
    const beyondGlibc = dynamic
      .match(/(?<=Shared library: \[)[^\]]+/g)
      .filter((name) => !/^(lib(c|m|dl|pthread|gcc_s)\.so|ld-linux)/.test(name));
    assert.deepEqual(beyondGlibc, path.includes('_tcp') ? [] : ['libibverbs.so.1']);

    // A symbol has no version if the old libraries lack it, or if Node is to supply it.
    const unversioned = dynamic.match(/(?<=GLOBAL +DEFAULT +UND )\w+$/gm);
    assert.deepEqual(
      unversioned.filter((name) => !/^(napi_|uv_|_ZNK?2v8)/.test(name)),
      [],
    );
  });
}

describe('with no compiler', () => testWithoutCompiler(tarball));

test('a library that is preloaded in front of libibverbs takes effect', async () => {
  const onModel = [process.execPath, join(root, 'test/model/main.js'), '--profile', 'connectX'];
  assert.match(await output(...onModel, process.execPath, 'example.mjs'), /verified bytes.*mlx5_0/);
});

test('on glibc 2.28 itself, it moves a message over TCP', async () => {
  const libraries = join(compilerFor('x64').sysroot, 'lib64');
  const loader = [join(libraries, 'ld-linux-x86-64.so.2'), '--inhibit-cache', '--library-path'];
  // libibverbs needs libnl, and the host's was built for a later glibc.
  const others = [oldestLibraries(), condaPackages(['libnl=3'])].map((prefix) => join(prefix, 'lib'));
  const node = [...loader, [libraries, ...others].join(':'), join(oldestNode(), 'bin/node')];
  const glibc = await output(...node, '--print', 'process.report.getReport().header.glibcVersionRuntime');
  assert.equal(glibc, '2.28\n');
  assert.equal(JSON.parse(await output(...node, 'checksums.mjs')).whole, true);
  assert.match(await output(...node, 'example-tcp.mjs'), /verified bytes/);
});

test("under qemu-user, arm64 gives x64's checksums and moves a message over TCP", async () => {
  const x64 = JSON.parse(await output(process.execPath, 'checksums.mjs'));
  assert.equal(x64.architecture, 'x64');
  assert.equal(new Set(x64.checksums).size, 60);
  const arm64 = JSON.parse(await output(...arm64Node(), 'checksums.mjs'));
  assert.deepEqual(arm64, { architecture: 'arm64', whole: true, checksums: x64.checksums });
  assert.match(await output(...arm64Node(), 'example-tcp.mjs'), /verified bytes/);
});

test("on a device, each Node runs the README's example, and the calls into V8 hold a buffer's bytes", async () => {
  const script = nodeMajors
    .map((major) => join(prefixOf(major), 'bin/node'))
    .flatMap((node) => [`${node} example.mjs`, `${node} --expose-gc held-bytes.mjs`]);
  const printed = await outputOnDevice(script.join('\n'), { directory, timeout: 600 });
  assert.equal(printed.match(/verified bytes/g).length, nodeMajors.length);
  assert.deepEqual(printed.match(/(?<=^held on v)\d+/gm).map(Number), nodeMajors);
});

test('on a device, rdma-core 28, which lacks ibv_query_gid_table, gives the same GIDs and runs the example', async () => {
  const libraries = join(oldestLibraries(), 'lib');
  assert.doesNotMatch(run('readelf', ['--dyn-syms', '-W', `${libraries}/libibverbs.so`]), /query_gid_table/);
  const list = `node --print "JSON.stringify([
    require('pindown').devices(),
    process.report.getReport().sharedObjects.find((path) => path.includes('libibverbs.so')),
  ])"`;
  const script = [list, `export LD_LIBRARY_PATH=${libraries}`, list, 'node example.mjs'].join('\n');
  const printed = await outputOnDevice(script, { directory });
  const [[expected], [listed, library]] = printed.match(/^\[.*/gm).map((line) => JSON.parse(line));
  assert.ok(library.startsWith(libraries), library);
  assert.notDeepEqual(expected[0].ports[0].gids, []);
  assert.deepEqual(listed, expected);
  assert.match(printed, /verified bytes/);
});
