import assert from 'node:assert/strict';
import { execFileSync } from 'node:child_process';
import fs from 'node:fs';
import { join } from 'node:path';
import { describe, test } from 'node:test';
import { parseRoute } from '../../dist/cli/sync/locations.js';
import { splitCommand } from '../../dist/cli/sync/remote-shell.js';
import { fileCallFaults } from '../faults/paths.js';
import {
  MiB,
  assertSameTree,
  assertStatus,
  isInMidFile,
  run,
  temporaryFiles,
  unprivileged,
  workspace,
  writeEndlessFile,
  writeFiles,
} from '../support/cli.js';
import { pattern } from '../support/pattern.js';
import { describeTree, localShell, overTcp, startSync, sync } from '../support/sync.js';

const inShell = (script, env) => ({ prefix: ['bash', '-c', `set -o pipefail; ${script}`, 'bash'], env });
const tapped = (capture) =>
  overTcp({}, `${process.execPath} test/support/fixtures/tapped-shell.js ${capture}`);

test('operands are read as rsync reads them', async () => {
  const route = (...operands) => parseRoute(operands.map((each) => Buffer.from(each)));
  assert.deepEqual((await route('a', 'me@work@[::1]:b:c')).remote, {
    user: 'me@work',
    host: '::1',
    role: 'receiver',
  });
  assert.deepEqual((await route('h:a', ':b', 'h:', './c:d')).sources.map(String), ['a', 'b', '.']);
  assert.equal((await route('./a:b', '/c:d')).remote, undefined);
  for (const [operands, fault] of [
    [['a'], /a source and a destination/],
    [['h:a', 'g:b'], /Only one side/],
    [['h:a', 'b', 'c'], /one host/],
    [['-', 'b', 'c'], /only source/],
    [['a', 'h::module'], /daemon/],
    [['a', '-oProxyCommand=x:b'], /not a host/],
    [['a', ''], /empty/],
  ]) {
    await assert.rejects(route(...operands), fault);
  }
  assert.deepEqual(splitCommand(`ssh  -o 'A=b c' x"y""z"`), ['ssh', '-o', 'A=b c', 'xy"z']);
  assert.throws(() => splitCommand(`ssh 'open`), /quote/);
});

describe('sync', { concurrency: 2 }, () => {
  test('sends only what differs, by size and time or with -c by content, and -n only lists it', async (t) => {
    const { source, destination } = workspace(t);
    const args = [...overTcp(), `${source}/`, `far:${destination}`];
    writeFiles(source, { large: pattern(MiB), small: 'small', 'folder/same': 'same' });
    execFileSync('cp', ['-a', `${source}/.`, destination]);
    writeFiles(destination, { large: pattern(MiB, 1), extra: '' });
    execFileSync('touch', ['-r', join(source, 'large'), join(destination, 'large')]);
    writeFiles(source, { small: 'SMALL' });

    const before = describeTree(destination);
    const { stdout, stderr } = await run(t, ['sync', '-avnPSc', '--delete', ...args]);
    assert.deepEqual(stdout.split('\n').slice(0, -2).sort(), ['deleting extra', 'large', 'small']);
    assert.equal(stderr, '');
    assert.deepEqual(describeTree(destination), before);

    assert.equal((await sync(t, args)).summary.bytesSent, 'SMALL'.length);
    const { ok, bytesSent, identical, deleted } = (await sync(t, ['-c', '--delete', ...args])).summary;
    assert.deepEqual([ok, bytesSent, identical, deleted], [true, MiB, 2, 1]);
    assertSameTree(source, destination);
  });

  test('keeps holes, and expands a remote ~ and wildcards', async (t) => {
    const { source, destination } = workspace(t);
    writeFiles(source, { 'disk.img': 'start', '.hidden.img': '', other: '' });
    const image = fs.openSync(join(source, 'disk.img'), 'r+');
    fs.writeSync(image, 'middle', 20 * MiB + 5000);
    fs.ftruncateSync(image, 64 * MiB);
    fs.closeSync(image);
    const { summary } = await sync(t, [...overTcp({ HOME: source }), 'far:~/*.img', destination]);
    assert.deepEqual([summary.bytesSent, fs.readdirSync(destination)], [2 * 4096, ['disk.img']]);
    execFileSync(
      'cmp',
      [source, destination].map((folder) => join(folder, 'disk.img')),
    );
    assert.ok(fs.statSync(join(destination, 'disk.img')).blocks * 512 < MiB);
  });

  test('goes on from the parts of a partial file that are still right', async (t) => {
    const { source, destination } = workspace(t);
    const path = join(source, 'file');
    writeEndlessFile(path);
    const first = startSync(t, [path, destination]);
    const partial = () => join(destination, temporaryFiles(destination)[0]);
    await first.until(() => isInMidFile(destination) && fs.statSync(partial()).size === 3 * MiB);
    assertStatus(await first.kill('SIGINT'), 130);
    // The second piece is altered, and the third has become a hole in the source.
    const file = fs.openSync(partial(), 'r+');
    fs.writeSync(file, 'altered', MiB + 100);
    fs.closeSync(file);
    for (const size of [2 * MiB, 4 * MiB]) fs.truncateSync(path, size);
    const { summary } = await sync(t, [path, destination]);
    assert.deepEqual([summary.ok, summary.bytesSent, fs.readdirSync(destination)], [true, MiB, ['file']]);
    execFileSync('cmp', [path, join(destination, 'file')]);
  });

  test('--delete deletes nothing after an error anywhere in the source', async (t) => {
    const { source, destination } = workspace(t);
    writeFiles(source, { 'a/file': '', 'z/file': '' });
    writeFiles(destination, { 'a/extra': '', 'z/file': 'precious' });
    for (const unreadable of ['z', 'z/file']) {
      fs.chmodSync(join(source, unreadable), 0);
      const outcome = await sync(t, ['--delete', `${source}/`, destination], unprivileged);
      fs.chmodSync(join(source, unreadable), 0o755);
      assertStatus(outcome, 1);
      assert.match(outcome.stderr, /permission denied[^]*Nothing was deleted/);
      assert.ok(['a/file', 'a/extra', 'z/file'].every((path) => fs.existsSync(join(destination, path))));
    }
  });

  test('--delete spares a file under another spelling, where the destination ignores case', async (t) => {
    const { source, destination } = workspace(t);
    writeFiles(source, { README: 'same' });
    writeFiles(destination, { readme: 'same' });
    for (const path of [join(source, 'README'), join(destination, 'readme')]) fs.utimesSync(path, 1000, 1000);
    const preload = new URL('../support/fixtures/file-system-faults.js', import.meta.url);
    const env = { FILE_SYSTEM_FAULTS: 'no-case', NODE_OPTIONS: `--import=${preload}` };
    Object.assign(env, { FILE_CALL_FAULT: 'no-case', LD_PRELOAD: fileCallFaults });
    // A file is looked at in a run, or by itself where sources merge.
    for (const sources of [[`${source}/`], [`${source}/`, `${source}/`]]) {
      writeFiles(destination, { extra: '' });
      const { stderr, summary } = await sync(t, ['--delete', ...sources, destination], { env });
      assert.match(stderr, /fault: no-case/);
      assert.deepEqual([summary.identical, fs.readdirSync(destination)], [1, ['readme']]);
    }
  });

  test('an unprivileged user updates and deletes in read-only folders', async (t) => {
    const { source, destination } = workspace(t);
    writeFiles(source, { 'folder/new': 'new' });
    writeFiles(destination, { 'folder/old/inner/file': '' });
    execFileSync('chmod', ['-R', 'a-w', source, destination]);
    assertStatus(await sync(t, ['--delete', `${source}/`, destination], unprivileged), 0);
    assertSameTree(source, destination);
  });

  test('either side may be a pipe', async (t) => {
    const { source, destination } = workspace(t);
    const env = { FROM: join(source, 'data'), TO: join(source, 'back') };
    const content = pattern(3 * MiB + 1);
    fs.writeFileSync(env.FROM, content);
    const remote = `far:${destination}/piped`;
    const pushed = await sync(t, [...overTcp(), '-', remote], inShell('cat $FROM | "$@"', env));
    assert.deepEqual([pushed.summary.ok, pushed.summary.bytes], [true, content.length]);
    const pulled = await sync(t, [...overTcp(), remote, '-'], inShell('"$@" | cat >$TO', env));
    assert.deepEqual([pulled.status, JSON.parse(pulled.stderr).bytesSent], [0, content.length]);
    assert.ok(fs.readFileSync(env.TO).equals(content));
  });

  for (const [name, args, script, message] of [
    ['a pipe into a folder', ['-', '.'], 'echo | "$@"', /needs the name of a file/],
    ['a folder into a pipe', ['source', '-'], '"$@"', /Only one file/],
    ['a pipe whose reader leaves', ['source/file', '-'], '"$@" | head -c1 >/dev/null', /EPIPE/],
    ['a file onto a named pipe', ['source/file', 'fifo'], 'mkfifo fifo; "$@"', /use "-"/],
    ['a file into a missing folder', ['source/file', 'no/such'], '"$@"', /Make the folder above it/],
  ]) {
    test(`${name} fails, and says why`, async (t) => {
      const { root, source } = workspace(t);
      writeFiles(source, { file: pattern(2 * MiB) });
      const outcome = await run(t, ['sync', ...args], { ...inShell(script), cwd: root });
      assertStatus(outcome, 1);
      assert.match(outcome.stderr, message);
    });
  }

  test('a capture holds no name or content', async (t) => {
    const { root, source, destination } = workspace(t);
    const secrets = ['telltale-name', 'telltale-target', 'telltale content', 'telltale-missing'];
    writeFiles(source, { [secrets[0]]: secrets[2], large: secrets[2].repeat(100_000) });
    fs.symlinkSync(secrets[1], join(source, 'link'));
    const seen = async (name, to = join(destination, name)) => {
      await sync(t, [...tapped(join(root, name)), '-v', `${source}/`, `far:${to}`]);
      const capture = fs.readFileSync(join(root, name));
      assert.ok(capture.length > 500, 'the transfer did not pass the tap');
      return secrets.filter((text) => [text, btoa(text)].some((form) => capture.includes(form)));
    };
    assert.deepEqual(await seen('sealed'), []);
    assertSameTree(source, join(destination, 'sealed'));
    assert.ok(fs.statSync(join(root, 'sealed')).size > MiB);
    // The reason for a stop quotes a path.
    assert.deepEqual(await seen('stopped', join(destination, secrets[3], 'inner')), []);
  });

  test('a byte that is altered on the wire never reaches a file', async (t) => {
    const { root, source, destination } = workspace(t);
    writeFiles(source, { file: pattern(2 * MiB) });
    const args = [...tapped(join(root, 'capture')), `${source}/`, `far:${destination}`];
    const outcome = await sync(t, args, { env: { TAP: 'alter' } });
    assert.match(outcome.stderr, /fault: altered/);
    // Over TCP, TLS sees it and ends the connection.
    assertStatus(outcome, 1);
    assert.ok(!fs.existsSync(join(destination, 'file')));
  });

  test("a login script's output does no harm", async (t) => {
    const { source, destination } = workspace(t);
    writeFiles(source, { file: 'content' });
    const noisy = localShell.replace('shift;', 'shift; echo Welcome; printf "no line end"; echo quota >&2;');
    const outcome = await sync(t, [...overTcp({}, noisy), `${source}/`, `far:${destination}`]);
    assert.deepEqual([outcome.status, outcome.stderr], [0, 'quota\n']);
    assertSameTree(source, destination);
  });

  const hello = (release) => ['--remote-command', `echo '#pindown-sync# {"release":"${release}"}'; cat; :`];
  for (const [name, flags, message, env] of [
    [
      'no pindown',
      ['--remote-command', 'no-such-pindown'],
      /far cannot run .* Install pindown .* --remote-command/,
    ],
    [
      'a later release',
      hello('0.10.0'),
      /version 0\.10\.0 .* has \d\S+ The one here is older\. Install the same/,
    ],
    ['an earlier release', hello('0.1.0'), /version 0\.1\.0 .* The one on far is older\. Install the same/],
    ['no ssh', ['-e', 'no-such-ssh'], /Cannot run "no-such-ssh"/],
    ['a blocked port', tapped('/dev/null'), /ECONNREFUSED.* firewall .* --port/, { TAP: 'closed' }],
    ['no RDMA device', ['--transport', 'rdma'], /add --transport auto/, { PINDOWN_DEVICE: 'absent0' }],
  ]) {
    test(`${name} is named, with what to do`, async (t) => {
      const { source, destination } = workspace(t);
      const outcome = await sync(t, [...overTcp(), ...flags, source, `far:${destination}`], { env });
      assertStatus(outcome, 1);
      assert.match(outcome.summary.error.message, message);
    });
  }
});
