// Sources that other programs are using.
import assert from 'node:assert/strict';
import { spawn } from 'node:child_process';
import fs from 'node:fs';
import { join } from 'node:path';
import { createInterface } from 'node:readline';
import { describe, test } from 'node:test';
import { readFiles } from '../../dist/files/fs/batches.js';
import { DEFAULT_OPTIONS } from '../../dist/files/options.js';
import { SourceFile } from '../../dist/files/send/source-file.js';
import { SourceFolder } from '../../dist/files/send/source-folder.js';
import { DiskTree } from '../../dist/files/send/walk.js';
import { MiB, assertStatus, isInMidFile, workspace, writeFiles } from '../support/cli.js';
import { pattern } from '../support/pattern.js';
import { startSync, sync } from '../support/sync.js';

const CONTENT = pattern(3 * MiB);

/** On tmpfs no writeback comes to move a mapped file's times. */
function fileInMemory(t, content = CONTENT) {
  const folder = fs.mkdtempSync('/dev/shm/pindown-');
  t.after(() => fs.rmSync(folder, { recursive: true }));
  writeFiles(folder, { file: content });
  fs.utimesSync(`${folder}/file`, 1000, 1000);
  return { folder: `${folder}/`, path: `${folder}/file` };
}

async function hold(t, how, path) {
  const child = spawn('python3', ['test/support/fixtures/file-holder.py', how, path]);
  t.after(() => child.kill());
  const lines = createInterface(child.stdout)[Symbol.asyncIterator]();
  const hear = async (word) => assert.equal((await lines.next()).value, word);
  await hear('ready');
  return { hear, write: () => (child.stdin.write('\n'), hear('written')) };
}

/** Reads the file as a sender does, and runs `meanwhile` after the first piece. */
async function readWhile(path, meanwhile) {
  const { folder } = await SourceFolder.open(path);
  return SourceFile.use(
    { folder, name: 'file' },
    DEFAULT_OPTIONS,
    new AbortController().signal,
    async (file) => {
      const pieces = [];
      for await (const piece of file.pieces(() => Buffer.alloc(MiB)))
        if (pieces.push(piece) === 1) await meanwhile();
      return { ...file.record, content: Buffer.concat(pieces) };
    },
  );
}

/** Repeats `change` until the file's ctime has moved, which a coarse clock can delay. */
function untilNoticed(path, change) {
  const { ctimeMs } = fs.statSync(path);
  while (fs.statSync(path).ctimeMs === ctimeMs) change();
}

const overwrite = (path) => fs.writeFileSync(path, 'other', { flag: 'r+' });

for (const [what, change] of Object.entries({
  grows: (path) => fs.appendFileSync(path, 'a line\n'),
  'has only its ctime moved': (path) => fs.chmodSync(path, 0o644),
})) {
  test(`a file that ${what} is read as it was when it was opened`, async (t) => {
    const { folder, path } = fileInMemory(t);
    const { content, modified } = await readWhile(folder, () => untilNoticed(path, () => change(path)));
    assert.deepEqual([content.equals(CONTENT), modified], [true, 1000e6]);
  });
}

for (const [what, change] of Object.entries({
  'rewritten in place': overwrite,
  'rewritten with its time put back': (path) => (overwrite(path), fs.utimesSync(path, 1000, 1000)),
  'rewritten and made longer': (path) => (overwrite(path), fs.appendFileSync(path, 'more')),
})) {
  test(`a file that is ${what} fails`, async (t) => {
    const { folder, path } = fileInMemory(t);
    await assert.rejects(
      readWhile(folder, () => untilNoticed(path, () => change(path))),
      /changed while/,
    );
  });
}

test('a small file that is rewritten is read anew, a few times', async (t) => {
  const { folder: path } = fileInMemory(t, 'version 0');
  const { folder } = await SourceFolder.open(path);
  let version = 0;
  const loadWith = (rewrites) =>
    SourceFile.use({ folder, name: 'file' }, DEFAULT_OPTIONS, new AbortController().signal, (file) => {
      if (rewrites-- > 0) {
        fs.writeFileSync(`${path}file`, `version ${++version}`);
        fs.utimesSync(`${path}file`, version, version);
      }
      return file.load();
    });
  assert.equal(String(await loadWith(2)), 'version 2');
  await assert.rejects(loadWith(Infinity), /changed while/);
});

test('a write through a mapping that is made during the copy is noticed, though no time moves', async (t) => {
  const { folder, path } = fileInMemory(t);
  const { ctimeMs } = fs.statSync(path);
  await assert.rejects(
    readWhile(folder, async () => (await hold(t, 'map', path)).write()),
    /changed while/,
  );
  assert.equal(fs.statSync(path).ctimeMs, ctimeMs);
});

test('a batch leaves a small file that is mapped to be read twice, and then it arrives', async (t) => {
  const { folder, path } = fileInMemory(t, 'small');
  const isTaken = async () =>
    (await readFiles(folder, [{ name: 'file', size: 5 }], false, Buffer.alloc(6))).table.has(0);
  assert.equal(await isTaken(), true);
  await hold(t, 'map', path);
  assert.equal(await isTaken(), false);
  assert.equal(String((await readWhile(folder, () => undefined)).content), 'small');
});

test('a file that is open for writing does not get the time that would hide its next change', async (t) => {
  const { source, destination } = workspace(t);
  const fd = fs.openSync(join(source, 'file'), 'w');
  const time = Math.floor(Date.now() / 1000);
  const write = (text) => (fs.writeSync(fd, text, 0), fs.futimesSync(fd, time, time));
  write('half....');
  assertStatus(await sync(t, [`${source}/`, destination]), 0);
  write('finished');
  fs.closeSync(fd);
  assertStatus(await sync(t, [`${source}/`, destination]), 0);
  const copy = join(destination, 'file');
  assert.deepEqual([fs.readFileSync(copy, 'utf8'), fs.statSync(copy).mtimeMs], ['finished', time * 1000]);
});

test("a file under another program's lease arrives once that is given back", async (t) => {
  const { folder, path } = fileInMemory(t);
  const holder = await hold(t, 'lease', path);
  assert.ok((await readWhile(folder, () => undefined)).content.equals(CONTENT));
  await holder.hear('asked');
});

describe('a walk', () => {
  /** Returns the problems of a walk that runs `meanwhile` when it has listed its first files. */
  async function problemsOfWalk(t, meanwhile) {
    const { source } = workspace(t);
    writeFiles(
      source,
      Object.fromEntries(Array.from({ length: 900 }, (_, index) => [`run/inner/${1000 + index}`, ''])),
    );
    const tree = new DiskTree([{ folder: `${source}/`, paths: ['run'] }], DEFAULT_OPTIONS);
    const problems = new Set();
    for await (const group of tree.walk(() => false)) {
      if (meanwhile && group.some(({ files }) => files)) meanwhile = void meanwhile(join(source, 'run'));
      for (const { record } of group) if (record.kind === 'problem') problems.add(record.outcome);
    }
    return [...problems];
  }
  const swap = (path) => (fs.renameSync(path, `${path}.old`), fs.mkdirSync(path));

  for (const [what, outcome, meanwhile] of [
    ['a file that is removed', 'vanished', (run) => fs.rmSync(`${run}/inner/1899`)],
    ['a folder that is moved away', 'vanished', (run) => fs.renameSync(`${run}/inner`, `${run}.old`)],
    ['a folder that is swapped', 'failed', (run) => swap(`${run}/inner`)],
    ['a named folder that is moved away', 'failed', (run) => fs.renameSync(run, `${run}.old`)],
  ]) {
    test(`reports ${what} as ${outcome}`, async (t) =>
      assert.deepEqual(await problemsOfWalk(t, meanwhile), [outcome]));
  }
});

describe('a copy', { concurrency: 2 }, () => {
  /** Copies "latest/", and runs `meanwhile` in the middle of its first file. */
  async function copyLatest(t, meanwhile) {
    const { source, destination } = workspace(t);
    for (const version of ['v1', 'v2'])
      writeFiles(join(source, version), { a: pattern(10 * MiB), b: version.repeat(MiB) });
    writeFiles(destination, { extra: '' });
    fs.symlinkSync('v1', join(source, 'latest'));
    const preload = new URL('../support/fixtures/file-system-faults.js', import.meta.url);
    const env = { FILE_SYSTEM_FAULTS: 'held-read', NODE_OPTIONS: `--import=${preload}` };
    const copy = startSync(t, ['--delete', `${source}/latest/`, destination], { env });
    await copy.until(() => isInMidFile(destination));
    meanwhile((name) => join(source, name));
    copy.child.kill('SIGUSR2');
    return { ...(await copy.exited), destination, names: fs.readdirSync(destination) };
  }

  test('holds one version when the link to its source is moved', async (t) => {
    const outcome = await copyLatest(
      t,
      (at) => (fs.rmSync(at('latest')), fs.symlinkSync('v2', at('latest'))),
    );
    assertStatus(outcome, 0);
    assert.equal(fs.readFileSync(join(outcome.destination, 'b'), 'utf8').slice(0, 2), 'v1');
  });

  test('fails, and deletes nothing, when its source is swapped for another folder', async (t) => {
    const outcome = await copyLatest(
      t,
      (at) => (fs.renameSync(at('v1'), at('old')), fs.renameSync(at('v2'), at('v1'))),
    );
    assertStatus(outcome, 1);
    assert.match(outcome.stderr, /latest" was replaced while the copy ran/);
    assert.deepEqual(outcome.names, ['a', 'extra']);
  });

  test('still deletes when a file has vanished', async (t) => {
    const outcome = await copyLatest(t, (at) => fs.rmSync(at('v1/b')));
    assertStatus(outcome, 3);
    assert.deepEqual(outcome.names, ['a']);
  });
});
