// A peer whose packets have right checksums around wrong frames.
import assert from 'node:assert/strict';
import { test } from 'node:test';
import fc from 'fast-check';
import { FrameReader } from '../../dist/wire/frame-reader.js';
import { FrameType } from '../../dist/wire/frames.js';
import { Span } from '../../dist/wire/span.js';
import { Outbox } from '../../dist/protocol/packets/outbox.js';
import { Network, track } from '../simulation/network.js';
import { pattern } from '../support/pattern.js';

const runs = { seed: 1, numRuns: 1000 };
const small = fc.nat(3);
const number = fc.oneof(small, fc.nat(20_000), fc.maxSafeNat());
const uint32 = fc.oneof(small, fc.nat(20_000), fc.constant(2 ** 32 - 1));
const checksum = fc.oneof(fc.constant(0n), fc.bigInt({ min: 0n, max: 2n ** 64n - 1n }));
const FIELDS = {
  announce: { channel: small, id: uint32, number, tag: uint32, size: number },
  grant: { standing: fc.boolean(), epoch: number, number, offset: number, length: uint32, failures: small },
  sent: { epoch: number, length: uint32, pageBoundary: number, checksum },
  done: { number },
  dropped: { number, closing: fc.boolean() },
  withdraw: { number },
  window: { channel: small, freed: number },
  cancel: { channel: fc.integer({ min: 1, max: 3 }), id: uint32 },
  ping: {},
  revoke: {},
  closing: { taken: number },
  end: {},
};
const protocolFrame = fc.oneof(
  ...Object.entries(FIELDS).map(([name, fields]) =>
    fc.record({ type: fc.constant(FrameType[name]), ...fields }),
  ),
);
const eagerFrame = fc
  .record({
    channel: small,
    id: small,
    tag: small,
    data: fc.uint8Array({ maxLength: 90 }).map((bytes) => Buffer.from(bytes)),
  })
  .map((frame) => (frame.channel === 0 ? { ...frame, id: -1 } : frame));

function write(outbox, frame) {
  if (frame.data)
    outbox.writePayload(
      frame.data,
      outbox.writeEager(frame.channel ?? 0, frame.tag, frame.id, frame.data.length),
    );
  else outbox.writeFrame({ checksum: 0n, ...frame });
}

function decode(stream, cuts) {
  const frames = [];
  const listener = {
    eagerArrived: (channel, tag, id, size, { bytes }, start) =>
      frames.push({ channel, id, tag, data: Buffer.from(bytes.subarray(start, start + size)) }),
    frameArrived: (frame) => frames.push(frame),
  };
  const reader = new FrameReader(listener, 100);
  for (let [at, index] = [0, 0]; at < stream.length;)
    reader.read(new Span(stream), at, (at = Math.min(stream.length, at + 8 * cuts[index++ % cuts.length])));
  return frames;
}

const cuts = fc.array(fc.integer({ min: 1, max: 30 }), { minLength: 1 });

test('frames decode alike however the stream is cut, and a truncated one gives a prefix', () => {
  const property = fc.property(
    fc.array(fc.oneof(protocolFrame, eagerFrame)),
    cuts,
    fc.nat(60),
    (frames, sizes, words) => {
      const outbox = new Outbox();
      for (const frame of frames) write(outbox, frame);
      const stream = Buffer.alloc(outbox.unsent);
      outbox.take(new Span(stream), 0, stream.length);
      const plain = frames.map((frame) => ({ ...frame }));
      assert.deepEqual(decode(stream, sizes), plain);
      const prefix = decode(stream.subarray(0, 8 * words), sizes);
      assert.deepEqual(prefix, plain.slice(0, prefix.length));
    },
  );
  fc.assert(property, runs);
});

test('random bytes decode to frames within the limit, or to a protocol error', () => {
  const word = fc.oneof(
    fc.uint8Array({ minLength: 8, maxLength: 8 }),
    fc.nat(255).map((size) => Uint8Array.of(1, size, 0, 0, 0, 0, 0, 0)),
  );
  const property = fc.property(fc.array(word, { size: 'medium' }), cuts, (words, sizes) => {
    try {
      for (const { data } of decode(Buffer.concat(words), sizes)) assert.ok((data?.length ?? 0) <= 100);
    } catch (error) {
      assert.equal(error.code, 'ERR_RDMA_PROTOCOL');
    }
  });
  fc.assert(property, runs);
});

/** Has the far end write `frames` while the near end has a send and a receive pending. */
async function confront(seed, frames, window = 2 ** 20) {
  const network = new Network(seed, { eagerLimit: 50, window });
  const [near, far] = network.ends.map(({ session }) => session);
  const operations = [track(near.send([pattern(10_000)], 0)), track(near.receive(1, undefined, 20_000))];
  const ending = track(near.closed);
  await network.settle();
  // The far end's own session would object to the answers, so it hears none of them.
  far.dispatcher.frameArrived = () => {};
  network.ends[0].link.chunks.send = () => {};
  for (const frame of frames) write(far.packets.outbox, frame);
  far.advance();
  await network.settle();
  const code = ending.value?.code;
  await network.dispose();
  for (const { state } of operations) assert.notEqual(state, 'pending');
  assert.ok(code === undefined || code === 'ERR_RDMA_PROTOCOL', ending.value);
  return code;
}

test('frames in any order end in nothing worse than a protocol error', () =>
  fc.assert(
    fc.asyncProperty(
      fc.nat(),
      fc.array(fc.oneof(protocolFrame, eagerFrame), { maxLength: 5 }),
      async (seed, frames) => {
        await confront(seed, frames);
      },
    ),
    runs,
  ));

const grant = { type: FrameType.grant, length: 100 };
const empty = { tag: 0, data: Buffer.alloc(0) };
const violations = {
  'a small message above the limit': [{ tag: 0, data: Buffer.alloc(51) }],
  'messages beyond the window': Array(9).fill(empty),
  'an announcement out of turn': [{ type: FrameType.announce, number: 1, size: 100 }],
  'a grant for an unknown message': [{ ...grant, number: 1 }],
  'a grant past the end of the message': [{ ...grant, offset: 9901 }],
  'a standing grant for a message beyond the next': [{ ...grant, standing: true, number: 2 }],
  'a grant behind a standing one that is unanswered': [{ ...grant, standing: true, number: 1 }, grant],
  'too many grants': Array(100).fill(grant),
  'a verdict with a grant still out': [...Array(20).fill(grant), { type: FrameType.done }],
  'a done before any byte has left': [{ type: FrameType.done }],
  'two verdicts': [{ type: FrameType.dropped }, { type: FrameType.done }],
  'a notice of a chunk that was not granted': [{ type: FrameType.sent, length: 1 }],
  'a notice longer than its grant': [
    { type: FrameType.announce, tag: 1, size: 100 },
    { type: FrameType.sent, length: 101 },
  ],
  'the withdrawal of an unknown message': [{ type: FrameType.withdraw }],
  'more window than was used': [{ type: FrameType.window, freed: 257 }],
  'an end without a close': [{ type: FrameType.end }],
  'a message after the end': [{ type: FrameType.closing }, { type: FrameType.end }, empty],
  'an unknown frame': [{ type: 99 }],
};
for (const [name, frames] of Object.entries(violations)) {
  test(`${name} is a protocol error`, async () =>
    assert.equal(await confront(1, frames, 1000), 'ERR_RDMA_PROTOCOL'));
}
