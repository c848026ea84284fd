// Installs as a user would, compiler and all, and runs the README's first example on a device.
import assert from 'node:assert/strict';
import fs from 'node:fs';
import { join } from 'node:path';
import { describe, test } from 'node:test';
import { root, run, temporaryFolder } from '../../scripts/shell.js';
import { runOnDevice } from '../guest/device.js';
import { execute, install, pack, snapshotRepository } from '../support/packaging.js';

const repository = await snapshotRepository();
const { tarball } = await pack(repository);

async function assertExampleRuns(project) {
  const [, example] = /^```js\n(.*?)^```/ms.exec(fs.readFileSync(join(root, 'README.md'), 'utf8'));
  fs.writeFileSync(join(project, 'example.mjs'), example);
  const output = [];
  const options = { directory: project, memory: 2048, timeout: 180, onLine: (line) => output.push(line) };
  assert.equal(await runOnDevice([process.execPath, 'example.mjs'], options), 0, output.join('\n'));
  assert.notDeepEqual(output, []);
}

/** A compiler whose only include folders are the system's, less the named entry. */
function compilerWithout(hidden) {
  const folder = temporaryFolder();
  const search = run('sh', ['-c', 'c++ -E -v -x c++ /dev/null 2>&1']);
  const includes = search.match(/(?<=^ )\/\S+$/gm).map((system, index) => {
    const copy = join(folder, String(index));
    fs.mkdirSync(copy);
    for (const name of fs.readdirSync(system))
      if (name !== hidden) fs.symlinkSync(join(system, name), join(copy, name));
    return `-isystem ${copy}`;
  });
  const compiler = join(folder, 'c++');
  fs.writeFileSync(compiler, `#!/bin/sh\nexec c++ -nostdinc ${includes.join(' ')} "$@"\n`, { mode: 0o755 });
  return compiler;
}

test('missing headers stop the install with the apt and dnf lines', async () => {
  await assert.rejects(
    install(tarball, { environment: { CXX: compilerWithout('infiniband') } }),
    ({ stderr }) => {
      assert.match(stderr, /apt(-get)? install .*libibverbs-dev/);
      assert.match(stderr, /dnf install .*(rdma-core|libibverbs)-devel/);
      return true;
    },
  );
});

describe('installing into an empty folder', { concurrency: true }, () => {
  test("the tarball runs the README's first example, and the command", async () => {
    const project = await install(tarball);
    await assertExampleRuns(project);
    const { stdout } = await execute(project, ['node_modules/.bin/pindown', '--version']);
    assert.ok(stdout.includes(JSON.parse(fs.readFileSync(join(root, 'package.json'), 'utf8')).version));
  });

  test("a git URL runs the README's first example", async () => {
    // npm compiles twice here. The tarball covers the optimised build.
    const environment = { CXXFLAGS: '-O0' };
    await assertExampleRuns(await install(`git+file://${repository}`, { environment }));
  });
});
