// Bytes that go astray are repaired, or reported as lost.
import assert from 'node:assert/strict';
import { faults } from '../faults/faults.js';
import { addressOf, discardPages, mappedBuffer, pageSize, replacePages } from '../faults/memory.js';
import { KiB, MiB, coded, transfer, withPair } from '../support/connected.js';
import { faultTest, mismatchReports } from '../support/memory.js';
import { assertPattern, fillPattern, firstDifference, pattern } from '../support/pattern.js';

const SIZE = 3 * MiB;
const STALE = { offset: MiB + 5 * pageSize, length: 16 * pageSize };
const stalePart = (buffer) => buffer.subarray(STALE.offset, STALE.offset + STALE.length);

/** Caches the registration of a buffer, takes some of its pages away, and receives into it again. */
async function receiveIntoStalePages({ near, far, farContext }) {
  const into = mappedBuffer(SIZE);
  await transfer(near, far, pattern(SIZE, 1), { into });
  discardPages(stalePart(into));
  const { data } = await transfer(near, far, pattern(SIZE, 2), { into });
  assert.ok(farContext.stats().cache.hits >= 3);
  return data;
}

faultTest('stale registration', async (t) => {
  const reports = mismatchReports(t);
  await withPair({ verify: false }, async (pair) => {
    const data = await receiveIntoStalePages(pair);
    assert.equal(firstDifference(data, 2), STALE.offset, 'the control must lose data and report success');
    assert.deepEqual(reports, []);
  });
  await withPair({}, async (pair) => {
    const into = await receiveIntoStalePages(pair);
    assertPattern(into, SIZE, 2);
    assertPattern((await transfer(pair.near, pair.far, pattern(SIZE, 3), { into })).data, SIZE, 3);
    assert.deepEqual(reports, [{ ...STALE, pageAligned: true, repaired: true }]);
    assert.deepEqual(pair.farContext.stats().verification, { mismatches: 1, repaired: 1 });
    assert.equal(pair.farContext.stats().bytes.copied, 0);
  });
});

faultTest('stale pages at the sender are repaired, even when pinned', (t) =>
  withPair({}, async ({ near, far, nearContext }) => {
    const reports = mismatchReports(t);
    const data = fillPattern(mappedBuffer(SIZE), 1);
    await nearContext.pin(data);
    replacePages(stalePart(data));
    // Only the sender's pages begin where the damage does.
    const into = mappedBuffer(SIZE + 1000).subarray(1000);
    await transfer(near, far, fillPattern(data, 2), { into });
    assertPattern(into, SIZE, 2);
    assert.deepEqual(reports, [{ ...STALE, pageAligned: true, repaired: true }]);
    assert.equal(nearContext.stats().bytes.copied, 0);
  }),
);

faultTest('verification is off only when both ends say so', async () => {
  for (const verify of [false, true]) {
    const body = async (pair) => {
      assert.deepEqual([pair.near.info.verify, pair.far.info.verify], [true, true]);
      assertPattern(await receiveIntoStalePages(pair), SIZE, 2);
      assert.equal(pair.farContext.stats().verification.repaired, 1);
    };
    await withPair({ verify }, body, { verify: !verify });
  }
});

faultTest('repeated block', (t) =>
  withPair({}, async ({ near, far, nearContext }) => {
    const reports = mismatchReports(t);
    const size = 90e6;
    const [data, into] = [fillPattern(mappedBuffer(size)), mappedBuffer(size)];
    faults.refuseRegistrations({ above: 32 * MiB });
    faults.repeatBlock({ nth: 33, offset: 5 * pageSize + 1536, minLength: 64 * KiB });
    await transfer(near, far, data, { into });
    assertPattern(into, size);
    const { damagedSends, damagedAddress, refusals } = faults.observed();
    assert.deepEqual([damagedSends, refusals, nearContext.stats().bytes.copied], [1, 0, 0]);
    const offset = damagedAddress - addressOf(data);
    assert.deepEqual(reports, [{ offset, length: 512, pageAligned: false, repaired: true }]);
  }),
);

faultTest('a chunk that is damaged three times is still repaired, by copying', () =>
  withPair({}, async ({ near, far, farContext }) => {
    faults.flipByte({ offset: 20_000, times: 3 });
    assertPattern((await transfer(near, far, pattern(200 * KiB))).data, 200 * KiB);
    assert.equal(faults.observed().damagedSends, 3);
    assert.deepEqual(farContext.stats().verification, { mismatches: 3, repaired: 1 });
    assert.ok(farContext.stats().bytes.copied > 0);
  }),
);

faultTest('damage that persists gives INTEGRITY at both ends', (t) =>
  withPair({}, async ({ near, far }) => {
    const reports = mismatchReports(t);
    faults.flipByte({ offset: 20_000, times: Infinity });
    const operations = [near.send(pattern(200 * KiB)), far.receive()];
    await Promise.all(operations.map((operation) => assert.rejects(operation, coded('INTEGRITY'))));
    for (const end of [near, far]) assert.equal((await end.closed).code, 'ERR_RDMA_INTEGRITY');
    assert.equal(faults.observed().damagedSends, 4);
    assert.deepEqual(
      reports.map(({ repaired }) => repaired),
      [false],
    );
  }),
);

const SMALL_DAMAGE = { offset: 1500, maxLength: 3000 };

faultTest('a damaged small message is repaired, and arrives once', () =>
  withPair({}, async ({ near, far, farContext }) => {
    faults.flipByte(SMALL_DAMAGE);
    for (let round = 0; round < 20; round++) await near.send(pattern(2000, round));
    await near.close();
    let round = 0;
    for await (const { data } of far) assertPattern(data, 2000, round++);
    assert.deepEqual([round, faults.observed().damagedSends], [20, 1]);
    assert.deepEqual(farContext.stats().verification, { mismatches: 1, repaired: 1 });
  }),
);

faultTest('a small message that is always damaged gives INTEGRITY at both ends', () =>
  withPair({}, async ({ near, far }) => {
    faults.flipByte({ ...SMALL_DAMAGE, times: Infinity });
    await near.send(pattern(2000));
    const operations = [near.flush(), far.receive()];
    await Promise.all(operations.map((operation) => assert.rejects(operation, coded('INTEGRITY'))));
    assert.equal(faults.observed().damagedSends, 4);
  }),
);
