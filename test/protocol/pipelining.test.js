// How chunks are grouped: into completions, and into steps of hashing.
import assert from 'node:assert/strict';
import { test } from 'node:test';
import { SendFlag } from '../../dist/binding/work-list.js';
import { RdmaChunkLane } from '../../dist/transport/rdma/link/lanes.js';
import { Chunks } from '../../dist/protocol/rendezvous/chunks.js';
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
