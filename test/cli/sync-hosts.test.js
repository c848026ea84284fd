// One source and many hosts, over TCP. test/model/sync-hosts.test.js has the seeded faults.
import assert from 'node:assert/strict';
import { execFileSync } from 'node:child_process';
import fs from 'node:fs';
import { join } from 'node:path';
import { describe, test } from 'node:test';
import {
  MiB,
  assertSameTree,
  assertStatus,
  isInMidFile,
  pindownCommand,
  run,
  start,
  temporaryFiles,
  writeEndlessFile,
  writeFiles,
  writeSmallFiles,
} from '../support/cli.js';
import { startCluster } from '../support/cluster.js';
import { hostsWorkspace, withFault } from '../support/hosts.js';
import { pattern } from '../support/pattern.js';
import { startSlurm } from '../support/slurm.js';
import { markedProcesses } from '../support/sync.js';

const byHost = ({ hosts }, field) => hosts.map((host) => host[field]);
const hasBegun = (folder) => fs.existsSync(folder) && isInMidFile(folder);

/** Large, middling and small files. Returns their size. */
function writeTree(source, large = 20 * MiB + 1) {
  writeFiles(source, { large: pattern(large, 1), 'sub/middling': pattern(300_000, 2), empty: '' });
  writeSmallFiles(join(source, 'small'), 200);
  const sizes = execFileSync('find', [source, '-type', 'f', '-printf', '%s '], { encoding: 'utf8' });
  return sizes.split(' ').reduce((sum, size) => sum + Number(size), 0);
}

describe('to many hosts', { concurrency: 2 }, () => {
  test('every host gets the tree, which leaves the source once, and a second run sends nothing', async (t) => {
    const { source, copy, assertCopied, mark } = hostsWorkspace(t, 4);
    const size = writeTree(source);
    fs.writeFileSync(join(source, 'sparse'), pattern(8192));
    fs.truncateSync(join(source, 'sparse'), 3 * MiB + 8192);
    fs.appendFileSync(join(source, 'sparse'), pattern(100));
    const first = await copy();
    assertStatus(first, 0);
    assertCopied();
    const data = size + 8192 + 100;
    assert.deepEqual(byHost(first.summary, 'host'), ['n1', 'n2', 'n3', 'n4']);
    assert.deepEqual(byHost(first.summary, 'bytesSent'), [data, data, data, data]);
    // A machine that stalls has a host bypassed, and says so.
    if (!first.summary.warnings) assert.equal(first.summary.bytesSent, data);
    assert.deepEqual(markedProcesses(mark), []);
    const { summary } = await copy();
    assert.deepEqual(
      [summary.ok, summary.bytesSent, byHost(summary, 'identical')],
      [true, 0, [204, 204, 204, 204]],
    );
  });

  test('each host gets only what it lacks, and -n and --delete mean the same on each', async (t) => {
    const { source, copy, copyOn, setCommand, assertCopied, argumentsFor } = hostsWorkspace(t, 3);
    const size = writeTree(source);
    fs.renameSync(join(source, 'large'), join(source, '..', 'large'));
    await copy([], 'n[2-3]');
    fs.renameSync(join(source, '..', 'large'), join(source, 'large'));
    setCommand('n3', withFault('SIGKILL:20'));
    assert.match((await copy([], 'n[2-3]')).stderr, /n3: fault: SIGKILL/);
    setCommand('n3', pindownCommand);
    const [partial] = temporaryFiles(copyOn('n3'));
    fs.writeFileSync(join(copyOn('n3'), partial), pattern(20 * MiB + 1, 1).subarray(0, 12 * MiB));
    writeFiles(copyOn('n2'), { stale: '' });

    const dry = await run(t, ['sync', ...argumentsFor(['-n', '--delete'])]);
    assertStatus(dry, 0);
    for (const line of ['n1: large', 'n2: deleting stale', 'n3: large'])
      assert.ok(dry.stdout.includes(`${line}\n`), line);
    assert.match(dry.stdout, /^Dry run on 3 hosts, nothing changed/m);
    assert.deepEqual(
      [fs.existsSync(copyOn('n1')), fs.existsSync(join(copyOn('n2'), 'stale'))],
      [false, true],
    );

    const { summary } = await copy(['--delete']);
    assertCopied();
    assert.deepEqual(byHost(summary, 'bytesSent'), [size, 0, 8 * MiB + 1]);
    if (!summary.warnings) assert.equal(summary.bytesSent, size);
  });

  test('a host that is far behind is served from the disk of one that has finished', async (t) => {
    const { source, copy, setCommand, copyOn, assertCopied } = hostsWorkspace(t, 2);
    const size = writeTree(source, 40 * MiB);
    writeFiles(source, { 'the-last': pattern(20 * MiB) });
    const wait = 'until [ -e "$0/the-last" ]; do sleep 0.1; done; exec "$@"';
    setCommand('n2', ['sh', '-c', wait, copyOn('n1'), ...pindownCommand]);
    const { summary } = await copy(['--timeout', 0]);
    assertCopied();
    if (!summary.warnings) assert.equal(summary.bytesSent, size + 20 * MiB);
  });

  test('hosts that are unreachable, full, killed or stopped are named, and a rerun completes just those', async (t) => {
    const { source, begin, copy, homeOf, setCommand, assertCopied, mark } = hostsWorkspace(t, 6);
    const size = writeTree(source, 40 * MiB);
    fs.renameSync(homeOf('n1'), homeOf('away'));
    const onSmallDisk = 'mkdir -p copy && mount -t tmpfs -o size=4m none copy && exec "$@"';
    setCommand('n2', [
      'unshare',
      '--map-root-user',
      '--mount',
      'sh',
      '-c',
      onSmallDisk,
      'sh',
      ...pindownCommand,
    ]);
    setCommand('n3', withFault('SIGKILL:5'));
    setCommand('n4', withFault('SIGSTOP:9'));
    const first = await begin(['--timeout', 10]).exited;
    assertStatus(first, 1);
    assert.deepEqual(byHost(first.summary, 'ok'), [false, false, false, false, true, true]);
    assertCopied(['n5', 'n6']);
    assert.match(first.stderr, /n3: fault: SIGKILL/);
    assert.match(first.stderr, /n4: fault: SIGSTOP/);
    assert.match(
      first.stderr,
      /4 of 6 hosts failed.*\n +n1: .*no route to n1.*\n +n2: .*no space.*\n +n3: .+\n +n4: .*no sign of life/,
    );
    assert.match(first.summary.hosts[1].error.message, /Free some space/);
    assert.deepEqual(markedProcesses(mark), []);

    fs.renameSync(homeOf('away'), homeOf('n1'));
    for (const name of ['n2', 'n3', 'n4']) setCommand(name, pindownCommand);
    const second = await copy();
    assertStatus(second, 0);
    assertCopied();
    const sent = byHost(second.summary, 'bytesSent');
    assert.deepEqual([sent[0], sent[4], sent[5]], [size, 0, 0]);
  });

  test('the others finish while a host stays stopped, and it carries on when it runs again', async (t) => {
    const { source, begin, copyOn, setCommand, assertCopied, mark } = hostsWorkspace(t, 2);
    writeFiles(source, { file: pattern(40 * MiB) });
    // The second host starts only then, so it is sure to be sent to the first for its pieces.
    setCommand('n1', withFault('SIGSTOP:3'));
    setCommand('n2', ['sh', '-c', 'until [ -e go ]; do sleep 0.1; done; exec "$@"', 'sh', ...pindownCommand]);
    const near = begin(['--timeout', 0]);
    await near.until(({ stderr }) => stderr.includes('fault: SIGSTOP'));
    fs.writeFileSync(join(copyOn('n2'), '../go'), '');
    await near.until(() => fs.existsSync(join(copyOn('n2'), 'file')));
    for (const { pid } of markedProcesses(mark)) process.kill(pid, 'SIGCONT');
    const outcome = await near.exited;
    assertStatus(outcome, 0);
    assert.match(outcome.stderr, /n2 could not fetch from n1, and went elsewhere\. It did not answer/);
    assertCopied();
  });

  test('what a relay corrupts is caught, and fetched elsewhere', async (t) => {
    const { source, copy, assertCopied } = hostsWorkspace(t, 3, { commandOf: () => withFault('corrupt:1') });
    writeTree(source, 4 * MiB);
    const outcome = await copy();
    assertStatus(outcome, 0);
    assert.match(outcome.stderr, /fault: corrupt/);
    assert.match(
      outcome.summary.warnings.join(),
      /What n\d passed on to n\d did not match the source's checksums/,
    );
    assertCopied();
  });

  test('hosts that share a file system write it once, and the source itself may be among them', async (t) => {
    const { root, source, copy, homeOf, copyOn, assertCopied } = hostsWorkspace(t, 5);
    const size = writeTree(source, 4 * MiB);
    for (const name of ['n2', 'n3']) {
      fs.rmSync(homeOf(name), { recursive: true });
      fs.symlinkSync('n1', homeOf(name));
    }
    fs.symlinkSync(source, copyOn('n5'));
    execFileSync('cp', ['-a', source, join(root, 'before')]);
    const outcome = await copy(['--delete']);
    assertStatus(outcome, 0);
    assertCopied(['n1', 'n4']);
    assertSameTree(join(root, 'before'), source);
    assert.deepEqual(byHost(outcome.summary, 'bytesSent').sort(), [0, 0, 0, size, size]);
  });

  test('--remove-source-files removes a file only once every host has it', async (t) => {
    const { source, copy, copyOn } = hostsWorkspace(t, 2);
    writeFiles(source, { a: 'a', b: pattern(MiB) });
    assertStatus(await copy(['--remove-source-files'], 'n[1-3]'), 1);
    assert.deepEqual(fs.readdirSync(source), ['a', 'b']);
    fs.rmSync(copyOn('n2'), { recursive: true });
    assertStatus(await copy(['--remove-source-files']), 0);
    assert.deepEqual(
      [source, copyOn('n1'), copyOn('n2')].map((each) => fs.readdirSync(each).join()),
      ['', 'a,b', 'a,b'],
    );
  });

  test('far ends start ten at a time, as the user that the list or file names', async (t) => {
    const { root, source, flags, homeOf, names } = hostsWorkspace(t, 25, {
      commandOf: () => ['sh', '-c', 'echo "$LOGIN_NAME" >user; echo + >>../log; sleep 0.3; echo - >>../log'],
    });
    fs.writeFileSync(join(root, 'list'), 'n[1-24] slots=2\r\nyou@n25\r\n');
    const outcome = await run(t, ['sync', ...flags, '--hosts-file', join(root, 'list'), source, 'me@:copy']);
    assert.match(outcome.stderr, /25 of 25 hosts failed/);
    const users = names.map((name) => fs.readFileSync(join(homeOf(name), 'user'), 'utf8').trim());
    assert.deepEqual(users, [...Array(24).fill('me'), 'you']);
    let running = 0;
    const levels = fs
      .readFileSync(homeOf('log'), 'utf8')
      .match(/[+-]/g)
      .map((sign) => (running += sign === '+' ? 1 : -1));
    // A start that takes seconds gives up its place.
    assert.ok(Math.max(...levels) > 1 && Math.max(...levels) <= 20, String(levels));
  });

  test('a terminal shows the job and the slowest host in three lines, and Ctrl-C leaves no far end', async (t) => {
    const { source, argumentsFor, options, copyOn, names, mark } = hostsWorkspace(t, 3);
    writeEndlessFile(join(source, 'endless'));
    const prefix = ['bash', '-c', 'exec script -qec "exec ${*@Q}" /dev/null', 'bash'];
    const env = { ...options.env, TERM: 'xterm', SHELL: '/bin/sh' };
    const near = start(t, ['sync', ...argumentsFor([], 'n[1-4]')], { prefix, env });
    const status = /\[-+\] +0% .* of 3 TiB .*\r\n4 hosts: 3 copying, 1 failed\r\nslowest: n\d +0% .*endless/;
    await near.until(({ stdout }) => status.test(stdout) && names.map(copyOn).every(hasBegun));
    near.child.stdin.write('\x03');
    const outcome = await near.exited;
    assertStatus(outcome, 130);
    // These far ends share the terminal, so one may report the Ctrl-C before the near end has seen its own.
    assert.match(
      outcome.stdout,
      /Interrupted by SIGINT\. 4 of 4 hosts did not finish\.\r\n( +n[1-3]: [^\n]*\n)* +n4: [^\n]*\n$/,
    );
    assert.deepEqual(markedProcesses(mark), []);
  });

  test('srun starts the far ends inside an allocation, with no ssh', async (t) => {
    const { source, names, homeOf, copyOn } = hostsWorkspace(t, 3);
    writeTree(source, 4 * MiB);
    const cluster = await startCluster(3);
    t.after(() => cluster.stop());
    await startSlurm(cluster);
    // srun runs no shell, and gives every host the same folder.
    const onHost = join(cluster.folder, 'pindown');
    const script = `#!/bin/sh\ncd ${homeOf('n')}\${SLURMD_NODENAME#node} && exec ./pindown "$@"\n`;
    fs.writeFileSync(onHost, script, { mode: 0o755 });
    const flags = ['--transport', 'tcp', '-e', 'srun -N1 -n1 -w', '--remote-command', `env A=b ${onHost}`];
    const command = [...pindownCommand, 'sync', ...flags, `${source}/`];
    const outcome = await cluster.run([
      'salloc',
      '-N3',
      'sh',
      '-c',
      '"$@" "$SLURM_JOB_NODELIST:copy"',
      'sh',
      ...command,
    ]);
    assertStatus(outcome, 0);
    assert.match(
      outcome.stdout,
      /^Sent to 3 hosts over TCP: 609 files and [\d.]+ MiB in all, in [\d.]+ s; [\d.]+ MiB left this host\n$/,
    );
    for (const name of names) assertSameTree(source, copyOn(name));
  });
});
