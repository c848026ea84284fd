// What a large group costs each of its ranks.
import assert from 'node:assert/strict';
import { test } from 'node:test';
import { MiB } from '../support/connected.js';
import { useCluster } from '../support/launchers.js';

const cluster = useCluster();

test('each of 64 ranks has at most 16 sockets, and sends at most 2.1 times a large array', async (t) => {
  const bytes = 4 * MiB;
  const { status, stdout, stderr } = await cluster.launch('srun', 64, [
    process.execPath,
    'test/group/fixtures/counted.js',
    bytes,
  ]);
  assert.equal(status, 0, stderr);
  const reports = stdout
    .trim()
    .split('\n')
    .map((line) => JSON.parse(line));
  assert.equal(reports.length, 64);
  const most = (field) => Math.max(...reports.map((report) => report[field]));
  t.diagnostic(
    `At most ${most('sockets')} sockets, listeners included, and ${(most('sent') / bytes).toFixed(3)} times the array.`,
  );
  assert.ok(most('sockets') >= 6 && most('sockets') <= 16);
  assert.ok(most('sent') > bytes && most('sent') <= 2.1 * bytes);
});
