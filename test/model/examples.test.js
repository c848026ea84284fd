// A program that follows the last release's manual keeps working. Its examples come from git history, and run unchanged.
import assert from 'node:assert/strict';
import { mkdirSync, readFileSync, symlinkSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { describe, test } from 'node:test';
import { root, run, temporaryFolder } from '../../scripts/shell.js';
import { startChild } from '../support/child.js';
import { host } from '../support/connected.js';
import { exampleCases, safetensorsCase, serverAndClient } from '../support/examples.js';

const LAST_RELEASE = 'ed481b8';

const released = (path) => run('git', ['show', `${LAST_RELEASE}:${path}`]);

/** A project that has those examples, and this clone as its pindown. */
function releasedExamples() {
  const folder = temporaryFolder();
  for (const name of run('git', ['ls-tree', '--name-only', `${LAST_RELEASE}:docs/examples`]).match(/.+/g))
    writeFileSync(join(folder, name), released(`docs/examples/${name}`));
  mkdirSync(join(folder, 'node_modules'));
  symlinkSync(root, join(folder, 'node_modules/pindown'));
  return folder;
}

safetensorsCase();

describe("the last release's programs", () => {
  const folder = releasedExamples();
  const noSecret = {
    HOME: temporaryFolder(),
    XDG_CONFIG_HOME: undefined,
    SECRET: undefined,
    PINDOWN_SECRET: undefined,
  };

  test('those of its README are among the examples that run here', () => {
    assert.deepEqual(
      Array.from(released('README.md').matchAll(/^```js\n(.*?)^```/gms), ([, program]) => program),
      ['first-message', 'server', 'client'].map((name) => readFileSync(join(folder, `${name}.mjs`), 'utf8')),
    );
  });

  for (const [name, output] of Object.entries({
    'first-message': /^16777216 verified bytes with tag 1, over \w+\n$/,
    'all-reduce': /^(rank \d has only 10\n){4}$/,
    checkpoint: /^suspended, with 0 bytes pinned\nresumed, and the message is exact\n$/,
  })) {
    test(`${name} runs, and exits by itself`, async () => {
      const { stdout } = await startChild(join(folder, `${name}.mjs`), { env: noSecret }).succeeded();
      assert.match(stdout, output);
    });
  }

  test('rc-pingpong speaks to itself', async (t) => {
    const port = 18603;
    const end = (...args) => [join(folder, 'rc-pingpong.mjs'), { args: ['-n', 50, '-p', port, ...args] }];
    const { server, client } = await serverAndClient(t, port, end(), end(host));
    for (const { stdout } of [await server.succeeded(), client]) assert.match(stdout, /^409600 bytes in /m);
  });

  describe('with a secret', () => {
    exampleCases('rdma', { folder, env: { ...noSecret, SECRET: 'shared' } });
    safetensorsCase({ folder, env: { ...noSecret, PINDOWN_SECRET: 'shared' } });
  });

  describe('with none', () => {
    exampleCases('rdma', { folder, env: noSecret });
    safetensorsCase({ folder, env: noSecret });
  });
});
