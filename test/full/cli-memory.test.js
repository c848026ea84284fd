import assert from 'node:assert/strict';
import { execFileSync } from 'node:child_process';
import { appendFileSync } from 'node:fs';
import { join } from 'node:path';
import { test } from 'node:test';
import { MiB, assertStatus, copy, workspace } from '../support/cli.js';
import { pattern } from '../support/pattern.js';

/** What the compiler and the collector add by themselves over a longer run. */
const ALLOWANCE = 16 * MiB;
const printPeak = `process.on('exit', () => console.error('peak', process.resourceUsage().maxRSS))`;
const measured = {
  env: { NODE_OPTIONS: `--import="data:text/javascript,${encodeURIComponent(printPeak)}"` },
};

/** The peak resident bytes of the sender and of the receiver. */
async function peaksFor(t, size) {
  const { source, destination } = workspace(t);
  const file = join(source, 'file');
  for (let round = 0; round < size / 10e6; round++) appendFileSync(file, pattern(10e6, round));
  const ends = await copy(t, [file], destination, { sender: measured, receiver: measured });
  for (const end of ends) assertStatus(end, 0);
  execFileSync('cmp', [file, join(destination, 'file')]);
  return ends.map(({ stderr }) => 1024 * Number(/peak (\d+)/.exec(stderr)[1]));
}

test('a 1 GB file takes no more memory than a 100 MB one', async (t) => {
  const [small, large] = [await peaksFor(t, 100e6), await peaksFor(t, 1e9)];
  ['sender', 'receiver'].forEach((end, index) => {
    const figures = `${end}: ${small[index]} bytes for 100 MB, ${large[index]} for 1 GB`;
    t.diagnostic(figures);
    assert.ok(large[index] <= small[index] + ALLOWANCE, figures);
  });
});
