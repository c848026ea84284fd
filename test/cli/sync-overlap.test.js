// A source is never harmed, however it and the destination lie in one another.
import assert from 'node:assert/strict';
import { execFileSync } from 'node:child_process';
import fs from 'node:fs';
import { join } from 'node:path';
import { test } from 'node:test';
import { receivingEnd, sendingEnd } from '../../dist/cli/sync/job.js';
import { Folder } from '../../dist/files/destination/folder.js';
import { DEFAULT_OPTIONS } from '../../dist/files/options.js';
import { localPair } from '../../dist/files/protocol/connection.js';
import { Report } from '../../dist/files/report.js';
import { assertStatus, run, temporaryFiles, workspace, writeFiles } from '../support/cli.js';
import { syncHere } from '../support/sync-here.js';
import { describeTree } from '../support/sync.js';

const read = (...path) => fs.readFileSync(join(...path), 'utf8');

/** A copy whose receiver seems to run on another host. `disguise` gives more fields of its `ready` record. */
async function syncAcrossHosts(source, destination, options, disguise = () => ({})) {
  const job = { ...DEFAULT_OPTIONS, ...options };
  const [ours, theirs] = localPair();
  const kinds = [];
  const send = (bytes, how) => {
    if (!bytes.includes('"kind"')) return theirs.send(bytes, how);
    const records = JSON.parse(bytes.subarray(0, -4)).map((record) => {
      kinds.push(record.kind);
      return record.kind === 'ready'
        ? { ...record, bootId: 'other', folder: '1:1', ...disguise(record) }
        : record;
    });
    const text = Buffer.from(JSON.stringify(records));
    return theirs.send(Buffer.concat([text, Buffer.from(Uint32Array.of(text.length).buffer)]), how);
  };
  const end = () => ({ report: new Report(() => undefined), signal: new AbortController().signal });
  const [sender, receiver] = [end(), end()];
  await Promise.all([
    (await sendingEnd(job, [Buffer.from(source)]))(ours, sender),
    receivingEnd(job, Buffer.from(destination))({ ...theirs, send }, receiver),
  ]);
  assert.ok(kinds.includes('marked'), 'the two ends did not compare their folders');
  return sender.report;
}

for (const flag of ['--delete', '--delete-before', '--delete-excluded']) {
  test(`${flag} spares a source that lies in the destination`, async (t) => {
    for (const typed of ['deep/app/', 'latest/', '../destination/deep/app/.']) {
      const { destination } = workspace(t);
      writeFiles(destination, { 'deep/app/notes': 'notes', 'deep/extra': '', extra: '' });
      fs.symlinkSync('deep/app', join(destination, 'latest'));
      assertStatus(await syncHere([flag, `${destination}/${typed}`, `far:${destination}`]), 0);
      const link = typed === 'latest/' ? ['latest'] : [];
      assert.deepEqual(fs.readdirSync(destination), ['deep', ...link, 'notes']);
      assert.deepEqual(fs.readdirSync(join(destination, 'deep')), ['app']);
      assert.equal(read(destination, typed, 'notes'), 'notes');
    }
  });
}

for (const [what, inner] of [
  ['a file', 'app/app'],
  ['a folder', 'app/app/notes'],
]) {
  test(`${what} that would land on the source is reported, and the rest arrives`, async (t) => {
    const { destination } = workspace(t);
    writeFiles(destination, { [inner]: 'inner', 'app/notes': 'the notes' });
    const before = describeTree(join(destination, 'app'));
    const outcome = await syncHere(['--delete', `${destination}/app/`, destination]);
    assertStatus(outcome, 1);
    assert.match(outcome.stderr, /^failed "app": a source of this copy has that name/);
    assert.deepEqual(describeTree(join(destination, 'app')), before);
    assert.equal(read(destination, 'notes'), 'the notes');
  });
}

test('a source that is its own destination is left as it is, whatever the flags', async (t) => {
  const { root, source } = workspace(t);
  writeFiles(source, { file: 'file', 'a.log': '' });
  const before = describeTree(source);
  const flags = [
    '--delete-before',
    '--delete-excluded',
    '--exclude=*.log',
    '--chmod=go=',
    '--remove-source-files',
  ];
  for (const paths of [
    [`${source}/`, source],
    [source, root],
    [`${source}/file`, source],
    [`${source}/file`, `${source}/file`],
  ]) {
    const outcome = await syncHere([...flags, ...paths]);
    assertStatus(outcome, 0);
    assert.match(outcome.report.warnings.join(), /its own destination/);
    assert.deepEqual(describeTree(source), before);
  }
});

test('other sources are not merged into a source', async (t) => {
  const { source, destination } = workspace(t);
  writeFiles(source, { file: 'other' });
  writeFiles(destination, { file: 'mine' });
  const outcome = await syncHere([`${source}/`, `${destination}/`, destination]);
  assertStatus(outcome, 1);
  assert.match(outcome.stderr, /The destination is the source .* itself/);
  assert.equal(read(destination, 'file'), 'mine');
});

test('a link is not copied over what it leads to', async (t) => {
  const { root, source, destination } = workspace(t);
  writeFiles(destination, { absolute: 'data', relative: 'data', 'folder/file': 'data', self: 'data' });
  writeFiles(root, { 'far/away/.keep': '' });
  fs.symlinkSync(join(destination, 'absolute'), join(source, 'absolute'));
  fs.symlinkSync(join(destination, 'folder/file'), join(source, 'folder'));
  fs.symlinkSync('self', join(source, 'self'));
  fs.symlinkSync('../../destination/relative', join(root, 'far/away/relative'));
  const before = describeTree(destination);
  const outcome = await syncHere(['--delete', `${source}/`, `${root}/far/away/relative`, destination]);
  assertStatus(outcome, 1);
  assert.equal(outcome.stderr.match(/a link to the very thing/g).length, 4);
  assert.deepEqual(describeTree(destination), before);
});

for (const flag of ['--delete', '--delete-before']) {
  test(`-L ${flag} spares what the source's links lead to`, async (t) => {
    const { source, destination } = workspace(t);
    writeFiles(destination, { 'blobs/one': '1', 'blobs/two': '2', 'blobs/extra': '', 'store/three': '3' });
    for (const path of ['blobs/one', 'blobs/two', 'store'])
      fs.symlinkSync(join(destination, path), join(source, `to-${path.replace('blobs/', '')}`));
    assertStatus(await syncHere(['-L', flag, `${source}/`, destination]), 0);
    for (const top of [source, destination])
      assert.deepEqual(
        ['to-one', 'to-two', 'to-store/three'].map((path) => read(top, path)),
        ['1', '2', '3'],
      );
    assert.deepEqual(fs.readdirSync(join(destination, 'blobs')), ['one', 'two']);
  });
}

test('-L replaces nothing that a later link leads to, through other links and around a loop', async (t) => {
  const { root, source, destination } = workspace(t);
  writeFiles(source, { a: 'new' });
  writeFiles(destination, { a: 'the only one', 'store/f': 'stored' });
  fs.linkSync(join(destination, 'store/f'), join(destination, 'store/g'));
  fs.mkdirSync(join(root, 'elsewhere'));
  fs.symlinkSync('store', join(destination, 'hop'));
  fs.symlinkSync('../elsewhere', join(source, 'z'));
  for (const target of ['../destination/a', '../destination/hop', '../source'])
    fs.symlinkSync(target, join(root, 'elsewhere', target.split('/').at(-1)));
  const outcome = await syncHere([
    '-L',
    '--delete-before',
    '--exclude=/z/source/z',
    `${source}/`,
    destination,
  ]);
  assertStatus(outcome, 1);
  assert.match(outcome.stderr, /^failed "a": a source of this copy has that name[^\n]*$/);
  for (const top of [source, destination])
    assert.deepEqual([read(top, 'z/a'), read(top, 'z/hop/g')], ['the only one', 'stored']);
});

test('two hosts find out that they share a folder, and leave no trace of asking', async (t) => {
  const { destination } = workspace(t);
  writeFiles(destination, { 'app/notes': 'notes', 'app/a.log': '' });
  const app = join(destination, 'app');
  fs.utimesSync(app, 1000, 1000);
  const options = { deletes: 'default', deleteExcluded: true, rules: ['*.log'] };
  assert.match((await syncAcrossHosts(`${app}/`, app, options)).warnings.join(), /its own destination/);
  await syncAcrossHosts(`${app}/`, destination, options);
  assert.deepEqual(fs.readdirSync(destination, { recursive: true }).sort(), [
    'app',
    'app/a.log',
    'app/notes',
    'notes',
  ]);
  assert.equal(fs.statSync(app).mtimeMs, 1e6);
});

test('--delete spares a source in a shared folder whose inodes differ at the other host', async (t) => {
  const { source } = workspace(t);
  writeFiles(source, { 'app/file': 'the only one', extra: 'goes' });
  const disguise = ({ inodes }) => ({ inodes: inodes.map(() => '0') });
  await syncAcrossHosts(`${source}/app/`, source, { deletes: 'default' }, disguise);
  assert.deepEqual(fs.readdirSync(source).sort(), ['app', 'file']);
  assert.equal(read(source, 'app/file'), 'the only one');
});

test('sources are not removed from a shared folder whose inodes differ at the other host', async (t) => {
  const { source } = workspace(t);
  writeFiles(source, { file: 'the only one' });
  const disguise = ({ inodes }) => ({ inodes: inodes.map(() => '0') });
  const { warnings } = await syncAcrossHosts(`${source}/`, source, { removeSources: true }, disguise);
  assert.match(warnings.join(), /its own destination/);
  assert.equal(read(source, 'file'), 'the only one');
});

test('a destination within the source is not copied into itself by way of another host', async (t) => {
  const { source } = workspace(t);
  writeFiles(source, { file: '', 'deep/backup/old': '' });
  const { problems } = await syncAcrossHosts(`${source}/`, join(source, 'deep/backup'), {});
  assert.match(problems[0].reason, /the folder being received into/);
  assert.deepEqual(fs.readdirSync(join(source, 'deep/backup'), { recursive: true }), ['deep', 'file', 'old']);
});

test('a clone of the disk, with the same inode and times, is not taken for the source', async (t) => {
  const { source, destination } = workspace(t);
  writeFiles(source, { file: 'new' });
  const { ino, ctimeNs } = fs.statSync(source, { bigint: true });
  const disguise = ({ inodes }) => ({
    inodes: inodes.with(-1, String(ino)),
    changed: Number(ctimeNs / 1000n),
  });
  await syncAcrossHosts(`${source}/`, destination, {}, disguise);
  assert.deepEqual([read(destination, 'file'), temporaryFiles(destination)], ['new', []]);
});

test('--delete spares a source that is reached through a mount of its own', async (t) => {
  const { root, source, destination } = workspace(t);
  writeFiles(destination, { 'app/notes': 'notes', extra: '' });
  const prefix = ['unshare', '-Urm', 'sh', '-c', 'mount --bind destination/app source && exec "$@"', 'sh'];
  assertStatus(await run(t, ['sync', '--delete', `${source}/`, destination], { prefix, cwd: root }), 0);
  assert.equal(
    String(execFileSync('find', ['-type', 'f'], { cwd: destination }))
      .split('\n')
      .sort()
      .join(),
    ',./app/notes,./notes',
  );
});

test("another receiver's probe in the source is not copied, and one that was left behind is cleared", async (t) => {
  const { source, destination } = workspace(t);
  writeFiles(source, { notes: 'notes' });
  const folder = await Folder.open(Buffer.from(source), { options: DEFAULT_OPTIONS });
  t.after(() => folder.close());
  const outcome = await folder.withProbe('', (name) => {
    writeFiles(destination, { [name.replace(/-\d+(-\d+-\d+\.part)$/, '-0$1')]: '' });
    assert.deepEqual([temporaryFiles(source).length, temporaryFiles(destination).length], [1, 1]);
    return syncHere([`${source}/`, `far:${destination}`]);
  });
  assertStatus(outcome, 0);
  assert.deepEqual(fs.readdirSync(destination), ['notes']);
});
