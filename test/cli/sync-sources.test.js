// What the paths of a command mean. sync-rsync.test.js compares the usual cases with rsync.
import assert from 'node:assert/strict';
import { execFileSync } from 'node:child_process';
import fs from 'node:fs';
import { userInfo } from 'node:os';
import { join } from 'node:path';
import { test } from 'node:test';
import { DEFAULT_OPTIONS } from '../../dist/files/options.js';
import { OwnerMap, OwnerNames } from '../../dist/files/owners.js';
import { expandHome, expectationOf } from '../../dist/files/send/remote-paths.js';
import { SourceFile } from '../../dist/files/send/source-file.js';
import { sourcesToSync } from '../../dist/files/send/sources.js';
import { Throttle } from '../../dist/files/send/throttle.js';
import { DiskTree } from '../../dist/files/send/walk.js';
import { assertSameTree, assertStatus, run, unprivileged, workspace, writeFiles } from '../support/cli.js';
import { pattern } from '../support/pattern.js';
import { syncHere } from '../support/sync-here.js';
import { overTcp, sync } from '../support/sync.js';

const contentsOf = (folder) => fs.readdirSync(folder, { recursive: true }).sort();

test('of two sources with one name the first arrives, and the other is reported', async (t) => {
  const { source, destination } = workspace(t);
  writeFiles(source, { '1/out/model': 'first', '2/out/model': 'second', '3/out': 'a file' });
  for (const [sources, loser] of [
    [[`${source}/1/out/model`, `${source}/2/out/model`], '2/out/model'],
    [[`far:${source}/[12]/out/model`], '2/out/model'],
    [[`${source}/1/out/`, `${source}/2/out/`], '2/out/model'],
    [[`${source}/3/out`, `${source}/1/out`], '3/out'],
  ]) {
    const outcome = await syncHere([...sources, destination]);
    assertStatus(outcome, 3);
    assert.match(outcome.stderr, new RegExp(`^skipped "${source}/${loser}": "${source}/1/.*same name`));
    assert.equal(fs.readFileSync(join(destination, 'model'), 'utf8'), 'first');
  }
  assertStatus(await syncHere([`${source}/1/out/model`, `${source}/1/./out/`, destination]), 0);
});

test('a name that its folder lists twice is copied once', async (t) => {
  const { source, destination } = workspace(t);
  writeFiles(source, { a: 'a', twice: 'b', z: 'c' });
  const { readdirSync } = fs;
  let faults = 0;
  const doubled = (...args) =>
    readdirSync(...args).flatMap((name) => (name === 'twice' && ++faults ? [name, name] : name));
  t.mock.method(fs, 'readdirSync', doubled);
  t.mock.method(fs.promises, 'readdir', async (...args) => doubled(...args));
  assertStatus(await syncHere([`${source}/`, destination]), 0);
  assertStatus(await syncHere(['--delete', `far:${source}/*`, destination]), 0);
  t.mock.restoreAll();
  assert.ok(faults >= 2);
  assertSameTree(source, destination);
});

for (const [mode, wildcard] of [
  [0, '*/out/'],
  [0o100, '*/o*/'],
]) {
  test(`${wildcard} reports a folder of mode ${mode.toString(8)}, and then nothing is deleted`, async (t) => {
    const { source, destination } = workspace(t);
    writeFiles(source, { 'a/out/a.log': '', 'b/out/b.log': '', 'plain file': '' });
    writeFiles(destination, { 'b.log': '' });
    fs.chmodSync(join(source, 'b'), mode);
    const outcome = await sync(
      t,
      [...overTcp(), '--delete', `far:${source}/${wildcard}`, destination],
      unprivileged,
    );
    assertStatus(outcome, 1);
    assert.match(outcome.stderr, /failed ".*\/b\/.*EACCES/);
    assert.deepEqual([outcome.summary.failed, contentsOf(destination)], [1, ['a.log', 'b.log']]);
  });
}

test('a wildcard in a remote destination must match one path', async (t) => {
  const { source, destination } = workspace(t);
  writeFiles(source, { file: '' });
  for (const name of ['run-1', 'old-1', 'old-2']) fs.mkdirSync(join(destination, name));
  const push = (path) => syncHere([`${source}/`, `far:${destination}/${path}`]);
  assert.match((await push('old-*/')).stderr, /matches 2 paths/);
  assert.match((await push('new-?')).stderr, /matches nothing/);
  for (const path of ['run-*/', 'film [1999]', 'why\\?']) assertStatus(await push(path), 0);
  const files = contentsOf(destination).filter((path) => path.endsWith('file'));
  assert.deepEqual(files, ['film [1999]/file', 'run-1/file', 'why?/file']);
});

test('~user is that home folder, and an unknown user is an error', async () => {
  const { username, homedir } = userInfo();
  assert.equal(await expandHome(`~${username}/data`), `${homedir}/data`);
  assert.match(
    (await syncHere(['package.json', 'far:~no-such-user'])).stderr,
    /"~no-such-user" names no user/,
  );
});

test('a pull admits only what lies on or below the paths asked for', () => {
  const admitted = (typed, options) => {
    const expects = expectationOf(typed, { ...DEFAULT_OPTIONS, ...options });
    const paths = ['', 'a', 'a/b1', 'a/b1/c', 'a/x', 'b1', 'x'];
    return paths.flatMap((path) => (expects(path, false) ? path : expects(path, true) ? `(${path})` : []));
  };
  assert.deepEqual(admitted(['/a/b*']), ['()', 'b1']);
  assert.deepEqual(admitted(['/top/./a/b*'], { relative: true }), ['()', '(a)', 'a/b1', 'a/b1/c']);
  assert.deepEqual(admitted(['/top'], { relative: true, fileList: 'a/b1/c\0b*' }), [
    '()',
    '(a)',
    '(a/b1)',
    'a/b1/c',
  ]);
});

test('no path leads out of the destination with -R, or out of the source with --files-from', () => {
  assert.throws(() => sourcesToSync(['../x'], { relative: true }), /Put "\/\.\/" after/);
  const listed = sourcesToSync(['top'], { relative: true, fileList: '../a\0/b\0c/../../d' });
  assert.deepEqual(listed, [{ folder: 'top/', paths: ['a', 'b', 'd'] }]);
});

test('the work of a walk grows no faster than the number of sources that it merges', async (t) => {
  const { source } = workspace(t);
  const callsFor = async (count) => {
    const paths = Array.from({ length: count }, (_, index) => `${source}/${count}/${index}/`);
    for (const [index, path] of paths.entries()) writeFiles(path, { [`shared/${index}`]: '' });
    const mocks = [fs, fs.promises].flatMap((calls) =>
      ['stat', 'lstat'].map((name) => t.mock.method(calls, calls === fs ? `${name}Sync` : name)),
    );
    const tree = new DiskTree(sourcesToSync(paths, DEFAULT_OPTIONS), DEFAULT_OPTIONS);
    let files = 0;
    for await (const group of tree.walk(() => false))
      files += group.filter(({ record }) => record.kind === 'file').length;
    assert.equal(files, count);
    const calls = mocks.reduce((sum, { mock }) => sum + mock.callCount(), 0);
    t.mock.restoreAll();
    return calls;
  };
  const [few, many] = [await callsFor(50), await callsFor(200)];
  assert.ok(few > 0 && many <= 4 * few, `${few} and ${many} calls`);
});

test('-x leaves a mount point empty and deletes nothing in its copy, and -xx leaves it out', async (t) => {
  const { root, source, destination } = workspace(t);
  const other = fs.mkdtempSync('/dev/shm/pindown-');
  t.after(() => fs.rmSync(other, { recursive: true }));
  writeFiles(other, { beyond: '' });
  // With -L, a link to another file system counts as a mount point, and needs no privilege.
  fs.symlinkSync(other, join(source, 'mount'));
  assert.notEqual(fs.statSync(other).dev, fs.statSync(source).dev);
  writeFiles(destination, { 'mount/old': '' });
  assertStatus(await syncHere(['-Lx', '--delete', `${source}/`, destination]), 0);
  assert.deepEqual(contentsOf(destination), ['mount', 'mount/old']);
  assertStatus(await syncHere(['-Lxx', `${source}/`, `${root}/twice`]), 0);
  assert.deepEqual(contentsOf(`${root}/twice`), []);
  assertStatus(await syncHere(['-Lx', `${source}/mount`, `${root}/named`]), 0);
  assert.deepEqual(contentsOf(`${root}/named`), ['mount', 'mount/beyond']);
});

test('owners go by name where both hosts have it, and otherwise by number', () => {
  const id = Number(execFileSync('id', ['-u', 'daemon']));
  const names = new OwnerNames({ owner: true, group: false });
  assert.deepEqual(names.introduce({ user: id, group: id }), [
    { kind: 'owner', of: 'user', id, name: 'daemon' },
  ]);
  for (const user of [id, 0, 54321]) assert.deepEqual(names.introduce({ user, group: 0 }), []);
  assert.deepEqual(new OwnerNames({ owner: true, numericIds: true }).introduce({ user: id, group: id }), []);
  const map = new OwnerMap();
  map.learn({ of: 'user', id: 7000, name: 'daemon' });
  map.learn({ of: 'user', id: 7001, name: 'no-such-user' });
  map.learn({ of: 'group', id: 7001, name: 'root' });
  assert.deepEqual([map.user(7000), map.user(7001), map.group(7001), map.group(7000)], [id, 7001, 0, 7000]);
});

test('--bwlimit holds back large and small files alike', async (t) => {
  const { source, destination } = workspace(t);
  writeFiles(source, { large: pattern(600_000), middling: pattern(250_000) });
  for (let index = 0; index < 50; index++) writeFiles(source, { [index]: pattern(8000, index) });
  const admit = t.mock.method(Throttle.prototype, 'admit');
  const start = performance.now();
  assertStatus(await syncHere(['--bwlimit=2m', `${source}/`, destination]), 0);
  // A tenth of a second may be saved up. A slow machine only takes longer.
  assert.ok(performance.now() - start > 1_250_000 / 2097.152 - 110);
  const bursts = admit.mock.calls.map((call) => call.arguments[0]);
  assert.equal(
    bursts.reduce((sum, each) => sum + each),
    1_250_000,
  );
  assert.ok(Math.max(...bursts) < 210_000);
  assertSameTree(source, destination);
});

test('-i prints only changes on standard output, and -h gives --stats its units', async (t) => {
  const { source, destination } = workspace(t);
  writeFiles(source, { file: pattern(1234) });
  const args = [`${source}/file`, destination];
  assert.equal((await run(t, ['sync', '-i', ...args])).stdout, '>f+++++++++ file\n');
  assert.match((await run(t, ['sync', '-h', '--stats', ...args])).stdout, /^Total file size: 1\.23K bytes$/m);
});

for (const route of ['local', 'push', 'pull']) {
  test(`--remove-source-files keeps a file that is being written, and says so: ${route}`, async (t) => {
    const { source, destination } = workspace(t);
    writeFiles(source, { 'folder/done': 'done', open: 'half' });
    const fd = fs.openSync(join(source, 'open'), 'a');
    t.after(() => fs.closeSync(fd));
    const far = (side) => (route === side ? 'far:' : '');
    const outcome = await syncHere([
      '--remove-source-files',
      `${far('pull')}${source}/`,
      far('push') + destination,
    ]);
    assertStatus(outcome, 1);
    assert.match(
      outcome.stderr,
      /^failed ".*open": it was copied, but not removed: a program had it open[^\n]*$/,
    );
    assert.deepEqual(
      [contentsOf(source), contentsOf(destination)],
      [
        ['folder', 'open'],
        ['folder', 'folder/done', 'open'],
      ],
    );
  });
}

test('--remove-source-files keeps a file whose writer has left since it was read', async (t) => {
  const { source, destination } = workspace(t);
  writeFiles(source, { file: 'mapped' });
  const fd = fs.openSync(join(source, 'file'), 'r+');
  const { load } = SourceFile.prototype;
  const loading = t.mock.method(SourceFile.prototype, 'load', function () {
    return load.call(this).finally(() => fs.closeSync(fd));
  });
  assert.match((await syncHere(['--remove-source-files', `${source}/`, destination])).stderr, /had it open/);
  assert.deepEqual([loading.mock.callCount(), contentsOf(source)], [1, ['file']]);
});

test('no link on the way to a source is replaced or deleted', async (t) => {
  const { source } = workspace(t);
  writeFiles(source, { 'v1/data/file': 'data' });
  fs.symlinkSync('v1', join(source, 'stable'));
  fs.symlinkSync('stable', join(source, 'current'));
  assertStatus(await syncHere(['-R', `${source}/./current/data/file`, source]), 1);
  assertStatus(await syncHere(['--delete', `${source}/current/data/`, source]), 0);
  assert.deepEqual(
    ['stable', 'current'].map((name) => fs.readlinkSync(join(source, name))),
    ['v1', 'stable'],
  );
  assert.equal(fs.readFileSync(`${source}/current/data/file`, 'utf8'), 'data');
});

test('--remove-source-files waits for every path that leads to a file', async (t) => {
  const { source, destination } = workspace(t);
  writeFiles(source, { 'z/a': 'twice', 'z/large': pattern(20_000_000) });
  assertStatus(
    await syncHere([
      '--remove-source-files',
      `${source}/z/a`,
      `${source}/z/large`,
      `${source}/`,
      destination,
    ]),
    0,
  );
  assert.deepEqual(
    [contentsOf(source), contentsOf(destination)],
    [['z'], ['a', 'large', 'z', 'z/a', 'z/large']],
  );
});

test('--remove-source-files never removes the only copy', async (t) => {
  const { source } = workspace(t);
  writeFiles(source, { 'folder/file': 'the only copy' });
  fs.linkSync(`${source}/folder/file`, `${source}/other name`);
  for (const [from, to] of [
    ['folder/', 'folder'],
    ['folder', '.'],
    ['folder/file', 'folder/file'],
    ['folder/file', 'folder/'],
  ]) {
    await syncHere(['--remove-source-files', `${source}/${from}`, `far:${source}/${to}`]);
    assert.equal(fs.readFileSync(`${source}/folder/file`, 'utf8'), 'the only copy');
  }
});
