// One-sided reads, where only a real kernel can show the fault.
import assert from 'node:assert/strict';
import { mkdtempSync, rmSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { test } from 'node:test';
import { readFaultCases } from '../connection/read-faults.js';
import { discardPages, mappedBuffer, replacePages } from '../faults/memory.js';
import { startChild } from '../support/child.js';
import { MiB } from '../support/connected.js';
import { BLOCK, readAll, readWhileBlocked, share, watchAnswers } from '../support/exposed.js';
import { mismatchReports, pairTest } from '../support/memory.js';
import { assertPattern, fillPattern } from '../support/pattern.js';
import { withRemote } from '../support/remote.js';
import { leakFree } from '../support/resources.js';

const owner = new URL('fixtures/owner.js', import.meta.url);
const SIZE = 100 * BLOCK;
const stalePart = (buffer) => buffer.subarray(21 * BLOCK, 25 * BLOCK);
const report = { exposure: 'bytes', offset: 21 * BLOCK, length: BLOCK, repaired: true };

/** Reads again, and checks that this took neither a copy nor a repair. */
async function assertHealed({ nearContext }, remote, into, round) {
  const { copied } = nearContext.stats().bytes;
  assertPattern(await readAll(remote, into.fill(0)), SIZE, round);
  const { bytes, verification } = nearContext.stats();
  assert.deepEqual([bytes.copied, verification], [copied, { mismatches: 1, repaired: 1 }]);
  assert.equal(remote.oneSided, true);
}

/** Exposes a pattern, and reads it into a buffer that stays registered. */
async function firstRead(pair) {
  const [bytes, into] = [fillPattern(mappedBuffer(SIZE), 1), mappedBuffer(SIZE)];
  const { exposure, remote } = await share(pair, bytes);
  await pair.nearContext.pin(into);
  assertPattern(await readAll(remote, into), SIZE, 1);
  return { bytes, into, exposure, remote };
}

test(
  "reads arrive exact while the owner's event loop is blocked",
  leakFree(async (t) => {
    const folder = mkdtempSync(join(tmpdir(), 'pindown-'));
    t.after(() => rmSync(folder, { recursive: true }));
    const start = (port) => startChild(owner, { args: ['blocked', port, folder] });
    await withRemote({}, start, async (connection, child) => {
      const remote = await connection.open('bytes');
      await connection.send(Buffer.alloc(0));
      await readWhileBlocked(folder, remote);
      await child.succeeded();
    });
  }),
);

pairTest('stale registration: at the reader', async (pair, t) => {
  const reports = mismatchReports(t);
  const { into, remote } = await firstRead(pair);
  discardPages(stalePart(into));
  assertPattern(await readAll(remote, into), SIZE, 1);
  await assertHealed(pair, remote, into, 1);
  assert.deepEqual(reports, [report]);
});

pairTest('stale registration: at the owner', async (pair, t) => {
  const reports = mismatchReports(t);
  const { bytes, into, exposure, remote } = await firstRead(pair);
  replacePages(stalePart(bytes));
  fillPattern(bytes, 2);
  await exposure.publish();
  assertPattern(await readAll(remote, into), SIZE, 2);
  await assertHealed(pair, remote, into, 2);
  assert.deepEqual(reports, [report]);
});

pairTest("stale registration: the reader's own checksums cannot vouch for old bytes", async (pair, t) => {
  const answers = watchAnswers(t);
  const bytes = fillPattern(mappedBuffer(BLOCK), 1);
  const { exposure, remote } = await share(pair, bytes);
  const { lane } = answers[0].reader.pipeline;
  for (let slot = 0; slot < lane.layout.slots; slot++) await readAll(remote);
  replacePages(lane.scratch);
  fillPattern(bytes, 2);
  await exposure.publish();
  assertPattern(await readAll(remote), BLOCK, 2);
  assert.ok(remote.oneSided && answers[0].reader.pipeline.lane !== lane);
});

pairTest('repeated block: a block that arrives twice is located and repaired', async (pair, t) => {
  const reports = mismatchReports(t);
  const { bytes, into, remote } = await firstRead(pair);
  // The adapter keeps pages in which 512 bytes repeat, while the processor's have what was published.
  const damaged = 21 * BLOCK + 512;
  bytes.copyWithin(damaged, damaged - 512, damaged);
  replacePages(stalePart(bytes));
  fillPattern(bytes, 1);
  assertPattern(await readAll(remote, into), SIZE, 1);
  await assertHealed(pair, remote, into, 1);
  assert.deepEqual(reports, [report]);
});

test(
  '256 MiB is exposed under 8 MiB of memlock',
  leakFree(() => startChild(owner, { args: ['large'], memlock: 8 * MiB }).succeeded()),
);

readFaultCases(leakFree);
