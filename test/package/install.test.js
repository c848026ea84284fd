// Installs as a user would, and runs the README's first example.
import assert from 'node:assert/strict';
import fs from 'node:fs';
import { join } from 'node:path';
import { describe, test } from 'node:test';
import { run, temporaryFolder } from '../../scripts/shell.js';
import { addExample, install, outputOnDevice, packWithOwnBuild } from '../support/packaging.js';
import { testWithoutCompiler } from './without-compiler.js';

const { repository, tarball } = await packWithOwnBuild();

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

test('a forced build stops at missing headers, with the apt and dnf lines', async () => {
  const environment = { PINDOWN_BUILD_FROM_SOURCE: '1', CXX: compilerWithout('infiniband') };
  await assert.rejects(install(tarball, { environment }), ({ stderr }) => {
    assert.match(stderr, /from source, because PINDOWN_BUILD_FROM_SOURCE is set/);
    assert.match(stderr, /apt(-get)? install .*libibverbs-dev/);
    assert.match(stderr, /dnf install .*(rdma-core|libibverbs)-devel/);
    return true;
  });
});

describe('installing into an empty folder', { concurrency: true }, () => {
  describe('the tarball, with no compiler', { concurrency: false }, () => testWithoutCompiler(tarball));

  test("a git URL builds from source, and runs the README's first example on a device", async () => {
    const log = join(temporaryFolder(), 'log');
    fs.writeFileSync(`${log}.sh`, `echo "$@" >>${log}; exec g++ "$@"`);
    // Every other test covers the optimised build.
    const environment = { CXX: `sh ${log}.sh`, CXXFLAGS: '-O0' };
    const directory = await install(`git+file://${repository}`, { environment });
    assert.equal(fs.readFileSync(log, 'utf8').match(/native\/call\.cpp/g).length, 1, 'It compiles once.');
    assert.ok(!fs.existsSync(join(directory, 'node_modules/pindown/prebuilds')));
    assert.match(
      await outputOnDevice('node example.mjs', { directory: addExample(directory) }),
      /verified bytes/,
    );
  });
});
