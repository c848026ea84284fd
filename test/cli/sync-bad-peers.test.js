// One real end of the file protocol, in this process, against a script.
import assert from 'node:assert/strict';
import fs from 'node:fs';
import { join } from 'node:path';
import { test } from 'node:test';
import { setTimeout as sleep } from 'node:timers/promises';
import { createContext } from 'pindown';
import { receivingEnd, sendingEnd } from '../../dist/cli/sync/job.js';
import { DEFAULT_OPTIONS } from '../../dist/files/options.js';
import { FileChannel } from '../../dist/files/protocol/channel.js';
import { FileRun } from '../../dist/files/protocol/file-run.js';
import { FileTable } from '../../dist/files/protocol/file-table.js';
import { RecordStreamReader, RecordStreamWriter } from '../../dist/files/protocol/record-streams.js';
import { Tag } from '../../dist/files/protocol/records.js';
import { Report } from '../../dist/files/report.js';
import { MiB, workspace, writeFiles } from '../support/cli.js';

const job = { ...DEFAULT_OPTIONS, rules: ['*.key'], deletes: 'default' };
const attributes = { mode: 0o755, user: 0, group: 0, changed: 0, modified: 0 };
const entry = (kind, name, more) => ({ kind, name: Buffer.from(name), ...attributes, ...more });
const file = (name, size = 1) => entry('file', name, { size });
const run = (names, facts) =>
  FileRun.record(names, FileTable.of(names.map(() => ({ size: 1, ...attributes, ...facts }))), 0);
const bundle = (...sizes) => ({
  kind: 'bundle',
  facts: FileTable.of(sizes.map((size) => ({ size, ...attributes }))).toBytes(0, sizes.length),
});
const [begin, done] = [{ kind: 'begin', holds: 'more' }, { kind: 'done' }];
const optionsWith = () => ({
  report: new Report(() => undefined),
  signal: new AbortController().signal,
});

async function connectedPair(t) {
  const context = createContext({ transport: 'tcp' });
  t.after(() => context[Symbol.asyncDispose]());
  const server = await context.listen({ host: '127.0.0.1', port: 0 });
  return Promise.all([context.connect({ host: '127.0.0.1', port: server.address().port }), server.accept()]);
}

/** Runs `end` against `script`, and expects it to stop with `reason`. */
async function expectRefusal(t, end, role, reason, script) {
  const [ours, theirs] = await connectedPair(t);
  const channel = new FileChannel(theirs, role, optionsWith());
  const played = channel.run(async () => {
    await script(channel);
    throw await theirs.closed;
  });
  await Promise.all([assert.rejects(end(ours, optionsWith()), reason), assert.rejects(played, reason)]);
}

async function writeAll(channel, tag, items) {
  const stream = new RecordStreamWriter(channel, tag);
  for (const item of items) await stream.write(item);
}

async function readUntil(channel, tag, kind) {
  const stream = new RecordStreamReader(channel, tag);
  while ((await stream.next()).kind !== kind);
}

for (const [name, listing, content, reason, to = ''] of [
  ['a name that was not asked for', [begin, file('.bashrc')], undefined, /not asked for/],
  ['a name that was excluded', [begin, entry('folder', 'asked'), file('a.key')], undefined, /not asked for/],
  [
    'an excluded folder as if it led to what was asked for',
    [begin, entry('folder', 'asked'), entry('folder', 'a.key', { isImplied: true })],
    undefined,
    /not asked for/,
  ],
  ["a folder's contents", [{ ...begin, top: attributes }, done], undefined, /not asked for/],
  [
    'two files for one name',
    [{ ...begin, holds: 'file' }, file('asked'), file('asked2')],
    undefined,
    /not asked for/,
    'new',
  ],
  ['a way out', [begin, entry('folder', '..')], undefined, /could lead outside/],
  ['a run with a name that was not asked for', [begin, run(['asked', 'other'])], undefined, /not asked for/],
  ['a run with an excluded name', [begin, run(['asked.key'])], undefined, /not asked for/],
  ['a run that is out of order', [begin, run(['asked2', 'asked'])], undefined, /out of order/],
  ...['..', '.', '', 'a\0b', 'a'.repeat(4096)].map((name) => [
    `a run with the name ${JSON.stringify(name.slice(0, 4))}`,
    [begin, entry('folder', 'asked'), run([name, 'z'])],
    undefined,
    /could lead outside/,
  ]),
  ['a run with more names than facts', [begin, run(['asked/asked2'])], undefined, /bytes of facts/],
  ...[{ size: -1 }, { size: 0.5 }, { mode: 2 ** 12 }, { modified: NaN }].map((facts) => [
    `a run with ${Object.entries(facts)[0].join(' ')}`,
    [begin, run(['asked'], facts)],
    undefined,
    /out of range/,
  ]),
  ['other content than it listed', [begin, file('asked'), done], [file('asked2')], /out of turn/],
  ...[
    ['that is short', [bundle(2), Buffer.of(1)], /does not hold/],
    ['with a large file', [bundle(MiB), Buffer.alloc(MiB)], /does not hold/],
    ['with a negative size', [bundle(-1, 2), Buffer.of(1)], /out of range/],
    ['of too many files', [bundle(...Array(257).fill(0))], /bytes of facts/],
  ].map(([name, content, reason]) => [`a bundle ${name}`, [begin, file('asked'), done], content, reason]),
  ['no content', [begin, file('asked'), done], [done], /out of turn/],
  ['"same" for a file that is not there', [begin, file('asked'), done], [{ kind: 'same' }], /out of turn/],
  ['too long a hole', [begin, file('asked'), done], [file('asked'), { kind: 'hole', length: 2 }], /were due/],
  [
    '"keep" with nothing held',
    [begin, file('asked', MiB), done],
    [file('asked', MiB), { kind: 'keep', length: MiB }],
    /does not have/,
  ],
  [
    'data that is not in its batch',
    [begin, file('asked'), done],
    [file('asked'), { kind: 'data', length: 1 }],
    /does not hold/,
  ],
]) {
  test(`a pull refuses a far end that sends ${name}`, async (t) => {
    const { root, destination } = workspace(t);
    writeFiles(destination, { precious: '' });
    const end = receivingEnd(job, Buffer.from(join(destination, to)), [Buffer.from('data/asked*')]);
    await expectRefusal(t, end, 'sender', reason, async (channel) => {
      await writeAll(channel, Tag.listing, listing);
      if (!content) return;
      await readUntil(channel, Tag.replies, 'wants');
      await writeAll(channel, Tag.content, content);
    });
    const files = fs
      .readdirSync(root, { recursive: true })
      .filter((path) => fs.statSync(join(root, path)).isFile());
    assert.deepEqual(files, ['destination/precious']);
  });
}

test('a receiver refuses a bundle that it did not ask for', async (t) => {
  const { destination } = workspace(t);
  await expectRefusal(
    t,
    receivingEnd(job, Buffer.from(destination)),
    'sender',
    /out of turn/,
    async (channel) => {
      await writeAll(channel, Tag.listing, [begin]);
      await writeAll(channel, Tag.content, [bundle(1), Buffer.of(1)]);
    },
  );
});

test('a sender refuses a request for a file that it did not list', async (t) => {
  const { source } = workspace(t);
  writeFiles(source, { listed: '', 'private.key': '' });
  await expectRefusal(
    t,
    await sendingEnd(job, [Buffer.from(source)]),
    'receiver',
    /out of turn/,
    async (channel) => {
      await writeAll(channel, Tag.replies, [
        { kind: 'ready', bootId: '', host: '', inodes: [], folder: '' },
        { kind: 'want', fileNumber: 2 },
      ]);
    },
  );
});

test('a listing that nobody reads leaves room for the content that its reader waits for', async (t) => {
  const { source } = workspace(t);
  writeFiles(source, { a: 'content' });
  // More than a connection holds unreceived.
  for (let index = 0; index < 4000; index++) fs.symlinkSync('x'.repeat(4000), join(source, `link-${index}`));
  const end = await sendingEnd(job, [Buffer.from(`${source}/`)]);
  await expectRefusal(t, end, 'receiver', /enough/, async (channel) => {
    const unreceived = () => channel.connection.stats().unreceived.bytes;
    await writeAll(channel, Tag.replies, [{ kind: 'ready', bootId: '', host: '', inodes: [], folder: '' }]);
    for (let before = 0; before < 3 * MiB || unreceived() > before; await sleep(300)) before = unreceived();
    assert.ok(unreceived() < 8 * MiB, `${unreceived()} bytes were listed ahead`);
    await writeAll(channel, Tag.replies, [{ kind: 'want', fileNumber: 1 }]);
    await readUntil(channel, Tag.content, 'whole');
    throw new Error('That is enough.');
  });
});
