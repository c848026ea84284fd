import assert from 'node:assert/strict';
import { setTimeout as sleep } from 'node:timers/promises';

/** Collects garbage, and lets finalizers run, until `condition` holds. */
export async function collectUntil(condition) {
  for (let round = 0; round < 20; round++) {
    await sleep(1);
    globalThis.gc();
    await sleep(1);
    if (condition()) return;
  }
  assert.fail(`Collecting garbage never brought about ${condition}`);
}
