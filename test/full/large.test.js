// Very large messages and many connections, between two processes without privilege, under 8 MiB of memlock.
import assert from 'node:assert/strict';
import { constants } from 'node:buffer';
import { test } from 'node:test';
import { MiB } from '../support/connected.js';
import { leakFree } from '../support/resources.js';
import { moveUnderMemlock } from '../support/large.js';

for (const [name, plan] of Object.entries({
  '2 GiB + 4,097 bytes arrive exact': { size: 2 ** 31 + 4097 },
  // Node 20 cannot make such a view, so test/versions runs this one on a later Node.
  ...(constants.MAX_LENGTH > 2 ** 32 && { '4 GiB + 4,097 bytes arrive exact': { size: 2 ** 32 + 4097 } }),
  '50 connections move large messages both ways at once': { count: 50, size: 8 * MiB + 1, bothWays: true },
  '3 connections move 256 MiB both ways at once': { count: 3, size: 256 * MiB, bothWays: true },
})) {
  test(
    name,
    leakFree(async (t) => t.diagnostic(JSON.stringify(await moveUnderMemlock(plan)))),
  );
}

/** What the compiler and the collector add by themselves over a longer run. */
const ALLOWANCE = 16 * MiB;

test(
  'with "into", a 1 GB message takes no more memory beyond its buffers than a 100 MB one',
  leakFree(async (t) => {
    const [small, large] = [await moveUnderMemlock({ size: 100e6 }), await moveUnderMemlock({ size: 1e9 })];
    t.diagnostic(JSON.stringify({ small, large }));
    for (const end of ['dialer', 'listener']) {
      assert.ok(large[end].residentBeyondBuffers <= small[end].residentBeyondBuffers + ALLOWANCE);
    }
  }),
);
