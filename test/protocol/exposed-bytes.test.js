import assert from 'node:assert/strict';
import { test } from 'node:test';
import { addon } from '../../dist/binding/addon.js';
import { systemClock } from '../../dist/common/clock.js';
import { ExposedBytes } from '../../dist/protocol/reads/exposed-bytes.js';
import { MiB } from '../support/connected.js';
import { BLOCK, stamp, stampsOf } from '../support/exposed.js';
import { pattern } from '../support/pattern.js';

function exposedOf(bytes) {
  const { buffer, byteOffset, length: size } = bytes;
  return new ExposedBytes(
    { buffer, byteOffset, size },
    Buffer.alloc(12 * Math.ceil(size / BLOCK)),
    5,
    addon(),
  );
}

test('a copy is not starved by an owner that changes the bytes again as each publication ends', async () => {
  const bytes = Buffer.alloc(MiB);
  const exposed = exposedOf(bytes);
  await exposed.publish(0, MiB);
  const publishing = (async () => {
    for (let number = 1; number <= 3; number++) {
      stamp(bytes, number);
      await exposed.publish(0, MiB);
    }
  })();
  const target = Buffer.alloc(2 * BLOCK);
  assert.equal(await exposed.copyPublished([{ offset: 9 * BLOCK, target }], systemClock), true);
  assert.deepEqual(stampsOf(target), [1, 1]);
  await publishing;
});

test('a block that goes back to what it held is not taken for one that never changed', async () => {
  const bytes = Buffer.alloc(BLOCK);
  const exposed = exposedOf(bytes);
  await exposed.publish(0, BLOCK);
  const before = exposed.table.toString('hex', 0, 12);
  assert.equal(exposed.isPublishedAs(0, before), true);
  for (const value of [1, 0]) await exposed.publish(0, bytes.fill(value).length);
  assert.equal(exposed.table.toString('hex', 0, 8), before.slice(0, 16));
  assert.equal(exposed.isPublishedAs(0, before), false);
});

test("the table has each block's checksum, by identity and offset, however it was hashed", async () => {
  for (const size of [BLOCK + 1, 17 * MiB + 5]) {
    const bytes = pattern(size);
    const exposed = exposedOf(bytes);
    await exposed.publish(0, size);
    for (let at = 0; at < size; at += BLOCK) {
      const expected = addon().checksum(bytes, at, Math.min(size, at + BLOCK), 5, at);
      assert.equal(exposed.table.readBigUInt64LE((at / BLOCK) * 12), expected);
    }
  }
});

test('the addon refuses blocks that lie outside their bytes or their table', () => {
  const { hashBlocks, hashBlocksInBackground, checkBlocks } = addon();
  const [bytes, table] = [pattern(2 * BLOCK + 1), Buffer.alloc(35)];
  assert.throws(() => hashBlocks(bytes, table, 0, 0), RangeError);
  assert.throws(() => hashBlocksInBackground(bytes, table, 0, 0), RangeError);
  for (const cells of ['0 8193 0 0', '0 8194 0 0', '2 1 0 0', '0 1 0 24', '0 0 0 36', '0 1 -1 0', '0 1 0'])
    assert.throws(
      () => checkBlocks([bytes], table, 0, Float64Array.from(`${cells} 0`.split(' '))),
      RangeError,
    );
});
