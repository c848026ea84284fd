// The other tests trust these tools, so the tools are tested too.
import assert from 'node:assert/strict';
import { closeSync, openSync } from 'node:fs';
import { test } from 'node:test';
import { discardPages, mappedBuffer, replacePages } from '../faults/memory.js';
import { startChild } from '../support/child.js';
import { assertPattern, fillPattern, firstDifference } from '../support/pattern.js';
import { leakFree, leakGuard } from '../support/resources.js';

test(
  'a child under a memlock limit has no privilege',
  leakFree(async () => {
    const script = new URL('../support/fixtures/describe-self.js', import.meta.url);
    const child = startChild(script, { memlock: 2 ** 20, faults: true });
    child.send(65536);
    const { status, limits, registrations } = await child.receive();
    assert.match(status, /^CapEff:\s+0+$/m);
    assert.match(limits, /^Max locked memory\s+65536\s+1048576/m);
    assert.equal(registrations, 0);
    await child.succeeded();
  }),
);

test('the leak guard notices a descriptor', async () => {
  const assertNoLeaks = await leakGuard();
  const descriptor = openSync('/dev/zero');
  await assert.rejects(assertNoLeaks({ patience: 0 }), /dev\/zero/);
  closeSync(descriptor);
  await assertNoLeaks();
});

test('replaced pages keep their contents, and discarded ones lose them', () => {
  const buffer = fillPattern(mappedBuffer(65536));
  replacePages(buffer);
  assertPattern(buffer, 65536);
  assert.deepEqual(discardPages(buffer.subarray(100, 20000)), { offset: 3996, length: 12288 });
  assert.equal(firstDifference(buffer), 4096);
});
