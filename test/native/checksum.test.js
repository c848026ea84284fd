import assert from 'node:assert/strict';
import { readdirSync } from 'node:fs';
import { join } from 'node:path';
import { test } from 'node:test';
import { addon } from '../../dist/binding/addon.js';
import { root, run, temporaryFolder } from '../../scripts/shell.js';
import { pattern } from '../support/pattern.js';

const { checksum } = addon();

/** Links the very objects that went into the addon. */
function buildVariantsProgram() {
  const folder = join(root, 'build/Release/obj.target');
  const objects = readdirSync(folder, { recursive: true }).filter((path) => path.endsWith('/xxh3.o'));
  const program = join(temporaryFolder(), 'variants');
  const inputs = ['test/native/fixtures/xxh3-variants.cpp', ...objects.map((path) => join(folder, path))];
  run('g++', ['-std=c++17', '-o', program, ...inputs, '-lxxhash']);
  return program;
}

test('the empty input has the value that XXH3 publishes', () => {
  assert.equal(checksum(new Uint8Array(0), 0, 0, 0, 0), 0x2d06800538d394c2n);
});

test("the addon, and each variant that this CPU has, agree with the system's libxxhash", (t) => {
  // XXH3 changes method after each of the first six, and works in stripes of 64 and blocks of 1,024.
  const lengths = [0, 3, 8, 16, 128, 240, 320, 1024, 4096, 2 ** 20].flatMap((edge) => [edge, edge + 1]);
  const positions = [
    [0, 0],
    [1, 0],
    [0, 1],
    [12345, 2 ** 32 + 7],
    [2 ** 53 - 1, 2 ** 53 - 1],
  ];
  const cases = lengths.flatMap((length) => positions.map((position) => [length, ...position]));
  const seed = (number, offset) => BigInt.asUintN(64, BigInt(number) * 0x9e3779b97f4a7c15n + BigInt(offset));
  const input = pattern(2 ** 20 + 2);

  const args = cases.flatMap(([length, number, offset]) => [length, seed(number, offset)]).map(String);
  const lines = run(buildVariantsProgram(), args, { input }).trim().split('\n');
  const [[, ...expected], ...variants] = lines.map((line) => line.split(' '));
  assert.equal(new Set(expected).size, cases.length);
  for (const [name, ...hashes] of variants) assert.deepEqual(hashes, expected, name);
  t.diagnostic(`variants: ${variants.map(([name]) => name).join(', ')}`);

  const actual = cases.map(([length, number, offset]) => checksum(input, 1, 1 + length, number, offset));
  assert.deepEqual(actual.map(String), expected);
});

test('a range counts from the start of its view, in shared memory too', () => {
  const bytes = pattern(1000);
  const shared = new Uint8Array(new SharedArrayBuffer(1007), 7);
  shared.set(bytes);
  assert.equal(checksum(shared, 100, 900, 1, 2), checksum(bytes.subarray(100, 900), 0, 800, 1, 2));
});

test('a range outside the view is refused, as is one that a shrink or a transfer took away', () => {
  const bytes = new Uint8Array(new ArrayBuffer(8192, { maxByteLength: 8192 }), 0, 8192);
  for (const bad of [NaN, -1, 0.5, Infinity, 2 ** 53]) {
    for (const index of [0, 1, 2, 3]) {
      assert.throws(() => checksum(bytes, ...[0, 8, 0, 0].with(index, bad)), RangeError);
    }
  }
  assert.throws(() => checksum(bytes, 0, 8193, 0, 0), /"end" must be an integer from 0 to 8192, but is 8193/);
  assert.throws(() => checksum(bytes, 9, 8, 0, 0), /"start"/);
  assert.throws(() => checksum(new Uint16Array(8), 0, 8, 0, 0), TypeError);
  assert.throws(() => checksum(bytes), TypeError);

  bytes.buffer.resize(1);
  assert.throws(() => checksum(bytes, 0, 8192, 0, 0), RangeError);
  const moved = new Uint8Array(8192);
  structuredClone(moved, { transfer: [moved.buffer] });
  assert.throws(() => checksum(moved, 0, 8192, 0, 0), RangeError);
});
