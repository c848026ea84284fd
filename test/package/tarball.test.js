// What the package holds and promises, short of compiling it.
import assert from 'node:assert/strict';
import fs from 'node:fs';
import { join } from 'node:path';
import { test } from 'node:test';
import { root, run } from '../../scripts/shell.js';
import { execute, install, pack, snapshotRepository } from '../support/packaging.js';

const { tarball, paths } = await pack(await snapshotRepository());
const unbuilt = await install(tarball, { flags: ['--ignore-scripts'] });
const evaluate = async (source) => (await execute(unbuilt, [process.execPath, '--eval', source])).stdout;

test('the tarball holds only what is needed', () => {
  const needed = [
    /^(package\.json|README\.md|LICENSE|binding\.gyp|scripts\/check-headers\.\w+)$/,
    /^native\/[\w/-]+\.(cc|cpp|h)$/,
    /^dist\/[\w/-]+\.(js|d\.ts)$/,
    /^dist\/cjs\/package\.json$/,
  ];
  assert.deepEqual(
    paths.filter((path) => !needed.some((shape) => shape.test(path))),
    [],
  );
  for (const path of ['LICENSE', 'README.md', 'dist/cli/main.js']) assert.ok(paths.includes(path), path);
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
    join(unbuilt, 'node_modules/pindown/dist'),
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
  const files = ['user.mts', 'user.cts'].map((name) => join(unbuilt, name));
  for (const file of files) fs.writeFileSync(file, source);
  const settings = ['--noEmit', '--strict', '--module', 'node16', '--target', 'es2022', '--types', 'node'];
  assert.equal(run('npx', ['tsc', ...settings, ...files]), '');
});

test('with install scripts blocked, the first use says how to rebuild', async () => {
  const failure = await evaluate(`
    require('pindown').createContext().listen({ host: '127.0.0.1', port: 0 }).catch((error) => console.log(error.message));
  `);
  assert.match(failure, /npm rebuild pindown/);
});
