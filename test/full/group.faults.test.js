import { test } from 'node:test';
import { checkUnderFaults } from '../connection/collective-faults.js';
import { seedsOr } from '../connection/collectives.js';
import { KiB } from '../support/connected.js';

for (const seed of seedsOr('1')) {
  test(`seed ${seed}: collectives of every type equal a plain loop while links break and pages go stale`, (t) =>
    checkUnderFaults(t, seed, 3, { stale: true, largest: 400 * KiB }));
}
