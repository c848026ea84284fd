// Processes without privilege, under a memlock limit that binds.
import { test } from 'node:test';
import { startChild } from '../support/child.js';
import { KiB, MiB } from '../support/connected.js';
import { leakFree } from '../support/resources.js';

const script = new URL('fixtures/limited.js', import.meta.url);

for (const [scenario, memlock, name] of [
  ['transfers', 8 * MiB, 'six ends move messages larger than 8 MiB of memlock, all at once'],
  ['pooled', 8 * MiB, 'pooled blocks of more than 8 MiB of memlock carry messages, and give way to a pin'],
  ['tiny', 64 * KiB, 'under 64 KiB of memlock, PIN_LIMIT gives the limit, the need and the remedies'],
  ['contexts', 8 * MiB, "one context's idle cache does not lock out another"],
  ['threads', 8 * MiB, "threads share the budget, and a worker's idle cache does not lock out another"],
]) {
  test(
    name,
    leakFree(() => startChild(script, { args: [scenario], memlock }).succeeded()),
  );
}
