// The five named failures, with `encrypt`.
import assert from 'node:assert/strict';
import { createContext } from 'pindown';
import { StagingPool } from '../../dist/memory/pool.js';
import { faults } from '../faults/faults.js';
import { discardPages, mappedBuffer, pageSize } from '../faults/memory.js';
import { KiB, MiB, coded, connected, transfer, withPair } from '../support/connected.js';
import { faultTest, mismatchReports } from '../support/memory.js';
import { assertPattern, pattern } from '../support/pattern.js';
import { withPuppets } from '../support/puppet.js';
import { vmPin } from '../support/resources.js';
import { watchedDestination } from '../support/traffic.js';
import { another, landing, move, moveBothWays } from '../support/transfers.js';

const encrypt = true;

faultTest('stale registration, sealed', (t) =>
  withPair({ encrypt }, async ({ near, far, farContext }) => {
    // The application's pages are never registered, so they cannot go stale.
    const into = mappedBuffer(2 * MiB);
    await transfer(near, far, pattern(into.length, 1), { into });
    discardPages(into);
    assertPattern((await transfer(near, far, pattern(into.length, 2), { into })).data, into.length, 2);
    assert.deepEqual([farContext.stats().cache.entries, farContext.stats().verification.mismatches], [0, 0]);

    // The blocks that chunks pass through can: first the receiver's, and then the sender's.
    const { take } = StagingPool.prototype;
    const pools = [];
    let victim;
    t.mock.method(StagingPool.prototype, 'take', function (length) {
      const block = take.call(this, length);
      if (!pools.includes(this)) pools.push(this);
      if (pools.indexOf(this) !== victim) return block;
      victim = undefined;
      discardPages(block.bytes.subarray(0, 4 * pageSize));
      return block;
    });
    for (const end of [0, 1]) {
      victim = end;
      await move(near, far, 2 * MiB, 3 + end);
      const { mismatches, repaired } = farContext.stats().verification;
      assert.ok(victim === undefined && repaired > end && mismatches >= repaired);
    }
  }),
);

faultTest('bogus page, sealed', async (t) => {
  const printed = t.mock.method(process.stderr, 'write');
  const { near, far, nearContext, farContext, dispose } = await connected({ encrypt });
  t.after(dispose);
  await farContext.expose('bytes', pattern(8192));
  const remote = await near.open('bytes');
  await assert.rejects(remote.read([{ offset: 4096, into: Buffer.alloc(8192) }]), /ends at offset 12288/);

  const into = Buffer.alloc(24 * MiB);
  const ended = Promise.all([
    assert.rejects(near.send(pattern(into.length)), coded('CLOSED')),
    assert.rejects(far.receive({ into }), coded('PEER_LOST')),
  ]);
  await landing(into);
  await nearContext[Symbol.asyncDispose]();
  await ended;
  await dispose();
  const { registrations, deregistrations } = faults.observed();
  assert.deepEqual([deregistrations, printed.mock.callCount()], [registrations, 0]);
});

faultTest('repeated block, sealed', (t) =>
  withPair({ encrypt }, async ({ near, far }) => {
    const reports = mismatchReports(t);
    faults.repeatBlock({ nth: 9, offset: 5 * pageSize + 1536, minLength: 64 * KiB });
    await move(near, far, 9e6);
    assert.equal(faults.observed().damagedSends, 1);
    assert.equal(reports.length, 1);
    // The bytes are noise, so one at either edge may be right by chance.
    assert.ok(reports[0].repaired && reports[0].length > 500 && reports[0].length <= 512);
  }),
);

faultTest('pool exhaustion, sealed', () =>
  withPair({ encrypt }, async (pair) => {
    const pairs = [pair, await another(pair)];
    for (const room of [0, MiB]) {
      const { refusals, registeredBytes } = faults.observed();
      faults.refuseRegistrations({ beyond: registeredBytes + room });
      await Promise.all(pairs.map((each, round) => moveBothWays(each, MiB + 1, round)));
      assert.ok(faults.observed().refusals > refusals);
    }
  }),
);

faultTest('re-registration, sealed', () =>
  withPuppets(createContext({ encrypt }), async ({ server, puppet }) => {
    const size = 16 * MiB;
    const sender = puppet({ memlock: 8 * MiB });
    const connection = await sender.join(server);
    const { into, begun, assertUnfinished } = watchedDestination(size);
    const transferring = Promise.all([connection.receive({ into }), sender.call('send', size, 1)]);
    await begun();
    await sender.call('suspend');
    assert.equal(vmPin(sender.pid), 0);
    assertUnfinished();

    await sender.call('setMemlock', 4096);
    await assert.rejects(sender.call('resume'), coded('PIN_LIMIT'));
    await sender.call('setMemlock', MiB);
    await sender.call('resume');
    await transferring;
    assertPattern(into, size, 1);
    assert.ok(connection.info.encrypted);
    await sender.finish();
  }),
);

faultTest('a damaged sealed packet is repaired, and its message arrives once', () =>
  withPair({ encrypt }, async ({ near, far, farContext }) => {
    faults.flipByte({ offset: 1500, maxLength: 3000 });
    for (let round = 0; round < 20; round++) await near.send(pattern(2000, round));
    await near.close();
    let round = 0;
    for await (const { data } of far) assertPattern(data, 2000, round++);
    assert.deepEqual([round, faults.observed().damagedSends], [20, 1]);
    assert.deepEqual(farContext.stats().verification, { mismatches: 1, repaired: 1 });
  }),
);
