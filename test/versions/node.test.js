// The rxe suite against the installed tarball, whose prebuilt binary each supported Node runs.
import assert from 'node:assert/strict';
import fs from 'node:fs';
import { dirname, join } from 'node:path';
import { test } from 'node:test';
import { root, run } from '../../scripts/shell.js';
import { needsGuest, runOnHost } from '../guest/device.js';
import { kernels } from '../guest/kernel.js';
import { install, packRelease } from '../support/packaging.js';
import { nodeMajors, prefixOf } from './runtimes.js';

const { tarball } = await packRelease();

/** conda-forge's Nodes all have a libuv that makes an io_uring. CRIU needs that turned off, which Linux 6.1 cannot do. */
const onNewestKernel = needsGuest() ? ['--kernel', kernels.at(-1)] : [];

/** Puts the tests inside the installed package, where `pindown` and `dist/` mean the installed files. */
function addTests(installed) {
  for (const folder of ['test', 'scripts', 'docs']) {
    fs.cpSync(join(root, folder), join(installed, folder), { recursive: true, force: false });
  }
  const { devDependencies } = JSON.parse(fs.readFileSync(join(root, 'package.json'), 'utf8'));
  for (const name of Object.keys(devDependencies)) {
    const link = join(installed, 'node_modules', name);
    fs.mkdirSync(dirname(link), { recursive: true });
    fs.symlinkSync(join(root, 'node_modules', name), link);
  }
}

for (const major of nodeMajors) {
  test(`the tarball passes the rxe tests on Node ${major}`, async () => {
    const prefix = prefixOf(major);
    const node = join(prefix, 'bin/node');
    assert.match(run(node, ['--version']), new RegExp(`^v${major}\\.`));
    const environment = { PATH: `${join(prefix, 'bin')}:${process.env.PATH}` };
    const directory = join(await install(tarball, { flags: ['--ignore-scripts'] }), 'node_modules/pindown');
    addTests(directory);
    assert.equal(
      await runOnHost([node, 'test/run.js', 'rxe', '--skip-set-up', ...onNewestKernel], {
        directory,
        environment,
      }),
      0,
    );
  });
}

test('4 GiB + 4,097 bytes arrive exact on Node 24', async () => {
  const only = ['test/full/large.test.js', '--name', '^4 GiB', '--skip-set-up', ...onNewestKernel];
  assert.equal(await runOnHost([join(prefixOf(24), 'bin/node'), 'test/run.js', ...only]), 0);
});
