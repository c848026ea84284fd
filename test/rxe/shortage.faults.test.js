// An adapter that refuses registrations, whatever memlock allows.
import assert from 'node:assert/strict';
import { faults } from '../faults/faults.js';
import { readOnlyBuffer } from '../faults/memory.js';
import { KiB, MiB, coded, connected, transfer, withPair } from '../support/connected.js';
import { faultTest } from '../support/memory.js';
import { assertPattern, fillPattern, pattern } from '../support/pattern.js';
import { another, move, moveBothWays } from '../support/transfers.js';

const resizable = (size) => new Uint8Array(new ArrayBuffer(size, { maxByteLength: size }));
const refuseMore = (room) => faults.refuseRegistrations({ beyond: faults.observed().registeredBytes + room });

faultTest('pool exhaustion', async () => {
  for (const cache of [true, false]) {
    faults.reset();
    await withPair({ cache }, async (pair) => {
      const { near, far, nearContext, farContext } = pair;
      const evictions = () => nearContext.stats().cache.evictions + farContext.stats().cache.evictions;
      const kept = [pattern(2 * MiB), Buffer.alloc(2 * MiB)];
      await transfer(near, far, kept[0], { into: kept[1] });

      // The table is now full. Resizable buffers need the pool, which must grow at the cache's expense.
      refuseMore(0);
      const into = resizable(MiB);
      await transfer(near, far, fillPattern(resizable(MiB), 1), { into });
      assertPattern(into, MiB, 1);
      assert.ok(faults.observed().refusals > 0);
      assert.equal(evictions() > 0, cache);

      if (!cache) refuseMore(MiB);
      const pairs = [pair, await another(pair)];
      await Promise.all(pairs.map((each, round) => moveBothWays(each, 3 * MiB + 1, round)));
      assertPattern(kept[1], 2 * MiB);
    });
  }
});

faultTest('with every registration refused and nothing to evict, both ends copy', () =>
  withPair({}, async ({ near, far, nearContext, farContext }) => {
    faults.refuseRegistrations();
    await move(near, far, 2 * MiB + 1);
    for (const context of [nearContext, farContext]) {
      assert.equal(context.stats().bytes.copied, 2 * MiB + 1);
      assert.ok(context.stats().registrationFailures > 0);
    }

    faults.disarm();
    await move(near, far, 4 * MiB, 1);
    const { copied } = farContext.stats().bytes;
    await move(near, far, 2 * MiB, 2);
    assert.equal(farContext.stats().bytes.copied, copied, 'zero copy must come back');
  }),
);

faultTest('a receiver that cannot register copies, while the sender does not', () =>
  withPair({}, async ({ near, far, nearContext, farContext }) => {
    const data = pattern(2 * MiB);
    await nearContext.pin(data);
    faults.refuseRegistrations();
    assertPattern((await transfer(near, far, data)).data, 2 * MiB);
    assert.ok(faults.observed().refusals > 0);
    assert.deepEqual([nearContext.stats().bytes.copied, farContext.stats().bytes.copied], [0, 2 * MiB]);
  }),
);

faultTest('an adapter that refuses large regions gets smaller ones, for the reserve too', async () => {
  for (const above of [128 * KiB, 4 * KiB]) {
    faults.reset();
    faults.refuseRegistrations({ above });
    await withPair({}, async (pair) => {
      assert.ok(faults.observed().refusals > 0);
      await moveBothWays(pair, MiB);
      assert.equal(pair.farContext.stats().bytes.copied < MiB / 4, above > 4 * KiB);
      // These want the pool, whose blocks are too large as well.
      const into = resizable(300 * KiB);
      await transfer(pair.near, pair.far, fillPattern(resizable(300 * KiB)), { into });
      assertPattern(into, 300 * KiB);
    });
  }
});

faultTest("a refused connection or pin names the adapter's limit", async () => {
  const refused = coded('PIN_LIMIT', { message: /adapter refused.*pindown doctor/ });
  await withPair({}, async (pair) => {
    faults.refuseRegistrations();
    await assert.rejects(connected(), refused);
    await assert.rejects(pair.nearContext.pin(pattern(MiB)), refused);
    await moveBothWays(pair, 100 * KiB);
  });
});

faultTest('a read-only "into" is refused when it would be copied into', () =>
  withPair({}, async ({ near, far }) => {
    faults.refuseRegistrations();
    const sent = assert.rejects(near.send(pattern(MiB)), coded('CANCELLED'));
    const into = readOnlyBuffer(pattern(MiB, 1));
    await assert.rejects(far.receive({ into }), coded('VERBS', { message: /read-only/ }));
    await sent;
    assert.ok(faults.observed().refusals > 0);
  }),
);
