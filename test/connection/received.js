// Messages that are received without `into`, whatever carries them. They land in pooled blocks, mostly under a
// standing grant.
import assert from 'node:assert/strict';
import { setTimeout as sleep } from 'node:timers/promises';
import { addressOf } from '../faults/memory.js';
import { KiB, MiB, coded, stillPending, transfer } from '../support/connected.js';
import { assertPattern, pattern } from '../support/pattern.js';
import { underStandingGrant } from '../support/standing-grants.js';

const SIZE = 100 * KiB;

export function receivedCases(pairTest) {
  pairTest(
    'a received buffer is exact, transferable and never written again, though its block is reused',
    async (pair) => {
      const { near, far } = pair;
      const kept = [];
      const places = new Set();
      let reused = 0;
      for (let round = 0; reused < 20; round++) {
        assert.ok(round < 2000, 'no block came back');
        const size = SIZE - (round % 3) * 1000;
        const { data } = await transfer(near, far, pattern(size, round));
        assertPattern(data, size, round);
        assert.deepEqual([data.byteOffset, data.buffer.byteLength], [0, size]);
        if (places.has(addressOf(data))) reused++;
        places.add(addressOf(data));
        if (round % 8 === 0)
          kept.push({
            data: round % 16 ? data : structuredClone(data, { transfer: [data.buffer] }),
            size,
            round,
          });
        if (round % 10 === 9) gc();
      }
      await pair.dispose();
      gc();
      for (const { data, size, round } of kept) assertPattern(Buffer.from(data.buffer), size, round);
    },
  );

  pairTest('after a standing grant, a message of any size reaches a receive of any kind', async (pair, t) => {
    const destinations = [
      () => undefined,
      (size) => Buffer.alloc(size + 1),
      (size) => [Buffer.alloc(7), Buffer.alloc(size)],
    ];
    for (const size of [SIZE - 999, 40 * KiB, 300 * KiB]) {
      for (const destination of destinations) {
        const into = destination(size);
        const grant = await underStandingGrant(t, pair, SIZE);
        const { data } = await transfer(pair.near, pair.far, pattern(size, 5), { into });
        assertPattern(data ?? Buffer.concat(into).subarray(0, size), size, 5);
        if (size !== SIZE - 999) assert.equal(grant.taken, false);
      }
    }
  });

  pairTest(
    'a send that has left under a standing grant still waits for its receive, and can be taken back',
    async (pair, t) => {
      const { near, far } = pair;
      const endings = {
        received: (sent) =>
          Promise.all([sent, far.receive().then(({ data }) => assertPattern(data, SIZE, 7))]),
        discarded: (sent) => (far.discard(), assert.rejects(sent, coded('CANCELLED'))),
        aborted: (sent, controller) => (controller.abort('enough'), assert.rejects(sent, /enough/)),
        bothSendFirst: (sent) =>
          Promise.all([
            sent.then(async () => assertPattern((await near.receive()).data, SIZE, 8)),
            far.send(pattern(SIZE, 8)).then(async () => assertPattern((await far.receive()).data, SIZE, 7)),
          ]),
      };
      for (const end of Object.values(endings)) {
        const grant = await underStandingGrant(t, pair, SIZE);
        const controller = new AbortController();
        const sent = near.send(pattern(SIZE, 7), { signal: controller.signal });
        while (far.stats().unreceived.messages === 0) await sleep(1);
        assert.ok(await stillPending(sent, 30));
        assert.ok(grant.taken);
        await end(sent, controller);
        assertPattern((await transfer(near, far, pattern(SIZE, 9))).data, SIZE, 9);
      }
    },
  );

  pairTest('an idle receiver gives back its standing grant and its blocks', async (pair, t) => {
    const { near, far, farContext } = pair;
    const before = [farContext.stats().pinnedBytes, far.stats().pinnedBytes];
    const { data } = await transfer(near, far, pattern(MiB, 1));
    await underStandingGrant(t, pair, SIZE, { revocable: true });
    while (farContext.stats().pinnedBytes > before[0] || far.stats().pinnedBytes > before[1]) await sleep(50);
    assertPattern(data, MiB, 1);
    assertPattern((await transfer(near, far, pattern(SIZE, 2))).data, SIZE, 2);
  });
}
