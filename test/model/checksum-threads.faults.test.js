import assert from 'node:assert/strict';
import { test } from 'node:test';
import { addon } from '../../dist/binding/addon.js';
import { faults } from '../faults/faults.js';
import { MiB, transfer, withPair } from '../support/connected.js';
import { assertPattern, pattern } from '../support/pattern.js';

for (const checksumThreads of [0, 3]) {
  test(`with ${checksumThreads} checksum threads, damage in any chunk is found and repaired`, async (t) => {
    const { mock } = t.mock.method(addon().ChecksumThreads.prototype, 'checksums');
    await withPair({ checksumThreads }, async ({ near, far, farContext }) => {
      const [data, into] = [pattern(20 * MiB + 1), Buffer.alloc(20 * MiB + 1)];
      for (let nth = 1; nth <= 8; nth++) {
        faults.flipByte({ nth, offset: 100_000 });
        assertPattern((await transfer(near, far, data, { into: into.fill(0) })).data, data.length);
        assert.deepEqual(farContext.stats().verification, { mismatches: nth, repaired: nth });
      }
    });
    assert.equal(mock.callCount() > 0, checksumThreads > 0);
  });
}
