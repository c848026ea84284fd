import assert from 'node:assert/strict';
import { readFileSync } from 'node:fs';
import { collectUntil } from '../support/collect.js';
import { KiB, MiB, transfer } from '../support/connected.js';
import { pairTest } from '../support/memory.js';
import { assertPattern, pattern } from '../support/pattern.js';

const SIZE = 8 * KiB;
const mappings = () => readFileSync('/proc/self/maps', 'utf8').split('\n').length;

pairTest(
  '20,000 distinct buffers keep the cache and the mappings bounded',
  { eagerLimit: 0 },
  async (pair, t) => {
    const { near, far, nearContext } = pair;
    const views = Array.from({ length: 50 }, () => Buffer.alloc(SIZE));
    const before = mappings();
    const reserved = nearContext.stats().pinnedBytes;
    // They stay reachable, so that only the cache's own bound can help.
    const buffers = [];
    while (buffers.length < 20_000) {
      const moves = views.map(async (into) => {
        const round = buffers.push(pattern(SIZE, buffers.length)) - 1;
        // A small buffer is cached at its second use.
        for (let use = 0; use < 2; use++)
          assertPattern((await transfer(near, far, buffers[round], { into })).data, SIZE, round);
      });
      await Promise.all(moves);
    }
    const { cache, pinnedBytes, pinLimit } = nearContext.stats();
    t.diagnostic(JSON.stringify({ ...cache, mappings: [before, mappings()] }));
    assert.equal(cache.misses, 20_000);
    assert.ok(cache.entries <= 16_384 && pinnedBytes <= pinLimit);
    // The JavaScript heap has a mapping for each of its own pages.
    assert.ok(mappings() < before + 500);

    buffers.length = 0;
    await collectUntil(() => nearContext.stats().pinnedBytes < reserved + MiB / 2);
  },
);
