// test/full/group.faults.test.js has every type of array.
import { test } from 'node:test';
import { checkUnderFaults } from '../connection/collective-faults.js';
import { KiB } from '../support/connected.js';

test('collectives equal a plain loop while links break and pages go stale', (t) =>
  checkUnderFaults(t, 1, 3, { stale: true, largest: 300 * KiB, types: [Int32Array] }));
