import assert from 'node:assert/strict';
import { test } from 'node:test';
import { assertStatus, run } from '../support/cli.js';

const preloading = (code) => ({
  env: { NODE_OPTIONS: `--import="data:text/javascript,${encodeURIComponent(code)}"` },
});

test('the command starts from the code that the build compiled', async (t) => {
  const spy = `import { Script } from 'node:vm';
    const { runInThisContext } = Script.prototype;
    Script.prototype.runInThisContext = function () {
      console.error('rejected:', this.cachedDataRejected);
      return runInThisContext.call(this);
    };`;
  const outcome = await run(t, ['--version'], preloading(spy));
  assertStatus(outcome, 0);
  assert.equal(outcome.stderr, 'rejected: false\n');
});

test('the command also starts on a Node for which nothing was compiled', async (t) => {
  const outcome = await run(
    t,
    ['--version'],
    preloading("Object.defineProperty(process, 'arch', { value: 'mips' })"),
  );
  assertStatus(outcome, 0);
  assert.match(outcome.stdout, /^\d+\.\d+\.\d+/);
});
