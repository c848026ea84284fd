// Through a real sshd on loopback. PINDOWN_TEST_SEEDS=FIRST-LAST tries other moments for the kills.
import assert from 'node:assert/strict';
import { randomUUID } from 'node:crypto';
import fs from 'node:fs';
import { join } from 'node:path';
import { after, before, describe, test } from 'node:test';
import fc from 'fast-check';
import {
  MiB,
  assertSameTree,
  assertStatus,
  isInMidFile,
  temporaryFiles,
  workspace,
  writeEndlessFile,
  writeFiles,
  writeSmallFiles,
} from '../support/cli.js';
import { pattern } from '../support/pattern.js';
import { freePort, sshCommand, sshHost, startSshd } from '../support/sshd.js';
import { farEndOf, markedProcesses, overTcp, startSync, sync, untilNoProcess } from '../support/sync.js';

const [firstSeed, lastSeed] = (process.env.PINDOWN_TEST_SEEDS ?? '1-2').split('-').map(Number);

let sshd;
before(async () => (sshd = await startSshd()));
after(() => sshd.stop());

/** A workspace, and how to start a copy of it whose processes can be found. */
function prepare(t, direction) {
  const folders = workspace(t);
  const { root, source, destination } = folders;
  const mark = randomUUID();
  const env = { PINDOWN_TEST_MARK: mark };
  const paths =
    direction === 'push'
      ? [`${source}/`, `${sshHost}:${destination}`]
      : [`${sshHost}:${source}/`, destination];
  const args = [...overTcp(env, sshCommand(sshd.login, root)), ...paths];
  return { ...folders, mark, begin: (options) => startSync(t, args, { env, ...options }) };
}

/** Bytes in the files below `folder`, partial ones included, while it may be changing. */
function bytesIn(folder) {
  const statsOf = (path) => fs.statSync(join(folder, path), { throwIfNoEntry: false });
  const all = fs.readdirSync(folder, { recursive: true }).map(statsOf);
  return all.reduce((sum, stats) => sum + (stats?.isFile() ? stats.size : 0), 0);
}

describe('through ssh', { concurrency: 2 }, () => {
  for (let seed = firstSeed; seed <= lastSeed; seed++) {
    const [direction, victim] = [['push', 'pull'][seed % 2], ['near', 'far'][(seed >> 1) % 2]];
    test(`a ${direction} whose ${victim} end is killed leaves no process, and is resumed: seed ${seed}`, async (t) => {
      const { source, destination, mark, begin } = prepare(t, direction);
      writeSmallFiles(join(source, 'a'), 40);
      writeFiles(source, { b: pattern(8 * MiB, seed), c: pattern(24 * MiB + 1, seed + 1) });
      const total = bytesIn(source) + 3 * MiB;
      // So that the copy cannot end before the kill.
      writeEndlessFile(join(source, 'z'));
      const [moment] = fc.sample(fc.integer({ min: 1, max: 24 * MiB }), { seed, numRuns: 1, unbiased: true });
      const first = begin();
      await first.until(() => bytesIn(destination) >= moment);
      process.kill(victim === 'near' ? first.child.pid : farEndOf(mark), 'SIGKILL');
      assertStatus(await first.exited, victim === 'near' ? 'SIGKILL' : 1);
      await untilNoProcess(mark);
      const held = bytesIn(destination);

      fs.truncateSync(join(source, 'z'), 3 * MiB);
      const second = await begin().exited;
      assertStatus(second, 0);
      assertSameTree(source, destination);
      const resent = second.summary.bytesSent - (total - held);
      t.diagnostic(`${held} of ${total} bytes were there, and ${resent} of them were sent again`);
      assert.ok(resent < 2 * MiB, `${resent} bytes were sent again`);
      assert.deepEqual(markedProcesses(mark), []);
    });
  }

  test('under nohup a hang-up changes nothing, and the death of ssh ends both ends', async (t) => {
    const { source, destination, mark, begin } = prepare(t, 'push');
    const path = join(source, 'endless');
    writeEndlessFile(path);
    const near = begin({ prefix: ['nohup'] });
    await near.until(() => isInMidFile(destination));
    const ssh = markedProcesses(mark).find(({ command }) => command[0] === 'ssh').pid;
    for (const pid of [near.child.pid, ssh]) process.kill(pid, 'SIGHUP');
    const bytesRead = () =>
      Number(/rchar: (\d+)/.exec(fs.readFileSync(`/proc/${near.child.pid}/io`, 'utf8'))[1]);
    const atHangUp = bytesRead();
    await near.until(() => bytesRead() > atHangUp + 200 * MiB);
    process.kill(ssh, 'SIGKILL');
    const outcome = await near.exited;
    assertStatus(outcome, 1);
    assert.match(outcome.stderr, /The receiver stopped: The ssh connection was closed/);
    await untilNoProcess(mark);
    assert.equal(temporaryFiles(destination).length, 1);
  });

  test('a failure of ssh is passed on, with a way to check it', async (t) => {
    const { root, source } = workspace(t);
    const ssh = sshCommand({ ...sshd.login, port: await freePort() }, root);
    const outcome = await sync(t, [...overTcp({}, ssh), source, `${sshHost}:${root}`]);
    assertStatus(outcome, 1);
    assert.match(outcome.stderr, /Connection refused[^]*Check that "ssh far\.invalid true" works/);
  });
});
