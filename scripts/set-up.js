// Brings a clone up to date: node scripts/set-up.js [PACKAGE-SET...]. Each step is skipped when it has nothing to do.
import { statSync } from 'node:fs';
import { availableParallelism } from 'node:os';
import { join, resolve } from 'node:path';
import { installMissing, packageSets } from './debian.js';
import { localHeaders } from './node-headers.js';
import { command, root, run } from './shell.js';

const nodePrefix = resolve(process.execPath, '../..');
const modified = (path) => statSync(join(root, path), { throwIfNoEntry: false })?.mtimeMs ?? 0;
const isStale = (target, ...sources) => sources.some((source) => modified(source) > modified(target));

function installModules() {
  if (!isStale('node_modules/.package-lock.json', 'package-lock.json')) return;
  console.log('Installing npm packages');
  run('npm', ['ci', '--include=dev', '--ignore-scripts', '--no-audit', '--no-fund']);
}

function buildAddon() {
  const nodeGyp = (...args) =>
    run(process.execPath, ['node_modules/node-gyp/bin/node-gyp.js', ...args], {
      env: localHeaders(nodePrefix),
    });
  // Objects of a target that has gone would otherwise stay.
  if (isStale('build/Makefile', 'binding.gyp')) nodeGyp('clean');
  if (isStale('build/Makefile', 'binding.gyp')) {
    console.log('Building the addon');
    nodeGyp('configure');
  }
  nodeGyp('build', `--jobs=${availableParallelism()}`);
}

await command(() => {
  const sets = process.argv.slice(2);
  installMissing(['build', ...sets].flatMap((name) => packageSets[name]));
  installModules();
  buildAddon();
  run(process.execPath, ['scripts/build.js']);
  const make = (folder) => run('make', ['-C', folder, `NODE_PREFIX=${nodePrefix}`]);
  if (sets.includes('test')) make('test/faults');
  if (sets.includes('test') || sets.includes('bench')) make('test/model');
});
