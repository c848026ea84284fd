// One-sided reads when memory or the adapter misbehaves. It needs the fault library.
import assert from 'node:assert/strict';
import { test } from 'node:test';
import { setTimeout as sleep } from 'node:timers/promises';
import { faults } from '../faults/faults.js';
import { readOnlyBuffer } from '../faults/memory.js';
import { KiB, MiB, coded, transfer, until, withPair } from '../support/connected.js';
import { BLOCK, assertRead, readAll, share, watchAnswers } from '../support/exposed.js';
import { assertPattern, pattern } from '../support/pattern.js';

/** Reads until that is one-sided again. A refusal is remembered for a second. */
async function untilOneSided(remote, size) {
  do {
    await sleep(100);
    assertPattern(await readAll(remote), size);
  } while (!remote.oneSided);
}

export function readFaultCases(guard) {
  const faultTest = (name, body, options = {}) =>
    test(
      name,
      guard((t) => {
        faults.reset();
        return withPair(options, (pair) => body(pair, t)).finally(faults.disarm);
      }),
    );

  faultTest('bogus page: a range outside is named before posting, and a close is quiet', async (pair) => {
    const { exposure, remote } = await share(pair, pattern(10 * BLOCK));
    await pair.near.flush();
    const { sends } = faults.observed();
    await assert.rejects(remote.read([{ offset: 9 * BLOCK, into: Buffer.alloc(2 * BLOCK) }]), {
      name: 'RangeError',
      message: `A range ends at offset ${11 * BLOCK}, but "bytes" has ${10 * BLOCK} bytes.`,
    });
    assert.equal(faults.observed().sends, sends);
    assertPattern(await readAll(remote), 10 * BLOCK);
    await exposure.close();
    await assert.rejects(readAll(remote), coded('NOT_EXPOSED'));
    await pair.near.close();
    assert.deepEqual(await Promise.all([pair.near.closed, pair.far.closed]), [undefined, undefined]);
    const { reconnects, verification } = pair.nearContext.stats();
    assert.deepEqual([reconnects, verification.mismatches], [0, 0]);
  });

  faultTest('pool exhaustion: reads register less, copy, and then ask the owner', async (pair) => {
    faults.refuseRegistrations({ above: 600 * KiB });
    const bytes = pattern(2 * MiB + 5);
    const { remote } = await share(pair, bytes);
    assert.ok(faults.observed().refusals > 0 && remote.oneSided, 'it must fit in smaller regions');
    await assertRead(remote, bytes, [[3, 2 * MiB]]);

    faults.refuseRegistrations();
    pair.nearContext.evict();
    const { copied } = pair.nearContext.stats().bytes;
    assertPattern(await readAll(remote), bytes.length);
    assert.deepEqual([pair.nearContext.stats().bytes.copied - copied, remote.oneSided], [bytes.length, true]);

    const refused = (await share(pair, pattern(MiB), 'refused')).remote;
    assertPattern(await readAll(refused), MiB);
    assert.equal(refused.oneSided, false);
  });

  faultTest(
    're-registration: an exposure that cannot be pinned after a checkpoint is served',
    async (pair) => {
      const { remote } = await share(pair, pattern(MiB));
      await pair.farContext.suspend();
      await pair.farContext.resume();
      await transfer(pair.near, pair.far, pattern(1));
      faults.refuseRegistrations();
      assertPattern(await readAll(remote), MiB);
      assert.ok(faults.observed().refusals > 0 && !remote.oneSided);
      faults.disarm();
      await untilOneSided(remote, MiB);
    },
  );

  faultTest('reads in flight outlast a rebuilt link', async (pair) => {
    const { remote } = await share(pair, pattern(6 * MiB));
    const into = Buffer.alloc(6 * MiB);
    faults.failQueuePairs({ minLength: 100 * KiB, nth: 5 });
    assertPattern(await readAll(remote, into), into.length);
    assert.ok(faults.observed().failedQueuePairs > 0);
    await until(() => pair.near.stats().reconnects > 0);
    await untilOneSided(remote, into.length);
  });

  faultTest('a read that the driver refuses in mid-chain costs only its pair', async (pair) => {
    const { remote } = await share(pair, pattern(3 * MiB));
    faults.refuseSend({ minLength: 100 * KiB, nth: 2 });
    assertPattern(await readAll(remote), 3 * MiB);
    assert.deepEqual([faults.observed().refusedSends, remote.oneSided], [1, true]);
    assert.equal(pair.near.stats().reconnects, 0);
  });

  faultTest("a key that is reused does not pass another exposure's bytes", async (pair, t) => {
    const answers = watchAnswers(t);
    const bytes = pattern(20 * BLOCK);
    const { exposure, remote } = await share(pair, bytes);
    await exposure.close();
    const successor = await share(pair, bytes.fill(9));
    // As an adapter may: the old keys now open the new regions, whose checksums are right for their bytes.
    const [old, reused] = answers.flatMap(({ answer }) => answer.keys ?? []);
    Object.assign(old, reused);
    const into = Buffer.alloc(bytes.length);
    await pair.nearContext.pin(into);
    await assert.rejects(readAll(remote, into), coded('NOT_EXPOSED'));
    assert.deepEqual(into, bytes, 'the adapter must have accepted the keys');
    assert.deepEqual(await readAll(successor.remote), bytes);
  });

  faultTest('read-only memory can be exposed, and is refused as a destination', async (pair) => {
    const { remote } = await share(pair, readOnlyBuffer(pattern(20 * BLOCK)));
    assertPattern(await readAll(remote), 20 * BLOCK);
    for (const size of [100, 20 * BLOCK]) {
      const into = readOnlyBuffer(Buffer.alloc(size));
      await assert.rejects(readAll(remote, into), coded('VERBS', { message: /read-only/ }));
    }
    assert.equal(remote.oneSided, true);
  });

  faultTest(
    'exposures count in the budget, and leave some of it to connections',
    async (pair) => {
      const { farContext } = pair;
      const before = farContext.stats().pinnedBytes;
      const exposure = await farContext.expose('fits', pattern(4 * MiB));
      assert.ok(farContext.stats().pinnedBytes >= before + 4 * MiB);
      const { remote } = await share(pair, pattern(3 * MiB));
      assert.equal(remote.oneSided, false);
      await exposure.close();
      assert.equal(farContext.stats().pinnedBytes, before);
      await untilOneSided(remote, 3 * MiB);
    },
    { pinLimit: 8 * MiB },
  );
}
