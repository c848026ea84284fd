// An adapter whose table of registrations fills long before the budget does. It needs the fault library.
import assert from 'node:assert/strict';
import { test } from 'node:test';
import { faults } from '../faults/faults.js';
import { KiB, MiB, withPair } from '../support/connected.js';
import { another, moveBothWays } from '../support/transfers.js';

export function tableCases(guard) {
  async function eightConnections(t) {
    faults.reset();
    t.after(faults.disarm);
    faults.refuseRegistrations({ above: 700e3, beyond: 12e6 });
    // With this budget, every connection would take the largest buffers.
    await withPair({ pinLimit: 2 ** 40 }, async (first) => {
      const pairs = [first];
      const underWay = moveBothWays(first, MiB);
      while (pairs.length < 8) pairs.push(await another(first));
      await Promise.all([underWay, ...pairs.map((pair, round) => moveBothWays(pair, 100 * KiB, round))]);
      assert.ok(faults.observed().refusals > 0);
    });
  }
  test(
    'with a table of 12 MB, in regions of at most 700 KB, eight connections all open',
    guard(eightConnections),
  );
}
