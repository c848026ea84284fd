// How chunks are grouped: into completions, and into steps of hashing.
import assert from 'node:assert/strict';
import { test } from 'node:test';
import { SendFlag } from '../../dist/binding/work-list.js';
import { RdmaChunkLane } from '../../dist/transport/rdma/link/lanes.js';
import { ByteList } from '../../dist/protocol/rendezvous/byte-list.js';
import { ChunkSender } from '../../dist/protocol/rendezvous/chunk-sender.js';
import { Send } from '../../dist/protocol/sending/send.js';
import { Channel } from '../../dist/wire/frames.js';
import { COPY_STEP, Chunks } from '../../dist/protocol/rendezvous/chunks.js';
import { ChunkHasher } from '../../dist/protocol/rendezvous/hasher.js';
import { KiB, MiB } from '../support/connected.js';

test('chunks share a completion, but none waits beyond its batch, 8 MiB, or memory that is scarce', () => {
  const [flagsCell, cellsOfRequest] = [2, 9];
  const signaled = [];
  const lane = new RdmaChunkLane(MiB, 64, (_, cells, length) => {
    for (let at = 0; at < length; at += cellsOfRequest)
      signaled.push(cells[at + flagsCell] === SendFlag.signaled);
  });
  const [cached, scarce] = [true, false].map((cached) => ({ cached, length: MiB, pieces: [] }));
  for (const batch of [Array(11).fill(cached), [cached, scarce, scarce, undefined], [], [cached]]) {
    for (const lease of batch) lane.send(lease);
    lane.flush();
  }
  const runs = [8, 3, 2, 1, 1, 1];
  assert.deepEqual(
    signaled,
    runs.flatMap((length) => [...Array(length - 1).fill(false), true]),
  );
  assert.deepEqual(
    runs.map(() => lane.completed()),
    runs,
  );
});

test('a step of hashing is short, unless many chunks are waiting', () => {
  function chunksInStep(threads, size, waiting) {
    const [hasher, chunks] = [new ChunkHasher(undefined, threads), new Chunks()];
    while (chunks.length < waiting) chunks.push(0, 0, size, 0).moved = size;
    return hasher.run(chunks, 0, waiting);
  }
  assert.equal(chunksInStep(0, MiB, 8), 2);
  assert.equal(chunksInStep(1, MiB, 8), 4);
  assert.equal(chunksInStep(0, 64 * KiB, 64), 32);
  assert.equal(chunksInStep(1, MiB, 64), 16);
});

test('a sender copies a step at a time, and between steps only asks for one more turn', (t) => {
  const size = 4 * COPY_STEP;
  const session = {
    terms: { verify: false },
    counters: { bytesCopied: 0 },
    hasher: new ChunkHasher(undefined, 0),
    packets: { outbox: { writeFrame() {} } },
  };
  const link = {
    wake: t.mock.fn(),
    chunks: { depth: 8, chunkSize: MiB, send() {}, flush() {} },
    memory: { lease: () => ({ length: COPY_STEP, staging: Buffer.alloc(COPY_STEP) }) },
  };
  const sender = new ChunkSender(session, undefined);
  const send = new Send(Channel.messages, 0, 0, new ByteList([Buffer.alloc(size)]));
  for (let offset = 0; offset < size; offset += COPY_STEP)
    sender.granted({ standing: false, number: 0, offset, length: COPY_STEP, failures: 0 }, send);
  sender.post(link);
  assert.equal(session.counters.bytesCopied, COPY_STEP);
  // A paused session posts nothing, so a sender that stayed busy would be polled for ever.
  assert.equal(sender.busy, false);
  assert.equal(link.wake.mock.callCount(), 1);
});
