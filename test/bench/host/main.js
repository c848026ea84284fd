// The cost of everything above the device, at native speed. These are not RDMA speeds.
import { cpus } from 'node:os';
import { SEGMENT_SIZE } from '../../../dist/memory/cache.js';
import { addon } from '../../../dist/binding/addon.js';
import { pattern } from '../../support/pattern.js';
import { memoryWithoutDevice, timeEnds } from './pair.js';

const ROUNDS = 7;
const MiB = 2 ** 20;

/** Runs `operation` `count` times in all, with `depth` outstanding. */
async function repeat(count, depth, operation) {
  let left = count;
  const lane = async () => {
    while (left-- > 0) await operation();
  };
  await Promise.all(Array.from({ length: depth }, lane));
}

function seconds(work) {
  const start = performance.now();
  work();
  return (performance.now() - start) / 1000;
}

async function smallMessages() {
  const [count, data] = [2e6, pattern(64)];
  const { sender, receiver } = await timeEnds(
    (connection) => repeat(count, 64, () => connection.send(data)),
    (connection) => repeat(count, 1, () => connection.receive()),
  );
  return {
    '64 B, sender, million messages/s': count / sender / 1e6,
    '64 B, receiver, million messages/s': count / receiver / 1e6,
  };
}

/** No payload moves, so the receiver's buffer starts as a copy. */
async function largeMessages(size) {
  const [count, data, into] = [(4096 * MiB) / size, pattern(size), pattern(size)];
  const { checksum } = addon();
  // The same work as the two ends, in the same turns of four chunks, so that the CPU's caches favour neither.
  const bothBare = seconds(() => {
    for (let turn = 0; turn < count * size; turn += 4 * SEGMENT_SIZE) {
      for (const bytes of [data, into]) {
        for (let at = turn; at < turn + 4 * SEGMENT_SIZE; at += SEGMENT_SIZE)
          checksum(bytes, at % size, (at % size) + SEGMENT_SIZE, 1, at);
      }
    }
  });
  const bare = bothBare / 2;
  const { sender, receiver } = await timeEnds(
    (connection) => repeat(count, 4, () => connection.send(data)),
    (connection) => repeat(count, 4, () => connection.receive({ into })),
  );
  const label = `${size / MiB} MiB`;
  return {
    [`${label}, bare checksum, GB/s`]: (count * size) / bare / 1e9,
    [`${label}, sender, × checksum`]: bare / sender,
    [`${label}, receiver, × checksum`]: bare / receiver,
  };
}

/** Nanoseconds to find and release one of `used` buffers, in turn, in a cache of `entries`. */
function lookUp(entries, used) {
  const memory = memoryWithoutDevice();
  const { cache } = memory;
  const buffers = Array.from({ length: entries }, () => new ArrayBuffer(64));
  for (const buffer of buffers) cache.release(cache.add(buffer, 0, true, 'spare'));
  const [count, stride] = [4e6, entries / used];
  const time = seconds(() => {
    for (let index = 0; index < count; index++)
      cache.release(cache.find(buffers[(index % used) * stride], 0, true));
  });
  memory.close();
  return (time / count) * 1e9;
}

function cacheLookups() {
  const few = lookUp(10, 10);
  return {
    'Cache of 10, ns a lookup': few,
    'Cache of 10,000, 10 in use, × that': lookUp(10_000, 10) / few,
    'Cache of 10,000, all in use, × that': lookUp(10_000, 10_000) / few,
  };
}

console.log(
  `Above the device only: no payload moves, so this is not RDMA speed. Node ${process.version}, ${cpus()[0].model}.`,
);
const samples = new Map();
// The first round only warms up.
for (let round = 0; round <= ROUNDS; round++) {
  const figures = {
    ...(await smallMessages()),
    ...(await largeMessages(MiB)),
    ...(await largeMessages(64 * MiB)),
    ...cacheLookups(),
  };
  for (const [name, value] of Object.entries(figures))
    samples.set(name, round === 0 ? [] : [...samples.get(name), value]);
}
console.log(`Median (least to most) of ${ROUNDS} rounds:`);
for (const [name, values] of samples) {
  const sorted = values.sort((one, other) => one - other).map((value) => value.toFixed(2));
  console.log(`  ${name.padEnd(38)} ${sorted[ROUNDS >> 1].padStart(7)}  (${sorted[0]} to ${sorted.at(-1)})`);
}
