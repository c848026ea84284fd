// The decoders of the TCP socket, on truncated, reordered and random input.
import assert from 'node:assert/strict';
import { EventEmitter } from 'node:events';
import { readFileSync } from 'node:fs';
import { test } from 'node:test';
import fc from 'fast-check';
import { Handshake } from '../../dist/control/handshake.js';
import { parseMessage } from '../../dist/wire/messages.js';
import { MAGIC, RecordReader, recordHeader } from '../../dist/wire/records.js';
import { MAX_HANDSHAKE_RECORD, ControlSocket } from '../../dist/control/control-socket.js';
import { readSettings } from '../../dist/api/options.js';

const { messages } = JSON.parse(readFileSync(new URL('../protocol/fixtures/wire-1.json', import.meta.url)));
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
  const found = [];
  const reader = new RecordReader({
    limitFor: () => 100,
    record: (kind, body) => found.push([kind, Buffer.from(body)]),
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
    const stream = Buffer.concat([MAGIC, ...sent.map(encode)]);
    assert.deepEqual(readRecords(stream, sizes), sent);
    const length = cut % stream.length;
    let end = MAGIC.length;
    const whole = sent.filter((record) => (end += encode(record).length) <= length);
    assert.deepEqual(readRecords(stream.subarray(0, length), sizes), whole);
  });
});

test('random bytes give records or PROTOCOL, and no large allocation', (t) => {
  const largest = watchAllocations(t);
  check(records, bytes(60), cuts, (sent, noise, sizes) => {
    attempt(() => readRecords(Buffer.concat([MAGIC, ...sent.map(encode), noise]), sizes));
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

/** One end of a handshake, on a socket that only collects what is written, a record at a time. */
function handshakeEnd(role) {
  const end = { written: [], outcomes: [] };
  let pieces;
  const socket = Object.assign(new EventEmitter(), {
    writable: true,
    setNoDelay() {},
    cork: () => (pieces = []),
    write: (piece) => pieces.push(piece),
    uncork: () => end.written.push(Buffer.concat(pieces)),
  });
  const channel = new ControlSocket(socket);
  const settle = (outcome) => {
    end.outcomes.push(outcome);
    channel.listener = undefined;
  };
  new Handshake(channel, role, readSettings(), Buffer.from('shared'), {
    agreed: () => settle('agreed'),
    failed: (cause) => settle(cause === undefined ? 'hung up' : cause.code),
  });
  return Object.assign(end, { socket });
}

/** Runs a handshake in which `alter` changes the `nth` of the three records for `victim`. Gives how that end fared. */
function alteredHandshake(victim, nth, alter) {
  const ends = { dialer: handshakeEnd('dialer'), listener: handshakeEnd('listener') };
  const history = [];
  for (let round = 0; round < 4; round++) {
    for (const [from, to] of [
      ['dialer', 'listener'],
      ['listener', 'dialer'],
    ]) {
      for (const record of ends[from].written.splice(0)) {
        const chosen = to === victim && nth-- === 0;
        ends[to].socket.emit('data', chosen ? alter(Buffer.from(record), history) : record);
        history.push(record);
      }
    }
  }
  ends[victim].socket.emit('end');
  assert.equal(ends[victim].outcomes.length, 1);
  return ends[victim].outcomes[0];
}

test('a handshake that is truncated, reordered or altered anywhere is never agreed', (t) => {
  const largest = watchAllocations(t);
  const alterations = fc.oneof(
    fc.nat().map((cut) => (record) => record.subarray(0, cut % record.length)),
    fc.tuple(fc.nat(), fc.integer({ min: 1, max: 255 })).map(([at, mask]) => (record) => {
      record[at % record.length] ^= mask;
      return record;
    }),
    // Twice, because both ends begin with the same record, so one copy of it would be no change.
    fc.nat().map((pick) => (record, history) => {
      const earlier = history[pick % history.length] ?? record;
      return Buffer.concat([earlier, earlier, record]);
    }),
    bytes(300).map((noise) => () => noise),
  );
  check(fc.constantFrom('dialer', 'listener'), fc.nat(2), alterations, (victim, nth, alter) => {
    assert.match(alteredHandshake(victim, nth, alter), /^(ERR_RDMA_PROTOCOL|ERR_RDMA_AUTH|hung up)$/);
  });
  assert.ok(largest() <= MAX_HANDSHAKE_RECORD);
  for (const victim of ['dialer', 'listener'])
    assert.equal(
      alteredHandshake(victim, 0, (same) => same),
      'agreed',
    );
});
