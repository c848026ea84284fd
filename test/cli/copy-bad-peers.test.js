// A scripted peer sends a real receiver what no sender would.
import assert from 'node:assert/strict';
import fs from 'node:fs';
import { join } from 'node:path';
import { test } from 'node:test';
import fc from 'fast-check';
import { createContext } from 'pindown';
import { encodeJson, parseJson } from '../../dist/common/schema.js';
import { FILE_PROTOCOL, Tag, checkRecord } from '../../dist/files/protocol/records.js';
import { MiB, assertStatus, listen, run, secret, temporaryFiles, workspace } from '../support/cli.js';

const encode = (record) => Buffer.from(encodeJson(record));
const flags = ['--transport', 'tcp'];
const entry = (kind, name, more) => ({
  kind,
  name: Buffer.from(name),
  mode: 0o755,
  accessed: 0,
  modified: 0,
  ...more,
});
const file = (name, more) => entry('file', name, { size: 1, ...more });
const folder = (name) => entry('folder', name);
const link = (name, target) => entry('link', name, { target: Buffer.from(target) });
const [byte, whole, leave, done] = [Buffer.of(1), { kind: 'whole' }, { kind: 'leave' }, { kind: 'done' }];

/** Sends `messages`, and resolves to the receiver's reason for stopping, or to its account of what arrived. */
async function play(port, messages, greeting = { ...FILE_PROTOCOL, newest: 1 }) {
  const context = createContext({ transport: 'tcp' });
  try {
    const connection = await context.connect({ host: '127.0.0.1', port, secret });
    for (const message of [greeting, ...messages]) {
      const [data, tag] = Buffer.isBuffer(message) ? [message, Tag.content] : [encode(message), Tag.record];
      connection.send(data, { tag }).catch(() => undefined);
    }
    for await (const { tag, data } of connection) {
      if (tag === Tag.stop || data.includes('"arrived"')) return data.toString();
    }
  } finally {
    await context[Symbol.asyncDispose]();
  }
}

test('a receiver refuses each of these, writes nothing outside its folder, and goes on', async (t) => {
  const { root, source: outside, destination } = workspace(t);
  const receiver = await listen(t, ['receive', destination, '--overwrite', ...flags]);
  const cases = {
    'a parent folder': [[folder('..')], /could lead outside/],
    'the folder itself': [[folder('.')], /could lead outside/],
    'a relative path': [[file('../source/escaped'), byte, whole], /could lead outside/],
    'an absolute name': [[file(join(outside, 'escaped')), byte, whole], /could lead outside/],
    'a NUL in a name': [[file('a\0b')], /NUL/],
    'a NUL in a target': [[link('a', 'b\0')], /NUL/],
    'an empty name': [[file('')], /empty/],
    'a huge name': [[file('x'.repeat(5000))], /bytes long/],
    'leaving the root': [[leave, file('escaped'), byte, whole], /tried to leave/],
    'a folder through its own link': [[link('planted', outside), folder('planted')], /repeated/],
    'a duplicate name': [[file('a'), byte, whole, file('b'), byte, whole, file('a')], /repeated/],
    'a negative size': [[file('bad', { size: -1 })], /file.size/],
    'a size past 2^53': [[file('bad', { size: 2 ** 60 })], /file.size/],
    'a mode out of range': [[file('bad', { mode: 2 ** 20 })], /file.mode/],
    'a time that is none': [[file('bad', { modified: 'now' })], /file.modified/],
    'too little content': [[file('bad', { size: 2 ** 52 }), Buffer.alloc(MiB), whole], /still due/],
    'too much content': [[file('bad'), byte, byte, whole], /were due/],
    'content in crumbs': [[file('bad', { size: 2 }), byte, byte, whole], /were due/],
    'content outside a file': [[byte], /outside a file/],
    'an oversized message': [[file('bad', { size: 2 * MiB }), Buffer.alloc(2 * MiB)], /\d/],
    'an end inside a folder': [[folder('open'), done], /out of turn/],
    'endless depth': [Array(600).fill(folder('d')), /512 deep/],
    'an unknown record': [[{ kind: 'run' }], /record.kind/],
  };
  for (const [name, [messages, reason]] of Object.entries(cases)) {
    await t.test(name, async () => assert.match(await play(receiver.port, messages), reason));
  }
  await t.test('a folder through a link from an earlier transfer', async () => {
    await play(receiver.port, [link('earlier', outside), done]);
    assert.equal(fs.readlinkSync(join(destination, 'earlier')), outside);
    await play(receiver.port, [
      folder('earlier'),
      file('inside', { mode: 0o6755 }),
      byte,
      whole,
      leave,
      done,
    ]);
    assert.equal(fs.statSync(join(destination, 'earlier/inside')).mode & 0o7777, 0o755);
  });
  await t.test('another version', async () => {
    await play(receiver.port, [], { ...FILE_PROTOCOL, version: 3, newest: 3 }).catch(() => undefined);
    await receiver.until(({ stderr }) =>
      /speaks version 3 of pindown-files, and this end version 2/.test(stderr),
    );
  });
  await t.test('words that would drive a terminal', async () => {
    const words = '\x1b]0;title\x07';
    await play(receiver.port, [
      { kind: 'problem', outcome: 'failed', path: Buffer.from(words), reason: words },
      file(`/${words}`),
    ]);
    await receiver.until(({ stderr }) => stderr.match(/\\u001b]0;title\\u0007/g)?.length === 3);
  });

  const { stderr } = await receiver.kill('SIGTERM');
  assert.match(stderr, /^[ -~\n]*$/);
  assert.deepEqual([fs.readdirSync(root), fs.readdirSync(outside)], [['destination', 'source'], []]);
  assert.deepEqual(temporaryFiles(destination), []);
  assert.ok(!fs.existsSync(join(destination, 'bad')));
});

test('a sender that reaches a bench server says so', async (t) => {
  const server = await listen(t, ['bench', '--once', ...flags]);
  const sent = await run(t, ['send', ...flags, server.target, workspace(t).source]);
  assertStatus(sent, 1);
  assert.match(sent.stderr, /The other end is not "pindown receive"/);
  assertStatus(await server.exited, 1);
});

test('any record is decoded to a safe name, or refused as a protocol error', () => {
  const name = fc.array(fc.constantFrom('.', '/', '\0', 'a', '\xff'), { maxLength: 4 });
  const records = fc.oneof(
    fc.uint8Array().map((bytes) => Buffer.from(bytes)),
    fc.json().map((text) => Buffer.from(text)),
    name.map((parts) => encode(file(parts.join('')))),
    fc
      .tuple(fc.constantFrom(...Object.keys(file('a'))), fc.jsonValue())
      .map(([key, value]) => encode({ ...file('a'), [key]: value })),
  );
  const property = fc.property(records, (data) => {
    let record;
    try {
      record = checkRecord(parseJson(data));
    } catch (error) {
      return assert.equal(error.code, 'ERR_RDMA_PROTOCOL');
    }
    assert.doesNotMatch(record.name.toString('latin1'), /^\.{0,2}$|[/\0]/);
  });
  fc.assert(property, { numRuns: 2000, seed: 1 });
});
