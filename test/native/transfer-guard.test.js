// Before Node 24, `transfer(newLength)` reallocates. Node 20 has it behind a flag.
import assert from 'node:assert/strict';
import { test } from 'node:test';
import { startChild } from '../support/child.js';

const nodeFlags = 'transfer' in ArrayBuffer.prototype ? [] : ['--harmony-rab-gsab-transfer'];
const start = (name, how) =>
  startChild(new URL(`fixtures/${name}.js`, import.meta.url), { nodeFlags, args: [how] });

test('transfer(newLength) does not free bytes that the addon is using', async () => {
  await start('transfer-in-use', 'guarded').succeeded();
  const { status } = await start('transfer-in-use', 'bare').exited;
  assert.equal(status === 0, Number.parseInt(process.versions.node) >= 24);
});

test('a program sees no change in what a transfer gives or throws', async () => {
  const [guarded, bare] = await Promise.all(
    ['guarded', 'bare'].map((how) => start('transfers', how).receive()),
  );
  assert.deepEqual(guarded, bare);
  assert.deepEqual(bare.outcomes[3], [[1, 2], false, 0]);
});
