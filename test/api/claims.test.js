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
    const into = random.chance(0.5) ? view : [view];
    if (held.some(overlaps)) (refused++, assert.throws(() => Claim.take(into), TypeError));
    else held.push({ view, claim: Claim.take(into) });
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

test('a buffer that one pending call has to itself is refused to all others until that call ends', async () => {
  const ring = Array.from({ length: 4 }, () => Buffer.alloc(4));
  const [first, ...rest] = ring.map((into) => Claim.take(into));
  first.release();
  await undefined;
  for (const into of ring.slice(1)) {
    assert.throws(() => Claim.take(into.subarray(3)), TypeError);
    assert.throws(() => Claim.briefly(into), TypeError);
  }
  for (const claim of rest) claim.release();
  Claim.take(ring).release();
});

test('an empty into claims nothing', async () => {
  const buffer = Buffer.alloc(4);
  for (const into of [Buffer.alloc(1), Buffer.alloc(1), buffer.subarray(2, 2)]) Claim.briefly(into);
  assert.doesNotThrow(() => Claim.take(buffer).release());
});

test('views that follow one another claim just their own bytes', () => {
  const [buffer, other] = [Buffer.alloc(16), Buffer.alloc(16)];
  const claim = Claim.take([buffer.subarray(0, 4), buffer.subarray(4, 8), other.subarray(8, 12)]);
  for (const into of [buffer.subarray(7, 8), other.subarray(8, 9)])
    assert.throws(() => Claim.take(into), TypeError);
  Claim.take([buffer.subarray(8), other.subarray(0, 8)]).release();
  claim.release();
  assert.throws(
    () => Claim.take([buffer.subarray(0, 4), buffer.subarray(4), buffer.subarray(15)]),
    TypeError,
  );
  Claim.take([buffer, other]).release();
});
