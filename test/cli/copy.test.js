import assert from 'node:assert/strict';
import { execFileSync } from 'node:child_process';
import fs from 'node:fs';
import { join } from 'node:path';
import { describe, test } from 'node:test';
import { fileCallFaults } from '../faults/paths.js';
import {
  MiB,
  assertSameTree,
  assertStatus,
  copy,
  temporaryFiles,
  unprivileged,
  workspace,
  writeFiles,
  writeSmallFiles,
} from '../support/cli.js';
import { pattern } from '../support/pattern.js';

const flags = ['--transport', 'tcp'];
const read = (...path) => fs.readFileSync(join(...path), 'utf8');
const modeOf = (...path) => fs.statSync(join(...path)).mode & 0o7777;
const problemsOf = ({ summary }) => summary.problems.map(({ outcome, path }) => `${outcome} ${path}`).sort();

const withFaults = (faults) => ({
  env: { FILE_CALL_FAULT: faults, LD_PRELOAD: `${process.env.LD_PRELOAD ?? ''} ${fileCallFaults}` },
});

async function copyExpecting(status, t, paths, destination, options) {
  const ends = await copy(t, paths, destination, { flags, ...options });
  for (const end of ends) {
    assertStatus(end, status);
    assert.equal(end.summary.ok, status === 0);
  }
  assert.deepEqual(temporaryFiles(destination), []);
  return ends;
}

describe('copying', { concurrency: 2 }, () => {
  test('a tree keeps its content, modes, times, links and names', async (t) => {
    const { source, destination } = workspace(t);
    const sizes = [0, 1, 32769, 256 * 1024, 256 * 1024 + 1, MiB - 1, MiB, MiB + 1, 9 * MiB + 5];
    for (const size of sizes) writeFiles(source, { [`sizes/${size}`]: pattern(size, size) });
    const names = ['with space', 'new\nline', 'ファイル', 'قائمة', '-rf', '\x1b[2J', 'x'.repeat(255)];
    for (const name of names) writeFiles(source, { [`${name}/${name}`]: name });
    fs.writeFileSync(Buffer.from(`${source}/latin-\xe9\xff`, 'latin1'), 'not UTF-8');
    fs.mkdirSync(join(source, 'empty'));
    fs.symlinkSync('sizes', join(source, 'to-folder'));
    fs.symlinkSync(Buffer.from('/nowhere/\xff', 'latin1'), join(source, 'dangling'));
    fs.chmodSync(join(source, 'sizes/1'), 0o751);
    execFileSync('touch', ['-d', '1960-01-02 03:04:05', join(source, 'sizes/0')]);
    execFileSync('touch', ['-hd', '2001-02-03 04:05:06.000001', 'empty', 'dangling'], { cwd: source });

    for (const { summary } of await copyExpecting(0, t, [source], destination)) {
      const { files, folders, links } = summary;
      assert.deepEqual({ files, folders, links }, { files: 17, folders: 10, links: 2 });
    }
    assertSameTree(source, join(destination, 'source'));
  });

  test('a path lands under its last component, in a folder that is made if need be', async (t) => {
    const { source, destination } = workspace(t);
    writeFiles(source, { 'here/z': 'z', 'slash/y': 'y', 'deep/er/file': 'file' });
    fs.writeFileSync(Buffer.from(`${source}/raw\xff`, 'latin1'), 'raw');
    const sender = { cwd: join(source, 'here'), prefix: ['sh', '-c', 'exec "$@" ../raw*', 'sh'] };
    const inner = join(destination, 'new/inner');
    await copyExpecting(0, t, ['../slash/', '.', '../deep/er/file'], inner, { sender });
    assert.deepEqual(fs.readdirSync(inner, 'latin1'), ['file', 'here', 'raw\xff', 'slash']);
    assert.equal(read(inner, 'here/z'), 'z');
  });

  test('setuid and setgid are dropped', async (t) => {
    const { source, destination } = workspace(t);
    writeFiles(source, { program: '' });
    fs.chmodSync(join(source, 'program'), 0o6755);
    fs.chmodSync(source, 0o3775);
    await copyExpecting(0, t, [source], destination);
    assert.deepEqual([modeOf(destination, 'source'), modeOf(destination, 'source/program')], [0o1775, 0o755]);
  });

  test('an unprivileged receiver fills read-only folders, and adds to them later', async (t) => {
    const { source, destination } = workspace(t);
    for (const name of ['first', 'second']) {
      execFileSync('chmod', ['-R', 'u+w', source]);
      writeFiles(source, { [`inner/${name}`]: name });
      execFileSync('chmod', ['-R', 'a-w', source]);
      await copyExpecting(0, t, [source], destination, { receiver: unprivileged });
      assertSameTree(source, join(destination, 'source'));
    }
  });

  test('what exists is kept and reported unless it is identical, or --overwrite is given', async (t) => {
    const { source, destination } = workspace(t);
    const target = join(destination, 'source');
    const large = pattern(5 * MiB);
    const lastByteDiffers = Buffer.concat([large.subarray(0, -1), Buffer.of(~large.at(-1))]);
    const common = { same: 'same', 'same-large': large };
    writeFiles(source, {
      ...common,
      differs: 'new',
      large,
      longer: large,
      'folder/file': large,
      then: 'new',
    });
    writeFiles(target, { ...common, differs: 'old', large: lastByteDiffers, longer: '', folder: 'a file' });
    for (const folder of [source, target]) fs.utimesSync(join(folder, 'differs'), 1000, 1000);
    fs.chmodSync(target, 0o750);

    for (const end of await copyExpecting(3, t, [source], destination)) {
      assert.deepEqual(
        problemsOf(end),
        ['differs', 'folder', 'large', 'longer'].map((name) => `kept source/${name}`),
      );
      assert.deepEqual([end.summary.files, end.summary.identical, end.summary.kept], [1, 2, 4]);
      assert.match(end.stderr, /kept "source\/differs": .*--overwrite/);
    }
    assert.deepEqual([read(target, 'differs'), read(target, 'then'), modeOf(target)], ['old', 'new', 0o750]);
    assert.ok(fs.readFileSync(join(target, 'large')).equals(lastByteDiffers));

    await copyExpecting(0, t, [source], destination, { receiverFlags: ['--overwrite'] });
    assertSameTree(source, target);
  });

  test('the rest of a file that is being kept is not sent', async (t) => {
    const { source, destination } = workspace(t);
    for (const folder of [source, destination]) writeFiles(folder, { huge: 'start' });
    fs.truncateSync(join(source, 'huge'), 2 ** 43);
    await copyExpecting(3, t, [join(source, 'huge')], destination);
    assert.equal(read(destination, 'huge'), 'start');
  });

  test('links that are already in the folder are never followed, and a folder is never replaced', async (t) => {
    const { root, source, destination } = workspace(t);
    writeFiles(root, { 'outside/file': 'untouched' });
    writeFiles(source, { 'folder/file': 'new', file: 'new', occupied: 'new' });
    writeFiles(destination, { 'source/occupied/precious': 'precious' });
    fs.symlinkSync(join(root, 'outside'), join(destination, 'source/folder'));
    fs.symlinkSync(join(root, 'outside/file'), join(destination, 'source/file'));

    const [kept] = await copyExpecting(3, t, [source], destination);
    assert.equal(kept.summary.kept, 3);
    const [replaced] = await copyExpecting(3, t, [source], destination, { receiverFlags: ['--overwrite'] });
    assert.deepEqual(problemsOf(replaced), ['kept source/occupied']);
    assert.deepEqual(
      [read(root, 'outside/file'), read(destination, 'source/folder/file'), read(destination, 'source/file')],
      ['untouched', 'new', 'new'],
    );
    assert.equal(read(destination, 'source/occupied/precious'), 'precious');
  });

  test('special files and the destination itself are skipped, and their names print as text', async (t) => {
    const { root, source, destination } = workspace(t);
    execFileSync('sh', ['-c', String.raw`mkfifo "$(printf 'a\033[2J\n\302\233\342\200\256\377z')"`], {
      cwd: source,
    });
    for (const { stdout, stderr, summary } of await copyExpecting(3, t, [root], destination)) {
      assert.ok(stderr.includes(String.raw`a\u001b[2J\n\u009b\u202e\xffz": it is a named pipe`), stderr);
      assert.match(stderr, /destination": it is the folder being received into/);
      assert.match(stdout + stderr, /^[ -~\n\ufffd]*$/);
      assert.equal(Buffer.from(summary.problems[1].pathBase64, 'base64').at(-2), 0xff);
    }
  });

  test('what cannot be read or written fails at both ends, and the rest arrives', async (t) => {
    const { source, destination } = workspace(t);
    writeFiles(source, {
      'closed/file': '',
      large: pattern(MiB),
      small: 'x',
      readable: 'fine',
      'theirs/file': '',
    });
    for (const name of ['closed', 'large', 'small']) fs.chmodSync(join(source, name), 0);
    fs.mkdirSync(join(destination, 'source/theirs'), { recursive: true });
    fs.chmodSync(join(destination, 'source'), 0o777);
    fs.chmodSync(join(destination, 'source/theirs'), 0o555);
    const options = { sender: unprivileged, receiver: unprivileged };
    for (const { stderr, summary } of await copyExpecting(
      1,
      t,
      [source, '/proc/version'],
      destination,
      options,
    )) {
      assert.equal(stderr.match(/the sender cannot read it: permission denied/g).length, 3);
      assert.match(stderr, /theirs\/file": the receiver cannot write it: permission denied/);
      assert.match(stderr, /version": it holds more than its size says/);
      assert.equal(summary.failed, 5);
    }
    assert.deepEqual(fs.readdirSync(destination, { recursive: true }), [
      'source',
      'source/readable',
      'source/theirs',
    ]);
  });

  test('small files are synced together, each before it is named', async (t) => {
    const { source, destination } = workspace(t);
    writeSmallFiles(source, 100);
    const [, { stderr }] = await copyExpecting(0, t, [source], destination, {
      receiver: withFaults('slow-sync'),
    });
    assert.match(stderr, /syncing at once: 2/);
    assert.deepEqual(stderr.match(/named \w+/g), Array(100).fill('named after'));
    assertSameTree(source, join(destination, 'source'));
  });

  for (const [name, faults, status, files] of [
    ['a file that appears at the last moment is kept', 'rival', 3, ['the rival']],
    ['a file system without hard links works', 'no-links', 0, ['sent']],
    [
      'a file that appears at the last moment is kept without hard links too',
      'rival,no-links',
      3,
      ['the rival'],
    ],
    ['a file that cannot be synced is not named', 'failed-sync', 1, []],
  ]) {
    test(name, async (t) => {
      const { source, destination } = workspace(t);
      writeFiles(source, { file: 'sent' });
      const options = { receiver: withFaults(faults) };
      const [, { stderr }] = await copyExpecting(status, t, [join(source, 'file')], destination, options);
      for (const fault of faults.split(',')) assert.ok(stderr.includes(`fault: ${fault}`));
      assert.deepEqual(
        fs.readdirSync(destination).map((file) => read(destination, file)),
        files,
      );
    });
  }
});
