// The calls that take many small files at once, and the listing that begins before the connection.
import assert from 'node:assert/strict';
import { execFileSync } from 'node:child_process';
import fs from 'node:fs';
import { join, resolve } from 'node:path';
import { test } from 'node:test';
import { setTimeout as sleep } from 'node:timers/promises';
import { addon } from '../../dist/binding/addon.js';
import { readFiles, statFiles } from '../../dist/files/fs/batches.js';
import { identityOf } from '../../dist/files/fs/file-system.js';
import { withHeadStart } from '../../dist/files/send/head-start.js';
import { DEFAULT_OPTIONS } from '../../dist/files/options.js';
import { filesOf } from '../../dist/files/send/tree.js';
import { DiskTree } from '../../dist/files/send/walk.js';
import { fileCallFaults } from '../faults/paths.js';
import { assertSameTree, assertStatus, workspace, writeFiles } from '../support/cli.js';
import { pattern } from '../support/pattern.js';
import { describeTree, sync } from '../support/sync.js';

const COUNT = 100;
const MARKED_SIZE = 1234;

async function copyWith(t, fault) {
  const { source, destination } = workspace(t);
  for (let index = 0; index < COUNT; index++) {
    const path = join(source, `file-${index}`);
    fs.writeFileSync(path, pattern(MARKED_SIZE, index));
    fs.utimesSync(path, 1000, 1000);
  }
  const env = { LD_PRELOAD: `${process.env.LD_PRELOAD ?? ''} ${fileCallFaults}`, FILE_CALL_FAULT: fault };
  const outcome = await sync(t, [`${source}/`, destination], { env });
  if (fault) assert.match(outcome.stderr, new RegExp(`fault: ${fault}`));
  return { source, destination, outcome };
}

test('each file of a batch is named only after it is synced', async (t) => {
  const { source, destination, outcome } = await copyWith(t, '');
  assertStatus(outcome, 0);
  assertSameTree(source, destination);
  assert.deepEqual(outcome.stderr.match(/named \w+/g), Array(COUNT).fill('named after'));
});

test('a failed sync names nothing, leaves nothing, and says why', async (t) => {
  const { destination, outcome } = await copyWith(t, 'failed-sync');
  assertStatus(outcome, 1);
  assert.match(outcome.stderr, /EIO.*Check the disk/);
  assert.deepEqual(fs.readdirSync(destination), []);
});

for (const fault of ['no-modes', 'short-write', 'rewritten']) {
  test(`files that a batch cannot take are copied one by one: ${fault}`, async (t) => {
    const { source, destination, outcome } = await copyWith(t, fault);
    assertStatus(outcome, 0);
    const withoutModes = (folder) => describeTree(folder).map((line) => line.replace(/ \d+/, ''));
    assert.deepEqual(withoutModes(destination), withoutModes(source));
    assert.equal(outcome.summary.files, COUNT);
  });
}

test('long names and links among many files are listed whole, and a second copy sends nothing', async (t) => {
  const { source, destination } = workspace(t);
  for (let index = 0; index < 600; index++) {
    const path = join(source, String(index).padEnd(index % 7 === 0 ? 5 : 255, '\x01'));
    if (index % 290 === 1) fs.symlinkSync('0', path);
    else fs.writeFileSync(path, String(index));
  }
  assertStatus(await sync(t, [`${source}/`, destination]), 0);
  assert.deepEqual(describeTree(destination), describeTree(source));
  const { summary } = await sync(t, [`${source}/`, destination]);
  assert.deepEqual([summary.identical, summary.bytesSent], [600, 0]);
});

test('a batch takes only regular files that are what was expected', async (t) => {
  const { source } = workspace(t);
  writeFiles(source, { file: 'abc', empty: '', 'folder/inner': '' });
  fs.symlinkSync('file', join(source, 'link'));
  execFileSync('mkfifo', [join(source, 'pipe')]);
  const names = ['file', 'empty', 'link', 'folder', 'pipe', 'missing'];
  const sizes = async (followsLinks) => {
    const table = await statFiles(`${source}/`, names, followsLinks);
    return names.map((_, row) => table.sizeAt(row));
  };
  assert.deepEqual(await sizes(false), [3, 0, -1, -1, -1, -2]);
  assert.deepEqual(await sizes(true), [3, 0, 3, -1, -1, -2]);

  const expected = [
    ['file', 2],
    ['file', 3],
    ['file', 4],
    ['empty', 0],
    ['link', 3],
    ['pipe', 0],
    ['/proc/version', 0],
  ];
  const files = expected.map(([name, size]) => ({ name: resolve(source, name), size }));
  const { table, content } = await readFiles('', files, false, Buffer.alloc(100));
  let end = 0;
  const contents = files.map(({ size }, row) => {
    end += size;
    return table.has(row) ? content.toString('utf8', end - size, end) : undefined;
  });
  assert.deepEqual(contents, [undefined, 'abc', undefined, '', undefined, undefined, undefined]);
});

test('the addon refuses a batch that reaches beyond its paths or bytes', () => {
  const [path, content] = [Buffer.from('a'), Buffer.alloc(4)];
  const cells = (size, mode = 0, time = 0) => Float64Array.of(size, mode, time, 0, 0, 0, 1, 0);
  assert.throws(() => addon().statFiles(Buffer.from('a\0b'), cells(0), 0, false), /same files/);
  for (const size of [5, -1, 0.5, NaN])
    assert.throws(() => addon().readFiles(path, cells(size), 0, false, content), /size/);
  const write = (table) => () => addon().writeFiles(path, table, 0, content, 'stem', true);
  assert.throws(write(cells(5)), /size/);
  assert.throws(write(cells(1, 2 ** 12)), /mode/);
  assert.throws(write(cells(1, 0, Infinity)), /time/);
  assert.throws(write(Float64Array.of(1, 0, 0, -2, 0, 0, 1, 0)), /user/);
});

for (const folder of ['a', 'z']) {
  test(`a walk with a head start leaves out the destination, ${folder === 'a' ? 'met' : 'not met'} by then`, async (t) => {
    const { source } = workspace(t);
    writeFiles(source, { 'a/file': '', 'z/file': '' });
    // The walk looks two runs of a folder's entries ahead, so `z` must lie beyond those.
    for (let index = 0; index < 600; index++) fs.writeFileSync(join(source, `m${index}`), '');
    const disk = new DiskTree([{ folder: `${source}/`, paths: [''] }], DEFAULT_OPTIONS);
    const stop = new AbortController();
    const walk = disk.walk.bind(disk);
    disk.walk = (test) => walk((identity) => (stop.abort(), test(identity)));
    const tree = withHeadStart(disk, stop.signal);
    while (!stop.signal.aborted) await sleep(1);

    const destination = identityOf(fs.statSync(join(source, folder), { bigint: true }));
    const found = [];
    for await (const group of tree.walk((identity) => identity === destination)) found.push(...group);
    const names = (kind) =>
      found.filter(({ record }) => record.kind === kind).map(({ record }) => String(record.name));
    assert.deepEqual(names('omitted'), [folder]);
    assert.deepEqual(names('folder'), [folder === 'a' ? 'z' : 'a']);
    assert.equal(found.flatMap((each) => filesOf(each)?.names ?? []).length, 601);
  });
}
