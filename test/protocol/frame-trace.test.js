import assert from 'node:assert/strict';
import { test } from 'node:test';
import { CHECKING } from '../../dist/protocol/invariants.js';
import { startChild } from '../support/child.js';

test('NODE_DEBUG=pindown:frames prints each frame at both ends', async () => {
  const env = { NODE_DEBUG: 'pindown:frames', PINDOWN_TRANSPORT: 'tcp' };
  const { status, stderr } = await startChild('docs/examples/first-message.mjs', { env }).exited;
  const frames = (arrow) =>
    Array.from(stderr.matchAll(new RegExp(`#\\d ${arrow} (.*)`, 'g')), ([, frame]) => frame).sort();
  assert.equal(status, 0);
  assert.deepEqual(frames('->'), frames('<-'));
  assert.match(frames('->').join('\n'), /^announce channel=messages .*size=16777216[^]*^done[^]*^end/m);
});

test('the tests run with the invariants checked', () => assert.equal(CHECKING, true));
