// Both hosts make the same source from the same pattern, so the receiver can compare with its own.
import assert from 'node:assert/strict';
import { execFileSync } from 'node:child_process';
import { readdirSync } from 'node:fs';
import { join } from 'node:path';
import {
  MiB,
  assertStatus,
  isInMidFile,
  listen,
  start,
  temporaryFiles,
  workspace,
  writeFiles,
  writeSmallFiles,
} from '../support/cli.js';
import { address, barrier, exchange, pairTest, role } from '../support/pair.js';
import { pattern } from '../support/pattern.js';

const receives = role === 'server';

async function startThisEnd(t, { source, destination }) {
  if (!receives) return start(t, ['send', '--json', await exchange(), source]);
  const receiver = await listen(t, ['receive', destination, '--once', '--json'], { host: address });
  await exchange(receiver.target);
  return receiver;
}

async function copyWhole(t, folders) {
  const outcome = await (await startThisEnd(t, folders)).exited;
  assertStatus(outcome, 0);
  if (receives) execFileSync('diff', ['-r', folders.source, join(folders.destination, 'source')]);
  return JSON.parse(outcome.stdout);
}

pairTest('a 90 MB file and 2,000 small files arrive identical', async (t) => {
  const folders = workspace(t);
  writeFiles(folders.source, { large: pattern(90e6) });
  writeSmallFiles(join(folders.source, 'tree'), 2000);
  const { transport, files } = await copyWhole(t, folders);
  assert.deepEqual({ transport, files }, { transport: 'rdma', files: 2001 });
});

pairTest('killing either end in mid-file leaves no wrong file, and a rerun completes the copy', async (t) => {
  const folders = workspace(t);
  const { source, destination } = folders;
  writeFiles(source, { large: pattern(40 * MiB) });
  for (const victim of ['client', 'server']) {
    const end = await startThisEnd(t, folders);
    if (receives) {
      const earlier = temporaryFiles(destination);
      await end.until(
        () => isInMidFile(destination) && !temporaryFiles(destination).some((path) => earlier.includes(path)),
      );
      // Held still, so that the file cannot finish before the kill.
      end.child.kill('SIGSTOP');
    }
    await barrier();
    if (role === victim) await end.kill('SIGKILL');
    await barrier();
    end.child.kill('SIGCONT');
    assertStatus(await end.exited, role === victim ? 'SIGKILL' : 1);
    if (receives) {
      assert.ok(!readdirSync(join(destination, 'source')).includes('large'));
      assert.equal(temporaryFiles(destination).length, 1);
    }
  }
  assert.equal((await copyWhole(t, folders)).files, 1);
});
