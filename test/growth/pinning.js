// The indexes of registered memory.
import assert from 'node:assert/strict';
import { KiB } from '../support/connected.js';
import { onPair } from './messaging.js';

function pins(size, makeViews) {
  return onPair(size, {}, ({ nearContext, count, measure }) => {
    const [views, held] = [makeViews(count), []];
    return measure(
      async () => {
        for (const view of views) held.push(await nearContext.pin(view));
      },
      () => {
        for (const pin of held) pin[Symbol.dispose]();
        nearContext.evict();
      },
    );
  });
}

const buffers = (length) => Array.from({ length }, () => Buffer.alloc(8 * KiB));

export const pinning = {
  'pins of slices of one slab': pins(5000, (length) => {
    const slab = Buffer.alloc(length * 4 * KiB, 1);
    return Array.from({ length }, (_, index) => slab.subarray(index * 4 * KiB, (index + 1) * 4 * KiB));
  }),
  'pins of separate buffers': pins(1000, buffers),
  'cached buffers': onPair(1000, { eagerLimit: 0 }, ({ near, far, nearContext, count, measure }) => {
    const [all, into] = [buffers(count), Buffer.alloc(8 * KiB)];
    async function sendAll() {
      for (const data of all) await Promise.all([near.send(data), far.receive({ into })]);
    }
    return measure(
      // The second use puts a small buffer in the cache.
      () => sendAll().then(sendAll),
      () => {
        assert.equal(nearContext.stats().cache.entries, count);
        for (const data of all) nearContext.evict(data);
      },
    );
  }),
};
