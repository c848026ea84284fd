// What people hand to `send` and `receive`, and the shared places where they run them.
import assert from 'node:assert/strict';
import { spawn } from 'node:child_process';
import { createHash } from 'node:crypto';
import { once } from 'node:events';
import fs from 'node:fs';
import { join } from 'node:path';
import { describe, test } from 'node:test';
import {
  MiB,
  assertStatus,
  copy,
  isInMidFile,
  listen,
  run,
  secret,
  start,
  temporaryFiles,
  unprivileged,
  workspace,
  writeFiles,
} from '../support/cli.js';
import { pattern } from '../support/pattern.js';

const flags = ['--transport', 'tcp'];
const modeOf = (...path) => fs.statSync(join(...path)).mode & 0o7777;
/** As a writer that gave up leaves it. */
const partialOf = (name, serial = 0) =>
  `.pindown-2-${createHash('sha256').update(name).digest('hex').slice(0, 16)}-0123456789ab-0-777-${serial}.part`;

/** Long enough for `interleave` to hold its sender after one message. */
const writeLargeFile = (path) => fs.writeFileSync(path, pattern(10 * MiB));

/** Holds one sender still in mid-file while `meanwhile` runs, and then lets it finish. */
async function interleave(t, receiver, path, destination, meanwhile) {
  const preload = new URL('../support/fixtures/file-system-faults.js', import.meta.url);
  const env = { FILE_SYSTEM_FAULTS: 'held-read', NODE_OPTIONS: `--import=${preload}` };
  const sender = start(t, ['send', '--json', ...flags, receiver.target, path], { env });
  await sender.until(() => isInMidFile(destination));
  await meanwhile();
  assert.equal(temporaryFiles(destination).length, 1, 'the first sender is no longer in mid-file');
  const outcome = await sender.kill('SIGUSR2');
  assertStatus(outcome, 0);
  assert.deepEqual(temporaryFiles(destination), []);
  return JSON.parse(outcome.stdout);
}

describe('sources', { concurrency: 2 }, () => {
  for (const script of ['echo data | "$@" /dev/stdin', '"$@" <(echo data)', '"$@" -L /dev/fd/0 <<<data']) {
    test(`piped data is refused with the way to send it: ${script}`, async (t) => {
      const outcome = await run(t, ['send', '127.0.0.1:1'], { prefix: ['bash', '-c', script, 'bash'] });
      assertStatus(outcome, 1);
      assert.match(outcome.stderr, /open pipe.*pindown sync - HOST:FILE/);
    });
  }

  test('links into a store outside get a warning, and -L sends what they lead to', async (t) => {
    const { source, destination } = workspace(t);
    const model = join(source, 'model');
    writeFiles(source, { 'blobs/ab12': pattern(MiB), 'model/config': '{}' });
    fs.symlinkSync('../blobs/ab12', join(model, 'weights'));
    fs.symlinkSync('../model/config', join(model, 'inside'));
    for (const end of await copy(t, [model], destination, { flags })) {
      assertStatus(end, 0);
      assert.match(end.stderr, /warning: 1 link leads outside .* Add -L .*weights" -> "\.\.\/blobs\/ab12"/);
    }
    const [sent] = await copy(t, ['-L', model], destination, { flags, receiverFlags: ['--overwrite'] });
    assert.deepEqual([sent.status, sent.stderr], [0, '']);
    assert.ok(fs.readFileSync(join(destination, 'model/weights')).equals(pattern(MiB)));
  });

  test('a file named like a partial one is delivered and stays, while a real leftover goes', async (t) => {
    const { source, destination } = workspace(t);
    // One real name sorts before its partial's, and one after.
    const names = ['-early', partialOf('-early'), partialOf('late'), 'late'].sort();
    writeFiles(source, Object.fromEntries(names.map((name) => [name, name])));
    await copy(t, [source], destination, { flags });
    writeFiles(destination, { [`source/${partialOf('late', 1)}`]: 'left by an earlier run' });
    for (const end of await copy(t, [source], destination, { flags })) assert.equal(end.summary.identical, 4);
    assert.deepEqual(fs.readdirSync(join(destination, 'source')), names);
  });

  test('a partial file is gone on from, and cleared away', async (t) => {
    const { source, destination } = workspace(t);
    writeFiles(source, { file: pattern(3 * MiB) });
    fs.writeFileSync(join(destination, partialOf('file')), pattern(3 * MiB).subarray(0, 2.5 * MiB), {
      mode: 0o600,
    });
    const [{ summary }] = await copy(t, [join(source, 'file')], destination, { flags });
    assert.deepEqual([summary.bytesSent, fs.readdirSync(destination)], [MiB, ['file']]);
    assert.ok(fs.readFileSync(join(destination, 'file')).equals(pattern(3 * MiB)));
  });

  test('a file that is written through a mapping is reported, though its times do not move', async (t) => {
    const { destination } = workspace(t);
    // On tmpfs no writeback comes to move the times.
    const folder = fs.mkdtempSync('/dev/shm/pindown-');
    t.after(() => fs.rmSync(folder, { recursive: true }));
    const path = join(folder, 'mapped');
    fs.writeFileSync(path, pattern(32 * MiB));
    const writer = spawn('python3', ['test/support/fixtures/mapped-writer.py', path]);
    t.after(() => writer.kill());
    await once(writer.stdout, 'data');
    const { ctimeMs } = fs.statSync(path);
    for (const end of await copy(t, [path], destination, { flags })) {
      assertStatus(end, 1);
      assert.match(end.stderr, /mapped": it changed while it was being read/);
    }
    assert.deepEqual([fs.statSync(path).ctimeMs, fs.readdirSync(destination)], [ctimeMs, []]);
  });
});

describe('shared places', { concurrency: 2 }, () => {
  test('two receivers given the same file at once end as if they had come in turn', async (t) => {
    const { source, destination } = workspace(t);
    const path = join(source, 'file');
    writeLargeFile(path);
    const receiver = await listen(t, ['receive', destination, '--once', ...flags]);
    const { files, identical } = await interleave(t, receiver, path, destination, async () => {
      for (const end of await copy(t, [path], destination, { flags })) assertStatus(end, 0);
    });
    assert.deepEqual({ files, identical }, { files: 0, identical: 1 });
  });

  test('two senders fill one read-only folder', async (t) => {
    const { source, destination } = workspace(t);
    writeFiles(source, { 'quick/shared/small': 'small', 'slow/shared/large': '' });
    writeLargeFile(join(source, 'slow/shared/large'));
    const [quick, slow] = ['quick', 'slow'].map((each) => join(source, each, 'shared'));
    for (const folder of [quick, slow]) fs.chmodSync(folder, 0o555);
    const receiver = await listen(t, ['receive', destination, ...flags], unprivileged);
    await interleave(t, receiver, slow, destination, async () => {
      assertStatus(await run(t, ['send', ...flags, receiver.target, quick]), 0);
      assert.equal(modeOf(destination, 'shared'), 0o555);
    });
    assert.deepEqual(fs.readdirSync(join(destination, 'shared')), ['large', 'small']);
    assert.equal(modeOf(destination, 'shared'), 0o555);
  });

  test("a project folder's group and setgid bit are inherited, as with cp", async (t) => {
    const { source, destination } = workspace(t);
    writeFiles(source, { 'inner/file': '' });
    fs.chmodSync(join(source, 'inner'), 0o775);
    const group = process.getuid() === 0 ? 4242 : process.getgroups().at(-1);
    fs.chownSync(destination, -1, group);
    fs.chmodSync(destination, 0o2775);
    await copy(t, [source], destination, { flags });
    assert.equal(modeOf(destination, 'source/inner'), 0o2775);
    assert.equal(fs.statSync(join(destination, 'source/inner/file')).gid, group);
  });

  test('a receiver under nohup outlives a hang-up, and one on a terminal does not', async (t) => {
    const { source, destination } = workspace(t);
    const receiver = await listen(t, ['receive', destination, '--once', ...flags], { prefix: ['nohup'] });
    receiver.child.kill('SIGHUP');
    assertStatus(await run(t, ['send', ...flags, receiver.target, source]), 0);
    assertStatus(await receiver.exited, 0);

    const prefix = ['bash', '-c', 'exec script -qec "echo pid \\$\\$; exec ${*@Q}" /dev/null', 'bash'];
    const attached = await listen(t, ['receive', destination, '--once', ...flags], {
      prefix,
      env: { SHELL: '/bin/sh' },
    });
    const [, pid] = await attached.until(({ stdout }) => /pid (\d+)/.exec(stdout));
    process.kill(Number(pid), 'SIGHUP');
    assertStatus(await attached.exited, 129);
  });

  test('a receiver works without netlink and without /proc/sys, and PINDOWN_TRANSPORT holds', async (t) => {
    const { source, destination } = workspace(t);
    const preload = new URL('../support/fixtures/hardened-host.js', import.meta.url);
    const end = { env: { NODE_OPTIONS: `--import=${preload}`, PINDOWN_TRANSPORT: 'tcp' } };
    const receiver = await listen(t, ['receive', destination, '--once'], { host: '0.0.0.0', ...end });
    assertStatus(await run(t, ['send', `127.0.0.1:${receiver.port}`, source], end), 0);
    const { stdout, stderr } = await receiver.exited;
    assert.match(stdout, /Received from .* over TCP/);
    assert.match(stderr, /fault: no netlink[^]*fault: no \/proc\/sys/);
  });
});

describe('secrets', () => {
  test('what an editor adds to a secret file does not count, and a refusal names the file', async (t) => {
    const { root, source, destination } = workspace(t);
    writeFiles(root, {
      edited: `\ufeff${secret} \r\n\r\n`,
      wrong: 'another',
      wide: Buffer.from('\ufeffs3', 'utf16le'),
    });
    const receiver = await listen(t, ['receive', destination, ...flags]);
    const send = (name) =>
      run(t, ['send', ...flags, '--secret-file', join(root, name), receiver.target, source]);
    assertStatus(await send('edited'), 0);
    const [wrong, wide] = [await send('wrong'), await send('wide')];
    assertStatus(wrong, 1);
    assert.match(wrong.stderr, /not have the same secret\. This end used the secret in ".*\/wrong"/);
    await receiver.until(({ stderr }) => /^pindown: Refused 127\.0\.0\.1:\d+\. .*same secret/.test(stderr));
    assertStatus(wide, 2);
    assert.match(wide.stderr, /wide" is not UTF-8 text/);
  });
});
