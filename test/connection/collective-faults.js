// Collectives while links break, blocks are damaged and pages go stale.
import assert from 'node:assert/strict';
import { faults } from '../faults/faults.js';
import { mappedBuffer, pageSize, replacePages } from '../faults/memory.js';
import { seeded } from '../simulation/random.js';
import { joined, onAll } from '../support/groups.js';
import { checkCollectives } from './collectives.js';

/** `stale` takes pages away, and otherwise blocks are damaged. */
export async function checkUnderFaults(t, seed, size, { stale = false, context, ...options } = {}) {
  faults.reset();
  t.after(() => faults.disarm());
  const { groups, contexts } = await joined(t, size, { peerTimeout: 240_000, ...context });
  const random = seeded(seed);
  let calls = 0;
  function disturb(buffers) {
    const large = buffers.filter(({ byteLength }) => byteLength > 16 * pageSize);
    if (calls++ % 4 === 0)
      faults.failQueuePairs({ nth: 1 + random.below(large.length > 0 ? 6 * size : size) });
    else if (!stale) faults.repeatBlock({ offset: 4096, nth: 1 + random.below(3), minLength: 40_000 });
    if (stale && large.length > 0) replacePages(random.pick(large));
  }
  await checkCollectives(groups, seed, { allocate: mappedBuffer, disturb, ...options });
  faults.disarm();
  const stats = contexts.map((each) => each.stats());
  await onAll(groups, (group) => group.close());
  assert.ok(
    stats.every(({ reconnects }) => reconnects > 0),
    'Links must have broken.',
  );
  assert.ok(
    stats.some(({ verification }) => verification.repaired > 0),
    'Some damage must have been repaired.',
  );
}
