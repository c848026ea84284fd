// Installs as a user would, and runs the README's first example.
import assert from 'node:assert/strict';
import fs from 'node:fs';
import { join } from 'node:path';
import { describe, test } from 'node:test';
import { run, temporaryFolder } from '../../scripts/shell.js';
import { install, packWithOwnBuild } from '../support/packaging.js';
import { testWithoutCompiler } from './without-compiler.js';

const { tarball } = await packWithOwnBuild();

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
  // Flags could name a system folder again, as they do for a Node under /usr.
  const noFlags = { CPPFLAGS: '', CXXFLAGS: '', CPATH: '', CPLUS_INCLUDE_PATH: '' };
  const environment = { ...noFlags, PINDOWN_BUILD_FROM_SOURCE: '1', CXX: compilerWithout('infiniband') };
  await assert.rejects(install(tarball, { environment }), ({ stderr }) => {
    assert.match(stderr, /from source, because PINDOWN_BUILD_FROM_SOURCE is set/);
    assert.match(stderr, /apt(-get)? install .*libibverbs-dev/);
    assert.match(stderr, /dnf install .*(rdma-core|libibverbs)-devel/);
    return true;
  });
});

describe('the tarball, with no compiler', () => testWithoutCompiler(tarball));
