import assert from 'node:assert/strict';
import { test } from 'node:test';
import { runSchedule } from '../simulation/schedule.js';

// To repeat one failure, or to look further: PINDOWN_SEEDS=FIRST-LAST.
const [first, last = first] = (process.env.PINDOWN_SEEDS ?? '1-1500').split('-').map(Number);

test('seeded schedules of aborts, closes, refusals and damage end with everything settled and released', async (t) => {
  const totals = {};
  for (let seed = first; seed <= last; seed++) {
    const counts = await runSchedule(seed).catch((cause) => {
      throw new Error(`Seed ${seed} failed: ${cause.message}`, { cause });
    });
    for (const [name, count] of Object.entries(counts)) totals[name] = (totals[name] ?? 0) + count;
  }
  t.diagnostic(JSON.stringify(totals));
  for (const [name, count] of Object.entries(totals))
    assert.ok(count >= Math.floor((last - first) / 20), `too few ${name}`);
});
