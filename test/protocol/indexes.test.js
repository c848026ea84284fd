// The protocol's own containers, against plain models.
import assert from 'node:assert/strict';
import { test } from 'node:test';
import fc from 'fast-check';
import { NumberMap } from '../../dist/common/number-map.js';
import { Ring } from '../../dist/common/ring.js';
import { Coverage } from '../../dist/protocol/rendezvous/coverage.js';
import { Flushes } from '../../dist/protocol/sending/flushes.js';
import { KeyedQueue } from '../../dist/protocol/matching/matcher.js';

const check = (...parts) => fc.assert(fc.property(...parts), { seed: 1, numRuns: 300 });

test('a NumberMap agrees with a Map, for keys that share slots', () => {
  const key = fc
    .tuple(fc.nat(2), fc.constantFrom(0, 256, 512, 2 ** 32, 2 ** 52))
    .map(([low, high]) => low + high);
  check(fc.array(fc.tuple(fc.boolean(), key), { size: 'medium' }), (steps) => {
    const [map, model] = [new NumberMap(), new Map()];
    for (const [value, [sets, key]] of steps.entries()) {
      if (sets) [map, model].forEach((each) => each.set(key, value));
      else assert.equal(map.delete(key), model.delete(key));
      for (const [, other] of steps) assert.equal(map.get(other), model.get(other));
      assert.deepEqual([map.size, [...map.values()].sort()], [model.size, [...model.values()].sort()]);
    }
  });
});

test('a ring agrees with an array, as it wraps and grows', () => {
  check(fc.array(fc.nat(2), { size: 'large' }), (steps) => {
    const [ring, model] = [new Ring(), []];
    for (const [value, pushes] of steps.entries()) {
      if (pushes) [ring, model].forEach((each) => each.push(value));
      else assert.equal(ring.shift(), model.shift());
      const items = Array.from({ length: ring.length + 1 }, (_, index) => ring.at(index));
      assert.deepEqual(items, [...model, undefined]);
    }
  });
});

test('a keyed queue finds the earliest of each key, as items leave and come back', () => {
  check(
    fc.array(fc.nat(2), { minLength: 1, size: 'medium' }),
    fc.array(fc.nat(), { size: 'medium' }),
    (keys, picks) => {
      const [queue, items] = [new KeyedQueue(), keys.map((key, order) => ({ key, order, queued: true }))];
      for (const item of items) queue.add(item);
      for (const item of picks.map((pick) => items[pick % items.length])) {
        if ((item.queued = !item.queued)) queue.insert(item, (other) => other.order < item.order);
        else queue.remove(item);
        for (const key of [0, 1, 2])
          assert.equal(
            queue.find(key),
            items.find((each) => each.queued && each.key === key),
          );
      }
    },
  );
});

test('coverage ends at the first byte that no range has covered', () => {
  check(fc.array(fc.tuple(fc.nat(40), fc.integer({ min: 1, max: 9 })), { size: 'medium' }), (ranges) => {
    const [coverage, model] = [new Coverage(), new Uint8Array(50)];
    for (const [start, length] of ranges) {
      coverage.add(start, start + length);
      assert.equal(coverage.end, model.fill(1, start, start + length).indexOf(0));
    }
  });
});

test('ten times the flushes take ten times the steps', async () => {
  async function stepsFor(count) {
    let [steps, acknowledged] = [0, 0];
    const outbox = {
      get acknowledged() {
        steps++;
        return acknowledged;
      },
    };
    const flushes = new Flushes({
      packets: { outbox, requestAcknowledgement() {} },
      closing: { peerTook: Infinity },
    });
    const waits = Array.from({ length: count }, () => {
      flushes.messagesEnd += 8;
      const flushed = flushes.add(true, undefined);
      flushes.advance();
      return flushed;
    });
    for (; acknowledged <= flushes.messagesEnd; acknowledged += 8) flushes.advance();
    await Promise.all(waits);
    return steps;
  }
  assert.ok((await stepsFor(3000)) <= 10.5 * (await stepsFor(300)));
});
