// One real end of file protocol 2, in this process, against a script or an altered message.
import assert from 'node:assert/strict';
import { randomBytes } from 'node:crypto';
import fs from 'node:fs';
import { join } from 'node:path';
import { test } from 'node:test';
import { createContext } from 'pindown';
import { receivingEnd, sendingEnd } from '../../dist/cli/sync/job.js';
import { FileChannel } from '../../dist/files/channel.js';
import { LaneCipher } from '../../dist/files/cipher.js';
import { LaneReader, LaneWriter } from '../../dist/files/lanes.js';
import { Tag } from '../../dist/files/records.js';
import { Report } from '../../dist/files/report.js';
import { MiB, temporaryFiles, workspace, writeFiles } from '../support/cli.js';
import { pattern } from '../support/pattern.js';

const job = { excludes: ['*.key'], copyLinks: false, checksum: false, deletes: true, dryRun: false };
const attributes = { mode: 0o755, accessed: 0, modified: 0 };
const entry = (kind, name, more) => ({ kind, name: Buffer.from(name), ...attributes, ...more });
const file = (name, size = 1) => entry('file', name, { size });
const [begin, done] = [{ kind: 'begin', holds: 'more' }, { kind: 'done' }];
const optionsWith = (key) => ({
  report: new Report(() => undefined),
  signal: new AbortController().signal,
  key,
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
  const lane = new LaneWriter(channel, tag);
  for (const item of items) await lane.write(item);
}

async function readUntil(channel, tag, kind) {
  const lane = new LaneReader(channel, tag);
  while ((await lane.next()).kind !== kind);
}

for (const [name, listing, content, reason, to = ''] of [
  ['a name that was not asked for', [begin, file('.bashrc')], undefined, /not asked for/],
  ['a name that was excluded', [begin, entry('folder', 'asked'), file('a.key')], undefined, /not asked for/],
  ["a folder's contents", [{ ...begin, top: attributes }, done], undefined, /not asked for/],
  [
    'two files for one name',
    [{ ...begin, holds: 'file' }, file('asked'), file('asked2')],
    undefined,
    /not asked for/,
    'new',
  ],
  ['a way out', [begin, entry('folder', '..')], undefined, /could lead outside/],
  ['other content than it listed', [begin, file('asked'), done], [file('asked2')], /out of turn/],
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
      await readUntil(channel, Tag.record, 'want');
      await writeAll(channel, Tag.content, content);
    });
    const files = fs
      .readdirSync(root, { recursive: true })
      .filter((path) => fs.statSync(join(root, path)).isFile());
    assert.deepEqual(files, ['destination/precious']);
  });
}

test('a sender refuses a request for a file that it did not list', async (t) => {
  const { source } = workspace(t);
  writeFiles(source, { listed: '', 'private.key': '' });
  await expectRefusal(
    t,
    await sendingEnd(job, [Buffer.from(source)]),
    'receiver',
    /out of turn/,
    async (channel) => {
      await writeAll(channel, Tag.record, [
        { kind: 'ready', bootId: '', folder: '' },
        { kind: 'want', fileNumber: 2 },
      ]);
    },
  );
});

test("a byte altered behind the connection's checksum fails a sealed transfer", async (t) => {
  const { source, destination } = workspace(t);
  writeFiles(source, { file: pattern(3 * MiB) });
  const [sending, receiving] = await connectedPair(t);
  const send = sending.send.bind(sending);
  let pieces = 0;
  sending.send = (data, options) => {
    if (data.length > MiB && ++pieces === 2) data[12345] ^= 1;
    return send(data, options);
  };
  const key = randomBytes(32);
  const sender = await sendingEnd(job, [Buffer.from(`${source}/`)]);
  await Promise.all([
    assert.rejects(sender(sending, optionsWith(key)), /The receiver stopped: A sealed message was altered/),
    assert.rejects(receivingEnd(job, Buffer.from(destination))(receiving, optionsWith(key)), {
      code: 'ERR_RDMA_INTEGRITY',
    }),
  ]);
  assert.deepEqual(fs.readdirSync(destination), temporaryFiles(destination));
});

test('a sealed message opens only in its own lane and place, across changes of key too', () => {
  const secret = randomBytes(32);
  const [sealer, opener] = [new LaneCipher(secret, 'lane'), new LaneCipher(secret, 'lane')];
  const sealed = () => {
    const message = Buffer.alloc(32);
    sealer.seal(message);
    return message;
  };
  const first = sealed();
  assert.throws(() => new LaneCipher(secret, 'other').open(Buffer.from(first)), /altered/);
  assert.throws(() => new LaneCipher(secret, 'lane').open(Buffer.of(1, 2, 3)), /altered/);
  assert.deepEqual(opener.open(Buffer.from(first)), Buffer.alloc(16));
  assert.throws(() => opener.open(Buffer.from(first)), /altered/);
  for (let count = 1; count < 2 ** 16; count++) sealer.seal(Buffer.alloc(16));
  assert.notDeepEqual(sealed(), first);
});
