import assert from 'node:assert/strict';
import { test } from 'node:test';
import { Claim } from '../../dist/common/claims.js';
import { seeded } from '../simulation/random.js';

test('a claim is refused exactly when it overlaps one that is held', () => {
  const random = seeded(1);
  const buffers = [Buffer.alloc(3000), Buffer.alloc(3000)];
  const held = [];
  let refused = 0;
  for (let step = 0; step < 20_000; step++) {
    if (random.chance(step % 4000 < 2000 ? 0.2 : 0.7)) {
      held.splice(random.below(held.length + 1), 1)[0]?.claim.release();
      continue;
    }
    const start = random.below(2950);
    const view = random.pick(buffers).subarray(start, start + 1 + random.below(40));
    const overlaps = ({ view: { buffer, byteOffset, length } }) =>
      buffer === view.buffer && byteOffset < start + view.length && start < byteOffset + length;
    if (held.some(overlaps)) (refused++, assert.throws(() => Claim.take([view]), TypeError));
    else held.push({ view, claim: Claim.take([view]) });
  }
  assert.ok(refused > 1000);
  for (const { claim } of held) claim.release();
  Claim.take(buffers).release();
});

test('memory that was filled at once stays claimed until its caller can have seen it, behind any number of others', async () => {
  for (const count of [1, 2, 8, 9, 30]) {
    const ring = Array.from({ length: count }, () => Buffer.alloc(4));
    for (const into of ring) Claim.briefly(into);
    for (const into of ring) {
      assert.throws(() => Claim.briefly(into), TypeError);
      assert.throws(() => Claim.take([into]), TypeError);
    }
    await undefined;
    Claim.take(ring).release();
  }
});
