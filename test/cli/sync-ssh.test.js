// Through a real sshd on loopback. PINDOWN_TEST_SEEDS=FIRST-LAST tries other moments for the kills.
import assert from 'node:assert/strict';
import { execFileSync, spawn } from 'node:child_process';
import { randomUUID } from 'node:crypto';
import { once } from 'node:events';
import fs from 'node:fs';
import { join } from 'node:path';
import { after, before, describe, test } from 'node:test';
import fc from 'fast-check';
import {
  MiB,
  assertSameTree,
  assertStatus,
  isInMidFile,
  pindownCommand,
  run,
  temporaryFiles,
  workspace,
  writeEndlessFile,
  writeFiles,
  writeSmallFiles,
} from '../support/cli.js';
import { hostNames } from '../support/hosts.js';
import { pattern } from '../support/pattern.js';
import { freePort, remoteCommand, sshCommand, sshHost, startSshd } from '../support/sshd.js';
import {
  farEndOf,
  localShell,
  markedProcesses,
  overTcp,
  startSync,
  sync,
  untilNoProcess,
} from '../support/sync.js';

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

  test('a list of hosts gets the tree, though it is longer than sshd admits at once', async (t) => {
    const { root, source } = workspace(t);
    writeFiles(source, { large: pattern(3 * MiB), small: 'small' });
    const names = hostNames(12);
    for (const name of names) fs.mkdirSync(join(root, name));
    const shell = `sh -c 'host=$1; shift; exec ${sshCommand(sshd.login, root)} $host cd ${root}/$host "&&" "$@"' sh`;
    const outcome = await sync(t, [
      ...overTcp({}, shell),
      '--host',
      '127.0.0.1',
      `${source}/`,
      'n[1-12]:copy',
    ]);
    assertStatus(outcome, 0);
    for (const name of names) assertSameTree(source, join(root, name, 'copy'));
    if (!outcome.summary.warnings) assert.equal(outcome.summary.bytesSent, 3 * MiB + 5);
  });

  test("a copy outlasts sshd's limit on idle sessions", async (t) => {
    const { root, destination } = workspace(t);
    const strict = await startSshd('127.0.0.1', ['ChannelTimeout session:*=5s']);
    t.after(() => strict.stop());
    const ssh = sshCommand(strict.login, root);
    const near = startSync(t, [...overTcp({}, ssh), '-', `${sshHost}:${destination}/file`]);
    near.child.stdin.write('first ');
    await near.until(() => temporaryFiles(destination).length > 0);
    // A later session that really is idle shows when the limit has passed.
    const [status] = await once(spawn('sh', ['-c', `exec ${ssh} ${sshHost} cat`]), 'exit');
    assert.equal(status, 255);
    near.child.stdin.end('last');
    assertStatus(await near.exited, 0);
    assert.equal(fs.readFileSync(join(destination, 'file'), 'utf8'), 'first last');
  });

  test('the end of a copy leaves its ssh to the other sessions that share it', async (t) => {
    const { root, destination } = workspace(t);
    const ssh = `${sshCommand(sshd.login, root)} -o ControlMaster=auto -o ControlPath=${root}/master`;
    const mark = randomUUID();
    const env = { PINDOWN_TEST_MARK: mark };
    const near = startSync(t, [...overTcp({}, ssh), '-', `${sshHost}:${destination}/file`], { env });
    await near.until(() => fs.existsSync(join(root, 'master')));
    const other = spawn('sh', ['-c', `exec ${ssh} ${sshHost} cat`]);
    const ended = once(other, 'exit');
    const echo = (text) => (other.stdin.write(text), Promise.race([once(other.stdout, 'data'), ended]));
    await echo('before');
    near.child.stdin.end('content');
    assertStatus(await near.exited, 0);
    assert.equal(String(await echo('after')), 'after');
    other.stdin.end();
    await untilNoProcess(mark);
  });

  test('a terminal that ssh is set to force does no harm, even to a long request', async (t) => {
    const { root, source, destination } = workspace(t);
    writeFiles(source, { file: 'content' });
    const mark = randomUUID();
    const ssh = `${sshCommand(sshd.login, root)} -o RequestTTY=force`;
    const flags = [...overTcp({ PINDOWN_TEST_MARK: mark }, ssh), '--exclude', 'x'.repeat(10_000)];
    for (const hosts of [sshHost, 'n[1]']) {
      fs.rmSync(destination, { recursive: true });
      assertStatus(
        await sync(t, [...flags, '--host', '127.0.0.1', `${source}/`, `${hosts}:${destination}`]),
        0,
      );
      assertSameTree(source, destination);
      assert.deepEqual(markedProcesses(mark), []);
    }
  });
});

describe('through another remote shell', { concurrency: 2 }, () => {
  test('under tcsh, a variable is set with env, and the errors say so', async (t) => {
    const { source, destination } = workspace(t);
    const tcsh = `sh -c 'shift; exec tcsh -f -c "$*"' sh`;
    const copy = (command) =>
      sync(t, [...overTcp({}, tcsh), '--remote-command', command, source, `far:${destination}`]);
    assertStatus(await copy(remoteCommand({ A: 'b' })), 0);
    assert.match((await copy(`A=b ${pindownCommand.join(' ')}`)).stderr, /Put "env" before it/);
    assert.match((await copy('no-such-pindown')).stderr, /Install pindown there/);
  });

  test('behind NAT, the cause is named, and a port that is forwarded is found by the typed name', async (t) => {
    const { source, destination } = workspace(t);
    // The far end gives an address of its own at which nothing answers here.
    const shell = `sh -c 'shift; sh -c "$*" | sed -u s/127.0.0.1/127.0.0.2/' sh`;
    const copy = (...flags) => sync(t, [...overTcp({}, shell), ...flags, source, `127.0.0.1:${destination}`]);
    assert.match((await copy()).stderr, /tried 127\.0\.0\.2.* behind NAT, forward that port/);
    assertStatus(await copy('--port', await freePort()), 0);
  });

  test('--timeout gives up one host that has stopped', async (t) => {
    const { source, destination } = workspace(t);
    writeEndlessFile(join(source, 'endless'));
    const mark = randomUUID();
    const near = startSync(t, [
      ...overTcp({ PINDOWN_TEST_MARK: mark }),
      '--timeout',
      5,
      source,
      `far:${destination}`,
    ]);
    await near.until(() => isInMidFile(destination));
    process.kill(farEndOf(mark), 'SIGSTOP');
    const outcome = await near.exited;
    assertStatus(outcome, 1);
    assert.match(outcome.stderr, /far gave no sign of life for 5 s/);
    assert.deepEqual(markedProcesses(mark), []);
  });

  test("a host's or user's name is never printed with its control characters", async (t) => {
    const { source, destination } = workspace(t);
    const talkative = localShell.replace('shift;', 'echo "$2" >&2; shift 3;');
    for (const [target, shell, expected] of [
      ['a\x1bb', localShell, /^Sent to a\\u001bb over/],
      ['a\x1bb', 'false', /on a\\u001bb ended/],
      ['u\x1b@n[1]', talkative, /^u\\u001b@n1: source/m],
      ['u\x1b@n[1]', 'false', /^ +u\\u001b@n1: /m],
    ]) {
      execFileSync('rm', ['-rf', join(destination, 'source')]);
      const flags = [...overTcp({}, shell), '--host', '127.0.0.1', ...(target.includes('@') ? ['-v'] : [])];
      const { stdout, stderr } = await run(t, ['sync', ...flags, source, `${target}:${destination}`]);
      assert.match(stdout + stderr, expected);
      assert.ok(!(stdout + stderr).includes('\x1b'));
    }
  });
});
