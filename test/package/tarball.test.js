// What the package holds and promises, short of compiling it.
import assert from 'node:assert/strict';
import fs from 'node:fs';
import { join } from 'node:path';
import { test } from 'node:test';
import { root, run } from '../../scripts/shell.js';
import { deadLinks } from '../support/links.js';
import { execute, install, npmTool, packWithOwnBuild } from '../support/packaging.js';
import { assertWithinClaims } from '../support/symbol-versions.js';

const { tarball, paths } = await packWithOwnBuild();
const project = await install(tarball, { flags: ['--ignore-scripts'] });
const evaluate = async (source) => (await execute(project, [process.execPath, '--eval', source])).stdout;

test('the tarball holds only what is needed', () => {
  const needed = [
    /^(package\.json|(README|CHANGELOG)\.md|LICENSE|binding\.gyp|scripts\/(check-headers|skip-build)\.js)$/,
    /^docs\/([\w-]+\.md|examples\/[\w-]+\.mjs)$/,
    /^prebuilds\/linux-\w+\/\w+\.node$/,
    /^native\/[\w/-]+\.(cc|cpp|h)$/,
    /^dist\/[\w/-]+\.(c?js|d\.ts)$/,
    /^dist\/cjs\/package\.json$/,
    /^dist\/cli\/bundle-[\w.-]+\.cache$/,
  ];
  assert.deepEqual(
    paths.filter((path) => !needed.some((shape) => shape.test(path))),
    [],
  );
  for (const path of ['LICENSE', 'README.md', 'dist/cli/pindown.cjs']) assert.ok(paths.includes(path), path);
});

test("the manual is installed, and only the README's pointers for contributors lead out of it", () => {
  const manual = fs
    .readdirSync(join(root, 'docs'), { recursive: true })
    .filter((name) => /^(?!internals).*\./.test(name));
  for (const name of manual) assert.ok(paths.includes(join('docs', name)), name);
  assert.deepEqual(deadLinks(join(project, 'node_modules/pindown')), [
    { page: 'README.md', link: 'docs/internals/architecture.md' },
    { page: 'README.md', link: 'docs/internals/testing.md' },
  ]);
});

test('publint finds no problem', () => {
  assert.match(run('npx', ['publint', '--strict', tarball]), /All good/);
});

test('arethetypeswrong finds no problem', () => {
  assert.match(run('npx', ['attw', tarball]), /No problems found/);
});

test('the exported names are pinned, and import and require give the same objects', async () => {
  const shared = await evaluate(`
    Promise.all(['pindown', 'pindown/verbs'].map(async (name) => {
      const imported = await import(name);
      return Object.keys(imported).filter((key) => imported[key] === require(name)[key]);
    })).then((names) => console.log(JSON.stringify(names)));
  `);
  assert.deepEqual(JSON.parse(shared), [
    ['RdmaError', 'createContext', 'devices'],
    ['CompletionQueue', 'Device', 'MemoryRegion', 'ProtectionDomain', 'QueuePair'],
  ]);
});

test('the exported types are pinned', () => {
  const described = run(process.execPath, [
    'test/package/describe-api.js',
    join(project, 'node_modules/pindown/dist'),
  ]);
  assert.equal(described, fs.readFileSync(join(root, 'test/package/api.txt'), 'utf8'));
});

test('the types compile in a strict project of either module system', () => {
  const source = `
    import { createContext, type Context } from 'pindown';
    import type { QueuePair } from 'pindown/verbs';
    export const context: Context = createContext({ verify: undefined });
    export type Pair = QueuePair;
    // @ts-expect-error
    createContext({ transport: 'udp' });
  `;
  const files = ['user.mts', 'user.cts'].map((name) => join(project, name));
  for (const file of files) fs.writeFileSync(file, source);
  const settings = ['--noEmit', '--strict', '--module', 'node16', '--target', 'es2022', '--types', 'node'];
  assert.equal(run('npx', ['tsc', ...settings, ...files]), '');
});

test('the addon asks no more of libibverbs than the README says', () => {
  assertWithinClaims(join(root, 'build/Release/pindown.node'), ['IBVERBS']);
});

test('default Jest can require it, and move a message', async () => {
  fs.copyFileSync(join(import.meta.dirname, 'fixtures/jest-user.cjs'), join(project, 'user.test.js'));
  const { stderr } = await execute(project, [npmTool('jest', '30.5.2'), '--no-cache']);
  assert.match(stderr, /Tests: +2 passed, 2 total/);
});

for (const format of ['esm', 'cjs']) {
  test(`a bundle in ${format} format is told to mark pindown external, and then works`, async () => {
    const loading =
      format === 'esm' ? "import * as pindown from 'pindown'" : "const pindown = require('pindown')";
    fs.writeFileSync(join(project, 'app.js'), `${loading}; console.log(Array.isArray(pindown.devices()));`);
    const bundle = `out/app.${format === 'esm' ? 'mjs' : 'cjs'}`;
    const options = ['--bundle', '--platform=node', `--format=${format}`, `--outfile=${bundle}`];
    async function bundleAndRun(...flags) {
      await execute(project, [npmTool('esbuild', '0.28.2'), 'app.js', ...options, ...flags]);
      return (await execute(project, [process.execPath, bundle])).stdout;
    }
    await assert.rejects(bundleAndRun(), /RdmaError: pindown has been bundled.*--external:pindown/);
    assert.equal(await bundleAndRun('--external:pindown'), 'true\n');
  });
}
