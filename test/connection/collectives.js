// Compares each collective with a plain loop, for calls that follow from a seed.
import assert from 'node:assert/strict';
import { seeded } from '../simulation/random.js';
import { KiB, MiB } from '../support/connected.js';
import { onAll, range } from '../support/groups.js';
import { fillPattern } from '../support/pattern.js';

export const arrayTypes = [
  ...[Int8Array, Uint8Array, Uint8ClampedArray, Int16Array, Uint16Array, Int32Array, Uint32Array],
  ...[Float32Array, Float64Array, BigInt64Array, BigUint64Array],
];
const isFloat = (array) => array instanceof Float32Array || array instanceof Float64Array;

export const plainReductions = {
  sum: (one, other) => one + other,
  min: (one, other) => (typeof one === 'bigint' ? (one < other ? one : other) : Math.min(one, other)),
  max: (one, other) => (typeof one === 'bigint' ? (one > other ? one : other) : Math.max(one, other)),
};

export const bytesOf = (view) => Buffer.from(view.buffer, view.byteOffset, view.byteLength);

function assertSameBytes(actual, expected, what) {
  assert.equal(actual.byteLength, expected.byteLength, what);
  assert.ok(bytesOf(actual).equals(bytesOf(expected)), what);
}

/** Any bits for integers. Floats are quarters, whose sums are exact in any order, or else odd ones out. */
function fillArray(array, round, random) {
  fillPattern(array, round);
  if (!isFloat(array)) return;
  const tile = Array.from({ length: Math.min(array.length, 1021) }, () =>
    random.chance(0.05) ? random.pick([NaN, Infinity, -Infinity, -0, 0]) : (random.below(4001) - 2000) / 4,
  );
  array.set(tile);
  for (let filled = tile.length; filled < array.length; filled *= 2) array.copyWithin(filled, 0, filled);
}

/** The checks take `memoryFor(rank, bytes)` for each buffer, and call `disturb(buffers)` just before the ranks start. */
function checker({ groups, random, memoryFor, disturb }) {
  let round = 0;
  const filled = (rank, size) => fillPattern(memoryFor(rank, size), ++round);
  return {
    async allReduce(size, Type, op) {
      const length = Math.ceil(size / Type.BYTES_PER_ELEMENT);
      const arrays = groups.map((_, rank) => {
        const { buffer, byteOffset } = memoryFor(rank, length * Type.BYTES_PER_ELEMENT);
        return new Type(buffer, byteOffset, length);
      });
      disturb(arrays);
      for (const array of arrays) fillArray(array, ++round, random);
      const [expected, reduce] = [arrays[0].slice(), plainReductions[op]];
      for (const array of arrays.slice(1))
        for (let index = 0; index < length; index++) expected[index] = reduce(expected[index], array[index]);
      await onAll(groups, (group, rank) => group.allReduce(arrays[rank], { op }));
      const what = `allReduce ${op} of ${Type.name}(${length})`;
      // JavaScript does not say which NaN it stores.
      if (isFloat(expected))
        assert.equal(
          expected.findIndex((each, at) => !Object.is(each, arrays[0][at])),
          -1,
          what,
        );
      for (const array of arrays) assertSameBytes(array, isFloat(expected) ? arrays[0] : expected, what);
    },

    async broadcast(size) {
      const root = random.below(groups.length);
      disturb(groups.map((_, rank) => memoryFor(rank, size)));
      const buffers = groups.map((_, rank) => filled(rank, size));
      const expected = Buffer.from(buffers[root]);
      await onAll(groups, (group, rank) => group.broadcast(buffers[rank], { root }));
      for (const buffer of buffers) assertSameBytes(buffer, expected, `broadcast of ${size} from ${root}`);
    },

    async allGather(size) {
      const sizes = groups.map(() => random.pick([0, size, size, random.below(size + 1)]));
      disturb(sizes.map((each, rank) => memoryFor(rank, each)));
      const buffers = sizes.map((each, rank) => filled(rank, each));
      const expected = buffers.map((buffer) => Buffer.from(buffer));
      for (const parts of await onAll(groups, (group, rank) => group.allGather(buffers[rank]))) {
        assert.equal(parts.length, groups.length);
        for (const [rank, part] of parts.entries())
          assertSameBytes(part, expected[rank], `allGather of ${sizes}`);
      }
    },

    async barrier() {
      const order = range(groups.length).sort(() => random.below(3) - 1);
      disturb([]);
      let entered = 0;
      const exits = [];
      for (const rank of order) {
        await new Promise(setImmediate);
        entered++;
        exits.push(groups[rank].barrier().then(() => entered));
      }
      assert.deepEqual(await Promise.all(exits), Array(groups.length).fill(groups.length));
    },
  };
}

/**
 * Makes each kind of call with an empty, a small and a large size, and `allReduce` for each of `types`. `largest` bounds
 * the sizes in bytes, and each rank's buffers all lie in one that comes from `allocate`.
 */
export async function checkCollectives(groups, seed, options = {}) {
  const {
    types = arrayTypes,
    largest = 3 * MiB,
    allocate = Buffer.allocUnsafeSlow,
    disturb = () => {},
  } = options;
  const random = seeded(seed);
  const memory = groups.map(() => allocate(largest + 128));
  let offset;
  const check = checker({
    groups,
    random,
    disturb,
    memoryFor: (rank, size) => memory[rank].subarray(offset, offset + size),
  });
  const sizes = () => [
    0,
    random.pick([1, 1 + random.below(100), random.below(40 * KiB), 256 * KiB - 8]),
    random.pick([256 * KiB, 256 * KiB + random.below(100), 256 * KiB + random.below(largest - 256 * KiB)]),
  ];
  const operations = Object.keys(plainReductions);
  const calls = [
    ...types.flatMap((Type) =>
      sizes().map((size) => () => check.allReduce(size, Type, random.pick(operations))),
    ),
    ...[...sizes(), largest].flatMap((size) => [() => check.broadcast(size), () => check.allGather(size)]),
    () => check.allReduce(largest, random.pick(types), 'sum'),
    check.barrier,
    check.barrier,
  ];
  while (calls.length > 0) {
    offset = 8 * random.below(8);
    await calls.splice(random.below(calls.length), 1)[0]();
  }
}

/** PINDOWN_SEEDS=FIRST-LAST chooses others. */
export function seedsOr(usual) {
  const [first, last = first] = (process.env.PINDOWN_SEEDS ?? usual).split('-').map(Number);
  return range(last - first + 1).map((index) => first + index);
}
