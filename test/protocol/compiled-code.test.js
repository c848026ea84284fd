import assert from 'node:assert/strict';
import { test } from 'node:test';
import { Inbox } from '../../dist/protocol/matching/inbox.js';
import { startChild } from '../support/child.js';

const madeForEachMessage = [
  'Arrival',
  'Receive',
  'Send',
  'ByteList',
  'Chunk',
  'Grant',
  'Transfer',
  'WatchedBytes',
];

test('a collection between bursts discards none of the code that makes messages', async () => {
  const nodeFlags = ['--trace-opt', '--trace-deopt', '--no-concurrent-recompilation'];
  const child = startChild(new URL('fixtures/bursts.js', import.meta.url), { nodeFlags });
  const lines = (await child.succeeded()).stdout.split('\n');
  const ours = new RegExp(`Function(Info)? (${madeForEachMessage.join('|')})\\b`);
  const traced = (event) => lines.filter((line) => event.test(line) && ours.test(line));
  assert.notDeepEqual(traced(/completed compiling/), []);
  assert.deepEqual(traced(/weak objects/), []);
});

test('the window is first returned before V8 compiles, and in the end by halves', () => {
  const returns = [];
  const inbox = new Inbox(0, 32 * 1024, { writeFrame: ({ freed }) => returns.push(freed / 1024) });
  for (let count = 0; count < 500; count++) {
    inbox.charge(0);
    inbox.refund(0);
    inbox.returnWindow();
  }
  assert.deepEqual(returns, [2, 6, 14, 30, 46, 62]);
});
