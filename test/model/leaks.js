// What a process holds on the model, where the kernel has no count of it.
import assert from 'node:assert/strict';
import { setTimeout as sleep } from 'node:timers/promises';
import { isDeepStrictEqual } from 'node:util';

const holdings = (host) =>
  host.devices.map((device) => {
    const { regions, queuePairs } = device.observe();
    const own = (list) => list.filter(({ pid }) => pid === process.pid).length;
    return { device: device.name, regions: own(regions), queuePairs: own(queuePairs) };
  });

/** A guard for `connectionCases`: runs each test on `host`, and fails it if it leaves a region or a queue pair. */
export const leakFreeOn = (host) => (body) => async (t) => {
  host.enter(t);
  const before = holdings(host);
  await body(t);
  for (let tries = 0; tries < 100 && !isDeepStrictEqual(holdings(host), before); tries++) await sleep(50);
  assert.deepEqual(holdings(host), before);
};
