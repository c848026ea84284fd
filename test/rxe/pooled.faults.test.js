// The five named failures, for messages that land in pooled blocks under standing grants.
import assert from 'node:assert/strict';
import { ReceivePool } from '../../dist/memory/receive-pool.js';
import { faults } from '../faults/faults.js';
import { discardPages, pageSize } from '../faults/memory.js';
import { KiB, coded, connected, transfer, withPair } from '../support/connected.js';
import { faultTest, mismatchReports } from '../support/memory.js';
import { assertPattern, pattern } from '../support/pattern.js';
import { vmPin } from '../support/resources.js';
import { underStandingGrant } from '../support/standing-grants.js';

/** Large enough to be registered at first sight. */
const SIZE = 512 * KiB;

const arrives = async ({ near, far }, round) =>
  assertPattern((await transfer(near, far, pattern(SIZE, round))).data, SIZE, round);

faultTest('stale registration, pooled', (t) =>
  withPair({}, async (pair) => {
    const reports = mismatchReports(t);
    const { mock } = t.mock.method(ReceivePool.prototype, 'take');
    const grant = await underStandingGrant(t, pair, SIZE);
    const lost = discardPages(mock.calls.at(-1).result.bytes.subarray(0, 9 * pageSize));
    await arrives(pair, 5);
    assert.ok(grant.taken);
    assert.deepEqual(reports, [{ ...lost, pageAligned: true, repaired: true }]);
  }),
);

faultTest('bogus page, pooled: a close with a standing grant out is quiet', async (t) => {
  const printed = t.mock.method(process.stderr, 'write');
  for (const used of [false, true]) {
    const pair = await connected();
    t.after(pair.dispose);
    const grant = await underStandingGrant(t, pair, SIZE);
    const sent = used && assert.rejects(pair.near.send(pattern(SIZE)), coded('CLOSED'));
    await Promise.all([pair.far.close(), sent]);
    assert.deepEqual([await pair.near.closed, grant.taken ?? false], [undefined, used]);
    await pair.dispose();
  }
  const { registrations, deregistrations } = faults.observed();
  assert.deepEqual([deregistrations, printed.mock.callCount()], [registrations, 0]);
});

faultTest('repeated block, pooled', (t) =>
  withPair({}, async (pair) => {
    const reports = mismatchReports(t);
    const grant = await underStandingGrant(t, pair, SIZE);
    const offset = 5 * pageSize + 1536;
    faults.repeatBlock({ offset, minLength: 64 * KiB });
    await arrives(pair, 5);
    assert.deepEqual([grant.taken, faults.observed().damagedSends], [true, 1]);
    assert.deepEqual(reports, [{ offset, length: 512, pageAligned: false, repaired: true }]);
  }),
);

faultTest('pool exhaustion, pooled: blocks give way, and messages still arrive', (t) =>
  withPair({}, async (pair) => {
    const { farContext } = pair;
    await underStandingGrant(t, pair, SIZE);
    assert.ok(farContext.stats().cache.bytes >= 3 * SIZE);
    faults.refuseRegistrations({ beyond: faults.observed().registeredBytes });
    await farContext.pin(pattern(SIZE));
    assert.ok(farContext.stats().cache.evictions > 0);
    faults.refuseRegistrations();
    for (let round = 0; round < 4; round++) await arrives(pair, round);
    assert.ok(faults.observed().refusals > 0 && farContext.stats().bytes.copied > 0);
  }),
);

faultTest('re-registration, pooled: a message that had left under a standing grant is sent again', (t) =>
  withPair({}, async (pair) => {
    const { near, far, nearContext, farContext } = pair;
    const { data: earlier } = await transfer(near, far, pattern(SIZE, 4));
    await underStandingGrant(t, pair, SIZE);
    const sent = near.send(pattern(SIZE, 5));
    await Promise.all([farContext.suspend(), nearContext.suspend()]);
    assert.equal(vmPin(), 0);
    faults.refuseRegistrations();
    await assert.rejects(farContext.resume(), coded('PIN_LIMIT'));
    faults.disarm();
    await Promise.all([farContext.resume(), nearContext.resume()]);
    assertPattern((await Promise.all([far.receive(), sent]))[0].data, SIZE, 5);
    await arrives(pair, 6);
    assertPattern(earlier, SIZE, 4);
  }),
);

faultTest('a link that breaks under a standing grant loses nothing', (t) =>
  withPair({}, async (pair) => {
    await underStandingGrant(t, pair, SIZE);
    faults.failQueuePairs({ minLength: 64 * KiB });
    await arrives(pair, 5);
    assert.ok(faults.observed().failedQueuePairs > 0 && pair.farContext.stats().reconnects > 0);
  }),
);
