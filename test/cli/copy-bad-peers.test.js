// A scripted peer sends a real receiver what no sender would.
import assert from 'node:assert/strict';
import fs from 'node:fs';
import { join } from 'node:path';
import { test } from 'node:test';
import fc from 'fast-check';
import { createContext } from 'pindown';
import { encodeJson, parseJson } from '../../dist/common/schema.js';
import { FILE_PROTOCOL, MAX_CONTENT, Tag, checkRecord } from '../../dist/files/protocol/records.js';
import { MiB, assertStatus, listen, run, secret, temporaryFiles, workspace } from '../support/cli.js';

const encode = (record) => Buffer.from(encodeJson(record));
const flags = ['--transport', 'tcp'];
const entry = (kind, name, more) => ({
  kind,
  name: Buffer.from(name),
  mode: 0o755,
  user: 0,
  group: 0,
  changed: 0,
  modified: 0,
  ...more,
});
const file = (name, more) => entry('file', name, { size: 1, ...more });
const folder = (name) => entry('folder', name);
const link = (name, target) => entry('link', name, { target: Buffer.from(target) });
const [byte, whole, leave, done] = [Buffer.of(1), { kind: 'whole' }, { kind: 'leave' }, { kind: 'done' }];

/** One message of a record stream. */
function batchOf(item) {
  const [content, record] = Buffer.isBuffer(item)
    ? [item, { kind: 'data', length: item.length }]
    : [Buffer.of(), item];
  const records = Buffer.from(`[${encodeJson(record)}]`);
  const length = Buffer.alloc(4);
  length.writeUInt32LE(records.length);
  return Buffer.concat([content, records, length]);
}

/**
 * Sends `listing`, and `content` once a file has been asked for. Resolves to the receiver's reason for stopping, or
 * to its account of what arrived.
 */
async function play(port, listing, content = []) {
  const context = createContext({ transport: 'tcp' });
  try {
    const connection = await context.connect({ host: '127.0.0.1', port, secret });
    const send = (tag, items) => {
      for (const item of items) connection.send(batchOf(item), { tag }).catch(() => undefined);
    };
    await connection.send(Buffer.from(FILE_PROTOCOL));
    send(Tag.listing, [{ kind: 'begin', holds: 'more' }, ...listing]);
    if (!listing.some(({ kind }) => kind === 'file')) send(Tag.content, content.splice(0));
    for await (const { tag, data } of connection) {
      if (tag === Tag.stop || data.includes('"arrived"')) return data.toString();
      if (data.includes('"want')) send(Tag.content, content.splice(0));
    }
  } finally {
    await context[Symbol.asyncDispose]();
  }
}

test('a receiver refuses each of these, writes nothing outside its folder, and goes on', async (t) => {
  const { root, source: outside, destination } = workspace(t);
  const receiver = await listen(t, ['receive', destination, '--overwrite', ...flags]);
  const asContent = (header, ...pieces) => [
    [header, done],
    [header, ...pieces],
  ];
  const cases = {
    'a parent folder': [/the name "\.\." could lead outside/, [folder('..')]],
    'the folder itself': [/the name "\." could lead outside/, [folder('.')]],
    'a relative path': [/"\.\.\/source\/escaped" could lead outside/, [file('../source/escaped')]],
    'an absolute name': [/source\/escaped" could lead outside/, [file(join(outside, 'escaped'))]],
    'a NUL in a name': [/file\.name .*holds a NUL/, [file('a\0b')]],
    'a NUL in a target': [/link\.target .*holds a NUL/, [link('a', 'b\0')]],
    'an empty name': [/file\.name is empty/, [file('')]],
    'a huge name': [/file\.name .*over 4095 bytes long/, [file('x'.repeat(5000))]],
    'leaving the root': [/tried to leave the folder/, [leave, file('escaped')]],
    'a folder through its own link': [/"planted" is repeated/, [link('planted', outside), folder('planted')]],
    'a duplicate name': [/"a" is repeated/, [file('a'), file('b'), file('a')]],
    'a negative size': [/file\.size is missing or out of range/, [file('bad', { size: -1 })]],
    'a size past 2^53': [/file\.size is missing or out of range/, [file('bad', { size: 2 ** 60 })]],
    'a mode out of range': [/file\.mode is missing or out of range/, [file('bad', { mode: 2 ** 20 })]],
    'a time that is none': [/file\.modified is missing or out/, [file('bad', { modified: 'now' })]],
    'too little content': [
      new RegExp(`"whole" came in a file, with ${2 ** 52 - MiB} bytes still due`),
      ...asContent(file('bad', { size: 2 ** 52 }), Buffer.alloc(MiB), whole),
    ],
    'too much content': [
      /1 bytes of a file came where 0 were due/,
      ...asContent(file('bad'), byte, byte, whole),
    ],
    'too few crumbs': [/with 1 bytes still due/, ...asContent(file('bad', { size: 3 }), byte, byte, whole)],
    'content outside a file': [/content came outside a file/, [], [byte]],
    'an oversized message': [
      new RegExp(`${2 * MAX_CONTENT + 39} bytes`),
      ...asContent(file('bad', { size: 2 * MAX_CONTENT }), Buffer.alloc(2 * MAX_CONTENT)),
    ],
    'an end inside a folder': [/"done" came out of turn/, [folder('open'), done]],
    'endless depth': [/more than 512 deep/, Array(600).fill(folder('d'))],
    'an unknown record': [/record\.kind is missing or out of range/, [{ kind: 'run' }]],
  };
  for (const [name, [reason, ...script]] of Object.entries(cases)) {
    await t.test(name, async () => assert.match(await play(receiver.port, ...script), reason));
  }
  await t.test('a folder through a link from an earlier transfer', async () => {
    await play(receiver.port, [link('earlier', outside), done], [done]);
    assert.equal(fs.readlinkSync(join(destination, 'earlier')), outside);
    const inside = file('inside', { mode: 0o6755 });
    await play(receiver.port, [folder('earlier'), inside, leave, done], [inside, byte, whole, done]);
    assert.equal(fs.statSync(join(destination, 'earlier/inside')).mode & 0o7777, 0o755);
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
