// Numbered messages in both directions, checked for contents, order and count.
import assert from 'node:assert/strict';
import { setTimeout as sleep } from 'node:timers/promises';
import { KiB, MiB } from './connected.js';
import { assertPattern, fillPattern } from './pattern.js';

const unaligned = (size, offset) => Buffer.allocUnsafeSlow(size + offset).subarray(offset);

/** `rounds` times over: some small messages, one that spans packets, and two large ones. */
export function mixedSizes(rounds, largest = 2 * MiB) {
  return Array.from({ length: rounds }, () => [0, 9, 700, 20 * KiB, largest + 5, 64, 100 * KiB]).flat();
}

/** Sends one message of each size, all at once, and flushes. */
export async function sendAll(connection, sizes, seed = 0) {
  const messages = sizes.map((size, tag) => fillPattern(unaligned(size, 3), seed + tag));
  await Promise.all(messages.map((data, tag) => connection.send(data, { tag })));
  await connection.flush();
}

/** Takes messages of any tag, so one that is lost, repeated or out of order shows. */
export async function receiveAll(connection, sizes, seed = 0) {
  for (const [index, size] of sizes.entries()) {
    const { tag, data } = await connection.receive({ into: unaligned(size, 5) });
    assert.equal(tag, index);
    assertPattern(data, size, seed + index);
  }
}

/** One end's share of traffic in both directions. The other end swaps the seeds. */
export async function converse(connection, sizes, sendSeed, receiveSeed) {
  await Promise.all([sendAll(connection, sizes, sendSeed), receiveAll(connection, sizes, receiveSeed)]);
  assert.equal(connection.discard(), false, 'a message arrived twice');
}

/** Both ends' shares, where they are in one process. */
export async function bothWays({ near, far }, sizes) {
  await Promise.all([converse(near, sizes, 0, 5000), converse(far, sizes, 5000, 0)]);
}

/** A zeroed destination, and a promise that resolves once a transfer has begun to fill it. */
export function watchedDestination(size) {
  const into = Buffer.alloc(size);
  const isBlank = (start) => into.subarray(start, start + 64).every((byte) => byte === 0);
  return {
    into,
    async begun() {
      while (isBlank(0)) await sleep(1);
    },
    assertUnfinished: () => assert.ok(isBlank(size - 64), 'the transfer finished too soon'),
  };
}

/** Keeps the event loop from turning, without using the CPU. */
export function blockEventLoop(milliseconds) {
  Atomics.wait(new Int32Array(new SharedArrayBuffer(4)), 0, 0, milliseconds);
}
