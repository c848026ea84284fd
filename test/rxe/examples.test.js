import assert from 'node:assert/strict';
import { test } from 'node:test';
import { exampleCases } from '../support/examples.js';
import { startChild } from '../support/child.js';

const outputs = {
  'first-message': /^16777216 verified bytes with tag 1, over \w+\n$/,
  'all-reduce': /^rank 0 of 1 has 1\n$/,
  checkpoint: /^suspended, with 0 bytes pinned\nresumed, and the message is exact\n$/,
};

for (const [name, output] of Object.entries(outputs)) {
  test(`the ${name} example runs, and exits by itself`, async () => {
    assert.match((await startChild(`docs/examples/${name}.mjs`).succeeded()).stdout, output);
  });
}

exampleCases('rdma');
