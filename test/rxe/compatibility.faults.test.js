import assert from 'node:assert/strict';
import { cpSync } from 'node:fs';
import { join } from 'node:path';
import { test } from 'node:test';
import { root } from '../../scripts/shell.js';
import { compatibilityCases } from '../compatibility/cases.js';
import { faults } from '../faults/faults.js';
import { startChild } from '../support/child.js';
import { releasedRoot } from '../support/released.js';

compatibilityCases('rdma', () => faults.failQueuePairs({ nth: 3 }));

const outputs = {
  'first-message': /^16777216 verified bytes with tag 1, over \w+\n$/,
  'request-reply': /^\[ 'ONE', 'TWO' \]\nslow: TimeoutError\n/,
  'all-reduce': /^(rank \d has only 10\n){4}$/,
  checkpoint: /^suspended, with 0 bytes pinned\nresumed, and the message is exact\n$/,
};

test("the release's examples run unchanged", async () => {
  // Here, `pindown` means this checkout.
  const examples = join(root, 'test/build/released-examples');
  cpSync(join(releasedRoot, 'docs/examples'), examples, { recursive: true });
  for (const [name, output] of Object.entries(outputs))
    assert.match((await startChild(join(examples, `${name}.mjs`)).succeeded()).stdout, output);
});
