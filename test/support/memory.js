// What the tests of pinned memory and verification share.
import { subscribe, unsubscribe } from 'node:diagnostics_channel';
import { test } from 'node:test';
import { faults } from '../faults/faults.js';
import { withPair } from './connected.js';
import { leakFree } from './resources.js';

/** `pairTest(name, [options], body)`: a leak-guarded test with both ends of an RDMA connection. */
export function pairTest(name, ...rest) {
  const [body, options = {}] = rest.reverse();
  test(
    name,
    leakFree((t) => withPair(options, (pair) => body(pair, t))),
  );
}

/** A leak-guarded test whose faults end with it. */
export function faultTest(name, body) {
  test(
    name,
    leakFree((t) => {
      faults.reset();
      return body(t).finally(faults.disarm);
    }),
  );
}

/** The reports of `pindown:mismatch`, from now until the test ends. */
export function mismatchReports(t) {
  const reports = [];
  const listener = (report) => reports.push(report);
  subscribe('pindown:mismatch', listener);
  t.after(() => unsubscribe('pindown:mismatch', listener));
  return reports;
}
