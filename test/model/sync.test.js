import assert from 'node:assert/strict';
import { test } from 'node:test';
import { MiB, assertSameTree, assertStatus, workspace, writeFiles } from '../support/cli.js';
import { pattern } from '../support/pattern.js';
import { remoteCommand } from '../support/sshd.js';
import { localShell, sync } from '../support/sync.js';
import { addHost } from './fabric.js';
import { connectX, connectXRoce } from './profiles.js';

function between(t, nearProfile, farProfile, flags = []) {
  const { source, destination } = workspace(t);
  writeFiles(source, { file: pattern(3 * MiB) });
  const [near, far] = [addHost(nearProfile), addHost(farProfile)];
  const args = ['-e', localShell, '--remote-command', remoteCommand(far.env()), ...flags];
  const outcome = sync(t, [...args, `${source}/`, `far:${destination}`], { env: near.env() });
  return { source, destination, far, outcome };
}

test('sync moves the data through the adapters', async (t) => {
  const { source, destination, far, outcome } = between(t, connectX(), connectX());
  assertStatus(await outcome, 0);
  assertSameTree(source, destination);
  assert.ok(far.devices[0].observe().bytesIn >= 3 * MiB);
});

test('sync between hosts with no RDMA path says so, and its remedy works', async (t) => {
  const refused = await between(t, connectX(), connectXRoce()).outcome;
  assertStatus(refused, 1);
  assert.match(refused.stderr, /no RDMA path to far\. .* add --transport auto/);
  const { summary } = await between(t, connectX(), connectXRoce(), ['--transport', 'auto']).outcome;
  assert.deepEqual([summary.ok, summary.transport], [true, 'tcp']);
});
