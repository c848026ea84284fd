// What `pindown sync` may do to its destination: nothing lost, nothing shown to others, and never stuck.
import assert from 'node:assert/strict';
import { execFileSync } from 'node:child_process';
import fs from 'node:fs';
import { join } from 'node:path';
import { describe, test } from 'node:test';
import { Policy } from '../../dist/files/destination/policy.js';
import { DEFAULT_OPTIONS } from '../../dist/files/options.js';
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
import { syncHere } from '../support/sync-here.js';
import { describeTree, startSync, sync } from '../support/sync.js';

const read = (...path) => fs.readFileSync(join(...path), 'utf8');
const modeOf = (...path) => fs.statSync(join(...path)).mode & 0o7777;
const withFault = (fault) => ({ env: { LD_PRELOAD: fileCallFaults, FILE_CALL_FAULT: fault } });
const inShell = (script) => ({ prefix: ['bash', '-c', script, 'bash'] });
const manyFiles = (count, content = '') =>
  Object.fromEntries(Array.from({ length: count }, (_, index) => [index, content]));

describe('deleting', { concurrency: 2 }, () => {
  test('a folder gives way only to a file that has arrived', async (t) => {
    const { source, destination } = workspace(t);
    writeFiles(source, { model: 'new' });
    writeFiles(destination, { 'model/shard': 'the last good one' });
    fs.chmodSync(join(source, 'model'), 0);
    const failed = await sync(t, ['--delete', `${source}/`, destination], unprivileged);
    assert.match(failed.stderr, /model": the sender cannot read it/);
    assert.equal(read(destination, 'model/shard'), 'the last good one');
    fs.chmodSync(join(source, 'model'), 0o644);
    assertStatus(await syncHere(['--delete', `${source}/`, destination]), 0);
    assertSameTree(source, destination);
  });

  test('the old stays when the new could not be written', async (t) => {
    const { source, destination } = workspace(t);
    writeFiles(source, { 'step-200': pattern(MiB) });
    writeFiles(destination, { 'step-100': 'old' });
    const outcome = await sync(
      t,
      ['--delete', `${source}/`, destination],
      inShell('ulimit -f 100; exec "$@"'),
    );
    assertStatus(outcome, 1);
    assert.match(
      outcome.stderr,
      /EFBIG[^]*Nothing was deleted, because part of the copy could not be written/,
    );
    assert.deepEqual(fs.readdirSync(destination), ['step-100']);
  });

  test('--delete-before makes room for the new, as a full disk advises', async (t) => {
    const { root, source } = workspace(t);
    writeFiles(source, { new: pattern(3 * MiB) });
    const script = `mount -t tmpfs -o size=4m none destination; cp source/new destination/old
      "$@" --delete; ls -A destination; "$@" --delete-before; ls -A destination`;
    const prefix = ['unshare', '-Urm', ...inShell(script).prefix];
    const { stdout, stderr } = await run(t, ['sync', '-q', 'source/', 'destination'], { prefix, cwd: root });
    assert.match(stderr, /^[^\n]*ENOSPC.*--delete-before[^\n]*\n$/);
    assert.equal(stdout, 'old\nnew\n');
  });

  test('-x deletes nothing in a file system that is mounted in the destination', async (t) => {
    const { root, source, destination } = workspace(t);
    writeFiles(source, { file: '' });
    writeFiles(destination, { 'extra/old': '' });
    const script = `cd destination
      for each in extra/disk file; do mkdir $each; mount -t tmpfs none $each; touch $each/precious; done
      "$@"; find . -type f | sort`;
    const prefix = ['unshare', '-Urm', ...inShell(script).prefix];
    const { stdout } = await run(t, ['sync', '-qx', '--delete', `${source}/`, '.'], { prefix, cwd: root });
    assert.equal(stdout, './extra/disk/precious\n./file/precious\n');
  });

  test('twin copies both succeed, and leave no partial file in a read-only folder', async (t) => {
    const { source, destination } = workspace(t);
    for (let index = 0; index < 30; index++) {
      writeFiles(join(source, String(index)), manyFiles(20, 'content'));
      fs.chmodSync(join(source, String(index)), 0o555);
      for (const part of Object.keys(manyFiles(20)))
        fs.mkdirSync(join(destination, `old-${index}`, part), { recursive: true });
    }
    const twins = [0, 1].map(() => sync(t, ['--delete', `${source}/`, destination], unprivileged));
    const outcomes = await Promise.all(twins);
    for (const outcome of outcomes) assertStatus(outcome, 0);
    assert.equal((outcomes[0].summary.deleted ?? 0) + (outcomes[1].summary.deleted ?? 0), 30 * 21);
    assertSameTree(source, destination);
  });
});

describe('names', { concurrency: 2 }, () => {
  const spellings = {
    'IMG.JPG': 'upper',
    'img.jpg': 'lower',
    'Dir/a': '',
    'dir/b': '',
    'e\u0301': '',
    '\u00e9': '',
  };

  test('two that the destination cannot tell apart are reported, and the first arrives', async (t) => {
    const { source, destination } = workspace(t);
    writeFiles(source, spellings);
    const preload = new URL('../support/fixtures/file-system-faults.js', import.meta.url);
    const env = { FILE_SYSTEM_FAULTS: 'no-case', NODE_OPTIONS: `--import=${preload}` };
    const outcome = await sync(t, [`${source}/`, join(destination, 'new')], { env });
    assertStatus(outcome, 1);
    assert.match(outcome.stderr, /fault: no-case[^]*"img.jpg": .* cannot tell its name from "IMG.JPG"/);
    assert.deepEqual(
      outcome.summary.problems.map(({ path }) => path),
      ['dir', 'img.jpg'],
    );
    assert.deepEqual(fs.readdirSync(join(destination, 'new')), ['Dir', 'IMG.JPG', 'e\u0301', '\u00e9']);
  });

  test('where it can, both arrive, and a second copy changes nothing to find that out', async (t) => {
    const { source, destination } = workspace(t);
    writeFiles(source, spellings);
    assertStatus(await syncHere([`${source}/`, destination]), 0);
    assertSameTree(source, destination);
    const { ctimeMs } = fs.statSync(destination);
    assertStatus(await syncHere([`${source}/`, destination]), 0);
    assert.equal(fs.statSync(destination).ctimeMs, ctimeMs);
  });
});

describe('modes', { concurrency: 2 }, () => {
  test('a folder is closed to others before anything is put in it', async (t) => {
    const { source, destination } = workspace(t);
    for (const top of [source, destination]) fs.mkdirSync(join(top, 'inner'), 0o755);
    writeEndlessFile(join(source, 'inner/large'));
    for (const folder of [source, join(source, 'inner')]) fs.chmodSync(folder, 0o700);
    await startSync(t, [`${source}/`, destination]).until(() => isInMidFile(destination));
    assert.deepEqual([modeOf(destination), modeOf(destination, 'inner')], [0o700, 0o700]);
  });

  test('piped data keeps the mode of the file that it replaces, also through a link', async (t) => {
    const { destination } = workspace(t);
    fs.writeFileSync(join(destination, 'key'), 'old', { mode: 0o600 });
    fs.symlinkSync('key', join(destination, 'link'));
    assertStatus(await sync(t, ['-', join(destination, 'link')], inShell('umask 022; printf new | "$@"')), 0);
    assert.deepEqual([read(destination, 'key'), modeOf(destination, 'key')], ['new', 0o600]);
  });

  test('a file that cannot be made private is reported, and its source is not removed', async (t) => {
    const { source, destination } = workspace(t);
    writeFiles(source, { file: 'private' });
    execFileSync('cp', ['-a', `${source}/.`, destination]);
    fs.chmodSync(join(destination, 'file'), 0o666);
    fs.chmodSync(join(source, 'file'), 0o600);
    const outcome = await sync(
      t,
      ['--remove-source-files', `${source}/`, destination],
      withFault('no-modes'),
    );
    assertStatus(outcome, 1);
    assert.match(
      outcome.stderr,
      /fault: no-modes[^]*"file": its mode is 666, and cannot be made 600.*--no-perms/,
    );
    assert.equal(read(source, 'file'), 'private');
    assertStatus(await sync(t, ['--no-perms', `${source}/`, destination], withFault('no-modes')), 0);
  });

  test('without modes, a default ACL limits new entries, as it would any that a program makes', async (t) => {
    const { source, destination } = workspace(t);
    writeFiles(source, { 'folder/small': 'small', large: pattern(MiB) });
    // The kernel's form of "u::rwx,g::r-x,o::---".
    const acl = '02000000 01000700ffffffff 04000500ffffffff 20000000ffffffff';
    const script = `import os, sys; os.setxattr(sys.argv[1], 'system.posix_acl_default', bytes.fromhex('${acl}'))`;
    execFileSync('python3', ['-c', script, destination]);
    execFileSync('chmod', ['-R', 'a+rwX', source]);
    assertStatus(await syncHere(['--no-perms', `${source}/`, destination]), 0);
    assert.deepEqual(
      ['folder', 'folder/small', 'large'].map((path) => modeOf(destination, path)),
      [0o750, 0o640, 0o640],
    );
  });

  test('a mirror that has been given a mode that locks it out is brought up to date', async (t) => {
    for (const mode of [0, 0o400, 0o100]) {
      const { source, destination } = workspace(t);
      writeFiles(source, { 'inner/new': 'new' });
      writeFiles(destination, { 'inner/old': '', 'extra/old': '' });
      for (const folder of ['extra', 'inner', '.']) fs.chmodSync(join(destination, folder), mode);
      assertStatus(await sync(t, ['--delete', `${source}/`, destination], unprivileged), 0);
      assertSameTree(source, destination);
    }
  });

  test('a folder that may be written but not listed takes files, and keeps its mode', async (t) => {
    const { source, destination } = workspace(t);
    writeFiles(source, { small: 'small', large: pattern(MiB) });
    fs.chmodSync(destination, 0o333);
    assertStatus(await sync(t, [join(source, 'small'), join(source, 'large'), destination], unprivileged), 0);
    assert.deepEqual([read(destination, 'small'), modeOf(destination)], ['small', 0o333]);
    assert.equal(fs.statSync(join(destination, 'large')).size, MiB);
  });
});

describe('times', () => {
  test('a copy has a fresh access time', async (t) => {
    const { source, destination } = workspace(t);
    writeFiles(source, { small: 'small', large: pattern(MiB) });
    for (const name of ['small', 'large']) fs.utimesSync(join(source, name), 1000, 1000);
    const start = Date.now() - 2000;
    await syncHere([`${source}/`, destination]);
    for (const name of ['small', 'large'])
      assert.ok(fs.statSync(join(destination, name)).atimeMs > start, name);
  });

  test('where one time is the other cut short, the content decides', async (t) => {
    for (const [theirs, ours] of [
      [1000.5, 1000],
      [1000, 1000.5],
      [1000.125, 1000.12],
    ]) {
      const { source, destination } = workspace(t);
      for (const [folder, edited, time] of [
        [source, 'new', theirs],
        [destination, 'old', ours],
      ]) {
        writeFiles(folder, { edited, same: 'same' });
        for (const name of ['edited', 'same']) fs.utimesSync(join(folder, name), time, time);
      }
      const { report } = await syncHere([`${source}/`, destination]);
      assert.deepEqual([report.arrived.files, report.bytesSent], [1, 3]);
      assertSameTree(source, destination);
    }
  });

  test('a file system with coarse times has nothing read or set again, in either direction', () => {
    const policy = new Policy(DEFAULT_OPTIONS, 'update');
    const file = (modified, changed) => ({ size: 1, mode: 0o644, user: 0, group: 0, modified, changed });
    const fine = file(7_123_456, 9_654_321);
    for (const coarse of [file(7e6, 9e6), file(7_120_000, 9_650_000), file(7_123_000, 9_654_000)]) {
      assert.deepEqual([policy.judge(fine, coarse), policy.judge(coarse, fine)], ['same', 'same']);
      assert.equal(policy.differences(policy.settingsOf(fine, coarse), coarse, fine), '');
    }
    assert.equal(policy.judge(fine, file(6e6, 8e6)), 'write');
  });
});

describe('the disk', { concurrency: 2 }, () => {
  test('an exceeded quota stops the copy once', async (t) => {
    const { source, destination } = workspace(t);
    writeFiles(source, manyFiles(100, 'content'));
    const { summary, stderr } = await sync(t, [`${source}/`, destination], withFault('quota'));
    assert.match(stderr, /fault: quota/);
    assert.match(
      summary.error.message,
      /disk quota exceeded \(EDQUOT\)\. Free some space or raise the quota/,
    );
    assert.deepEqual([summary.failed, fs.readdirSync(destination)], [0, []]);
  });

  test('only a folder that has changed is synced', async (t) => {
    const { source, destination } = workspace(t);
    writeFiles(source, { 'a/b/file': '', 'c/file': '' });
    await syncHere([`${source}/`, destination]);
    assertStatus(await sync(t, ['--delete', `${source}/`, destination], withFault('failed-folder-sync')), 0);
    writeFiles(source, { 'a/b/file': 'changed' });
    const changed = await sync(t, [`${source}/`, destination], withFault('failed-folder-sync'));
    assert.match(changed.stderr, /fault: failed-folder-sync[^]*Cannot write "a\/b".*EIO/);
  });

  for (const [fault, isThere] of [
    ['failed-sync', false],
    ['failed-sync', true],
    ['failed-folder-sync', false],
    ['failed-folder-sync', true],
  ]) {
    test(`no source is removed before ${isThere ? 'what was there' : 'its copy'} is durable: ${fault}`, async (t) => {
      const { source, destination } = workspace(t);
      writeFiles(source, { small: 'small', large: pattern(MiB) });
      if (isThere) await syncHere([`${source}/`, destination]);
      const before = describeTree(source);
      const outcome = await sync(t, ['--remove-source-files', `${source}/`, destination], withFault(fault));
      assert.match(outcome.stderr, new RegExp(`fault: ${fault}[^]*EIO`));
      assert.deepEqual([describeTree(source), temporaryFiles(destination)], [before, []]);
    });
  }
});

test('-H links nothing to a name that went to another file after it was listed', async (t) => {
  const { root, source, destination } = workspace(t);
  const [old, fresh] = ['old', 'new'].map((text) => text.repeat(200_000));
  writeFiles(source, { first: pattern(4 * MiB), 'step-100': old });
  writeFiles(root, { 'step-200': fresh });
  fs.linkSync(join(source, 'step-100'), join(source, 'latest'));
  const copy = startSync(t, ['-H', '--bwlimit=2M', `${source}/`, destination]);
  await copy.until(() => isInMidFile(destination));
  fs.renameSync(join(root, 'step-200'), join(source, 'latest'));
  assertStatus(await copy.exited, 0);
  assert.ok(read(destination, 'latest') === fresh, 'The name was read before it moved.');
  assert.ok(read(destination, 'step-100') === old);
});

test('no source is removed for a file that only has its size and time', async (t) => {
  const { source, destination } = workspace(t);
  writeFiles(source, { shard: 'new' });
  writeFiles(destination, { shard: 'old' });
  for (const folder of [source, destination]) fs.utimesSync(join(folder, 'shard'), 0, 0);
  assertStatus(await syncHere(['--remove-source-files', `${source}/`, destination]), 0);
  assert.deepEqual([fs.readdirSync(source), read(destination, 'shard')], [[], 'new']);
});
