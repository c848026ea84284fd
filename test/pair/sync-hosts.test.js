// The list has two far ends in each guest, so that pieces are relayed both within a guest and between the two.
import assert from 'node:assert/strict';
import { execFileSync } from 'node:child_process';
import fs from 'node:fs';
import { join } from 'node:path';
import { MiB, assertStatus, workspace, writeFiles, writeSmallFiles } from '../support/cli.js';
import { address, barrier, exchange, pairTest, role } from '../support/pair.js';
import { pattern } from '../support/pattern.js';
import { remoteCommand, sshCommand, startSshd } from '../support/sshd.js';
import { sync } from '../support/sync.js';

pairTest('sync to a list of hosts relays over RDMA, through real sshds', async (t) => {
  const { root, source } = workspace(t);
  writeFiles(source, { large: pattern(6 * MiB + 1) });
  writeSmallFiles(source, 100);
  const homes = [1, 2].map((number) => join(root, `${role}${number}`));
  for (const home of homes) fs.mkdirSync(home);
  const sshd = await startSshd(address);
  t.after(() => sshd.stop());
  const ours = { login: sshd.login, root };
  const theirs = await exchange(ours);
  if (role === 'client') {
    const cases = Object.entries({ client: ours, server: theirs }).map(([name, guest]) => {
      fs.mkdirSync(join(root, name));
      return `${name}*) exec ${sshCommand(guest.login, join(root, name))} $host cd ${guest.root}/$host '&&' "$@";;`;
    });
    fs.writeFileSync(join(root, 'shell'), `host=$1; shift\ncase $host in\n${cases.join('\n')}\nesac\n`);
    const flags = ['-e', `sh ${root}/shell`, '--remote-command', remoteCommand(), '--timeout', 0];
    const outcome = await sync(t, [...flags, `${source}/`, 'server1,client1,server2,client2:copy']);
    assertStatus(outcome, 0);
    const { hosts, bytesSent, warnings } = outcome.summary;
    assert.deepEqual(
      hosts.map(({ transport, files }) => `${transport} ${files}`),
      Array(4).fill('rdma 101'),
    );
    const share = bytesSent / hosts[0].bytes;
    t.diagnostic(`the source sent ${share.toFixed(2)} times the tree. ${warnings?.join(' ') ?? ''}`);
    // An emulated host can be so slow that it is bypassed. Nothing else may keep it from relaying.
    assert.ok(share === 1 || warnings.every((text) => text.includes('did not answer')), String(warnings));
  }
  await barrier();
  for (const home of homes) execFileSync('diff', ['-r', source, join(home, 'copy')]);
});
