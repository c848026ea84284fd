import assert from 'node:assert/strict';
import { test } from 'node:test';
import { faults } from '../faults/faults.js';
import { End, join } from './ends.js';
import { ownFabric } from './fabric.js';

test('the fault library stands in front of the model', async (t) => {
  const { host } = ownFabric();
  const [near, far] = join(new End(t, host), new End(t, host));
  faults.flipByte({ offset: 2 });
  far.receive();
  near.send(8);
  assert.equal(await far.completion(), 'IBV_WC_SUCCESS');
  assert.deepEqual([...far.bytes.subarray(0, 4)], [0, 0, 0xff, 0]);
  const { registrations, damagedSends } = faults.observed();
  assert.deepEqual({ registrations, damagedSends }, { registrations: 2, damagedSends: 1 });
});
