import assert from 'node:assert/strict';
import { test } from 'node:test';
import { setImmediate } from 'node:timers/promises';
import fc from 'fast-check';
import { Counters } from '../../dist/common/counters.js';
import { Budget } from '../../dist/memory/budget.js';
import { Entry, MAX_ENTRIES, RegistrationCache, SEGMENT_SIZE } from '../../dist/memory/cache.js';
import { DeviceMemory } from '../../dist/memory/device-memory.js';
import { SimulatedDomain } from '../simulation/domain.js';

const buffers = [1, 70_000, 2.5 * SEGMENT_SIZE].map((size) => new ArrayBuffer(size));
const places = buffers.flatMap((buffer) =>
  Array.from({ length: Math.ceil(buffer.byteLength / SEGMENT_SIZE) }, (_, segment) => ({ buffer, segment })),
);

test('whatever is done to the cache, what is in use stays registered and the budget holds', () => {
  const kinds = ['use', 'use', 'use', 'release', 'release', 'invalidate', 'evict', 'hold', 'unhold'];
  const operation = fc.record({
    kind: fc.constantFrom(...kinds),
    place: fc.constantFrom(...places),
    index: fc.nat(9),
  });
  const operations = fc.array(operation, { maxLength: 60, size: 'max' });
  const property = fc.property(
    fc.integer({ min: 1, max: 5 }),
    fc.boolean(),
    operations,
    (segments, caching, steps) => {
      const [domain, budget] = [new SimulatedDomain(), new Budget(segments * SEGMENT_SIZE)];
      const memory = new DeviceMemory(domain, budget, new Counters(), caching);
      const { cache } = memory;
      const [uses, holds, distrusted, current] = [[], [], new Set(), new Map()];
      const takeFrom = (list, index) => list.splice(index % Math.max(1, list.length), 1);
      for (const { kind, place, index } of steps) {
        const { buffer, segment } = place;
        const heldBefore = holds.map((hold) => current.get(hold.place)).filter((entry) => entry?.valid);
        if (kind === 'use') {
          const entry = cache.find(buffer, segment, true) ?? cache.add(buffer, segment, true, 'spare');
          if (!(entry instanceof Entry)) continue;
          const { bytes } = domain.regions.get(entry.region.id);
          assert.ok(
            bytes.buffer === buffer && bytes.byteOffset === segment * SEGMENT_SIZE && !distrusted.has(entry),
          );
          uses.push(entry);
          current.set(place, entry);
        } else if (kind === 'release') {
          for (const entry of takeFrom(uses, index)) cache.release(entry);
        } else if (kind === 'invalidate') {
          for (const [where, entry] of current) if (where.buffer === buffer) distrusted.add(entry);
          cache.invalidate(buffer);
        } else if (kind === 'evict') {
          cache.evict(index % 2 ? buffer : undefined);
        } else if (kind === 'hold') {
          holds.push({ place, first: segment, last: segment });
          cache.hold(buffer, holds.at(-1));
        } else {
          for (const hold of takeFrom(holds, index)) cache.unhold(hold.place.buffer, hold);
        }
        const needed = kind === 'invalidate' || kind === 'unhold' ? uses : [...uses, ...heldBefore];
        for (const { region } of needed) assert.ok(domain.regions.has(region.id));
        assert.ok(cache.bytes <= budget.used && budget.used <= budget.limit);
        assert.equal(domain.regions.size, cache.entries + new Set(uses.filter(({ valid }) => !valid)).size);
      }
      for (const entry of uses) cache.release(entry);
      memory.close();
      assert.deepEqual(
        [domain.regions.size, budget.used, budget.scope.spare, cache.entries, cache.bytes],
        [0, 0, 0, 0, 0],
      );
    },
  );
  fc.assert(property, { seed: 1, numRuns: 1000 });
});

/** A cache whose regions, like real ones, do not refer to the buffer's object. */
function countingCache() {
  const region = { cost: 1, writable: true, repurpose() {}, close() {} };
  const cache = new RegistrationCache({ register: () => region }, new Counters(), true);
  return {
    cache,
    use: (buffer) => cache.release(cache.find(buffer, 0, true) ?? cache.add(buffer, 0, true, 'spare')),
  };
}

test('a full cache evicts what was used least recently', () => {
  const { cache, use } = countingCache();
  const all = Array.from({ length: MAX_ENTRIES + 1 }, () => new ArrayBuffer(1));
  for (const buffer of [...all.slice(0, -1), all[0], all.at(-1)]) use(buffer);
  assert.equal(cache.entries, MAX_ENTRIES);
  assert.deepEqual(
    all.slice(0, 3).map((buffer) => cache.find(buffer, 0, true) !== undefined),
    [true, false, true],
  );
});

test('a collected buffer leaves the cache', async () => {
  const { cache, use } = countingCache();
  use(new ArrayBuffer(1));
  assert.equal(cache.entries, 1);
  for (let tries = 0; tries < 100 && cache.entries > 0; tries++) await setImmediate(gc());
  assert.equal(cache.entries, 0);
});
