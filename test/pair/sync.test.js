// Both hosts make the same source from the same pattern, so each can compare what it gets with its own.
import assert from 'node:assert/strict';
import { execFileSync } from 'node:child_process';
import { MiB, assertStatus, workspace, writeFiles, writeSmallFiles } from '../support/cli.js';
import { address, barrier, exchange, pairTest, role } from '../support/pair.js';
import { pattern } from '../support/pattern.js';
import { remoteCommand, sshCommand, sshHost, startSshd } from '../support/sshd.js';
import { sync } from '../support/sync.js';

pairTest('sync pushes and pulls through ssh, with the data on RDMA', async (t) => {
  const { root, source, destination } = workspace(t);
  writeFiles(source, { large: pattern(6 * MiB + 1) });
  writeSmallFiles(source, 100);
  if (role === 'server') {
    const sshd = await startSshd(address);
    t.after(() => sshd.stop());
    await exchange({ login: sshd.login, source, destination });
  } else {
    const far = await exchange();
    const flags = ['-e', sshCommand(far.login, root), '--remote-command', remoteCommand()];
    for (const paths of [
      [`${source}/`, `${sshHost}:${far.destination}`],
      [`${sshHost}:${far.source}/`, destination],
    ]) {
      const outcome = await sync(t, [...flags, ...paths]);
      assertStatus(outcome, 0);
      const { transport, files, peer } = outcome.summary;
      assert.deepEqual([transport, files, peer.split(':')[0]], ['rdma', 101, far.login.address]);
    }
  }
  await barrier();
  execFileSync('diff', ['-r', source, destination]);
});
