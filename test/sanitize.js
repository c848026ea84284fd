// npm run test:sanitize: runs the addon's tests, those of verbs on a device, under AddressSanitizer and UBSan.
import assert from 'node:assert/strict';
import { chmodSync, cpSync, readFileSync, readdirSync } from 'node:fs';
import { join, resolve } from 'node:path';
import { ensureSetUp } from '../scripts/ensure-set-up.js';
import { command, root, run, temporaryFolder } from '../scripts/shell.js';
import { needsGuest, runOnDevice, runOnHost } from './guest/device.js';
import './runner/private-secret.js';
import { runStage } from './runner/stages.js';

const copied = [
  ...['package.json', 'binding.gyp', 'native', 'dist', 'docs', 'scripts', 'test'],
  ...['bindings', 'file-uri-to-path', 'node-addon-api', 'fast-check', 'pure-rand'].map((name) =>
    join('node_modules', name),
  ),
];

/** A copy of the clone, so that the ordinary build stays as it is. */
function buildSanitizedCopy() {
  console.log('Building the addon with sanitizers');
  const folder = temporaryFolder();
  // One test drops root.
  chmodSync(folder, 0o755);
  for (const name of copied) cpSync(join(root, name), join(folder, name), { recursive: true });
  const nodeGyp = join(root, 'node_modules/node-gyp/bin/node-gyp.js');
  const options = ['--jobs=max', `--nodedir=${resolve(process.execPath, '../..')}`, '--', '-Dsanitize=1'];
  run(process.execPath, [nodeGyp, 'rebuild', ...options], { cwd: folder });
  const binary = readFileSync(join(folder, 'build/Release/pindown.node'));
  assert.ok(binary.includes('__asan_report') && binary.includes('__ubsan_handle'), 'It is not instrumented.');
  return folder;
}

await command(async () => {
  ensureSetUp('test', ...(needsGuest() ? ['guest'] : []));
  const directory = buildSanitizedCopy();
  const libraries = ['libasan.so', 'libstdc++.so'].map((name) =>
    run('g++', [`-print-file-name=${name}`]).trim(),
  );
  // Node itself leaks at exit. The tests count what the kernel holds instead.
  // One test waits for 64 MiB to be unmapped, so the quarantine of freed memory must be smaller.
  const settings = [`LD_PRELOAD=${libraries.join(':')}`, 'ASAN_OPTIONS=detect_leaks=0:quarantine_size_mb=32'];
  const stage = (place, launch, files) =>
    runStage({
      title: `the addon ${place}, under AddressSanitizer and UBSan`,
      launch: (words, options) => launch(['env', ...settings, ...words], { ...options, directory }),
      files,
      timeout: 300,
    });
  const onHost = [
    'memory/receive-pool',
    'protocol/exposed-bytes',
    'cli/sync-bad-peers',
    'cli/sync-batches',
  ].map((name) => `test/${name}.test.js`);
  const onDevice = readdirSync(join(root, 'test/rxe')).filter((name) => /^verbs.*\.test\.js$/.test(name));
  const results = [
    ...(await stage('on the host', runOnHost, onHost)),
    ...(await stage(
      'on a device',
      runOnDevice,
      onDevice.map((name) => join('test/rxe', name)),
    )),
  ];
  const failed = results.filter(({ passed }) => !passed).length;
  console.log(`\n${results.length - failed} passed, ${failed} failed`);
  return results.length > 0 && failed === 0 ? 0 : 1;
});
