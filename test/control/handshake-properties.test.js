// The decoders of the TCP socket, on truncated, reordered and random input.
import assert from 'node:assert/strict';
import { readFileSync } from 'node:fs';
import { test } from 'node:test';
import fc from 'fast-check';
import { RELEASE } from '../../dist/common/release.js';
import { greeting, parseGreeting } from '../../dist/wire/greeting.js';
import { parseMessage } from '../../dist/wire/messages.js';
import { RecordReader, recordHeader } from '../../dist/wire/records.js';

const { messages } = JSON.parse(readFileSync(new URL('../protocol/fixtures/wire.json', import.meta.url)));
const check = (...parts) => fc.assert(fc.property(...parts), { seed: 4, numRuns: 400 });
const bytes = (maxLength) => fc.uint8Array({ maxLength, size: 'max' }).map((array) => Buffer.from(array));
const cuts = fc.array(fc.integer({ min: 1, max: 40 }), { minLength: 1 });
const records = fc.array(fc.tuple(fc.integer({ min: 1, max: 4 }), bytes(100)));
const encode = ([kind, body]) => Buffer.concat([recordHeader(kind, body.length), body]);

function attempt(decode) {
  try {
    return decode();
  } catch (error) {
    assert.equal(error.code, 'ERR_RDMA_PROTOCOL', error.stack);
  }
}

function readRecords(stream, sizes) {
  const [found, parts] = [[], []];
  const reader = new RecordReader({
    limitFor: () => 100,
    record(kind, body, rest) {
      parts.push(body);
      if (rest === 0) found.push([kind, Buffer.concat(parts.splice(0))]);
    },
  });
  for (let at = 0, turn = 0; at < stream.length; turn++)
    reader.read(stream.subarray(at, (at += sizes[turn % sizes.length])));
  return found;
}

/** Watches `Buffer.allocUnsafe`, and gives the most that was asked of it. */
function watchAllocations(t) {
  const { mock } = t.mock.method(Buffer, 'allocUnsafe');
  return () => mock.calls.reduce((most, call) => Math.max(most, call.arguments[0]), 0);
}

test('records come out whole however the bytes are cut, and a truncated one never does', () => {
  check(records, cuts, fc.nat(), (sent, sizes, cut) => {
    const stream = Buffer.concat(sent.map(encode));
    assert.deepEqual(readRecords(stream, sizes), sent);
    const length = cut % (stream.length + 1);
    let end = 0;
    const whole = sent.filter((record) => (end += encode(record).length) <= length);
    assert.deepEqual(readRecords(stream.subarray(0, length), sizes), whole);
  });
});

test('random bytes give records or PROTOCOL, and no large allocation', (t) => {
  const largest = watchAllocations(t);
  check(records, bytes(60), cuts, (sent, noise, sizes) => {
    attempt(() => readRecords(Buffer.concat([...sent.map(encode), noise]), sizes));
  });
  assert.ok(largest() > 0 && largest() <= 4096);
});

test('a message with any field replaced is refused, or decodes to one that is valid', () => {
  const values = fc.oneof(fc.jsonValue(), fc.integer(), fc.constant(undefined));
  check(fc.constantFrom(...messages), fc.nat(40), values, (message, nth, value) => {
    const text = JSON.stringify(message, (_key, old) => (nth-- === 0 ? value : old)) ?? '';
    const decoded = attempt(() => parseMessage(Buffer.from(text)));
    if (decoded) assert.deepEqual(parseMessage(Buffer.from(JSON.stringify(decoded))), decoded);
  });
});

test('truncated, random and deeply nested messages are refused', () => {
  const refuse = (body) =>
    assert.throws(() => parseMessage(Buffer.from(body)), { code: 'ERR_RDMA_PROTOCOL' });
  check(fc.constantFrom(...messages.map((each) => JSON.stringify(each))), fc.nat(), (text, cut) => {
    refuse(text.slice(0, cut % text.length));
  });
  check(fc.oneof(bytes(200), fc.json()), refuse);
  refuse('['.repeat(100_000) + ']'.repeat(100_000));
  for (const type of ['__proto__', 'constructor']) refuse(JSON.stringify({ type }));
});

test('a greeting is read however it is cut, and an altered one is refused or names a release', () => {
  const whole = greeting();
  for (let length = 1; length < whole.length; length++)
    assert.equal(parseGreeting(whole.subarray(0, length)), undefined);
  assert.equal(parseGreeting(whole), RELEASE);
  check(fc.nat(whole.length - 1), fc.integer({ min: 1, max: 255 }), (at, mask) => {
    const altered = Buffer.from(whole);
    altered[at] ^= mask;
    assert.match(attempt(() => parseGreeting(altered)) ?? '0.0.0', /^\d+\.\d+\.\d[\w.+-]*$/);
  });
});
