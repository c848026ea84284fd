import assert from 'node:assert/strict';
import { test } from 'node:test';
import { assertPattern, fillPattern, firstDifference, pattern } from '../support/pattern.js';

test('no two 512-byte blocks of the test pattern are equal, within a round or across rounds', () => {
  const data = Buffer.concat([pattern(3 * 2 ** 20, 0), pattern(2 ** 20, 1)]);
  const blocks = new Set();
  for (let offset = 0; offset < data.length; offset += 512)
    blocks.add(data.latin1Slice(offset, offset + 512));
  assert.equal(blocks.size, data.length / 512);
});

test('the pattern check names the first differing offset', () => {
  const data = fillPattern(Buffer.alloc(3_000_001).subarray(1), 7);
  assertPattern(data, 3_000_000, 7);
  data[2_500_000] ^= 1;
  assert.equal(firstDifference(data, 7), 2_500_000);
  assert.throws(() => assertPattern(data, 3_000_000, 7), /offset 2500000/);
  assert.throws(() => assertPattern(data.subarray(0, 10), 11, 7), /expected 11 bytes/);
});
