import assert from 'node:assert/strict';
import fs from 'node:fs';
import { join } from 'node:path';
import { test } from 'node:test';
import { MiB, assertStatus, run } from '../support/cli.js';
import { hostNames, makeHosts } from '../support/hosts.js';
import { pattern } from '../support/pattern.js';

/** What the compiler and the collector add by themselves over a longer run. */
const ALLOWANCE = 24 * MiB;
const printPeak = `process.on('exit', () => console.error(process.argv.at(-1), process.resourceUsage().maxRSS))`;
const env = { NODE_OPTIONS: `--import="data:text/javascript,${encodeURIComponent(printPeak)}"` };

/** The peak resident bytes of the source and of the largest relay, for a file of `mib` and some small files. */
async function measure(t, count, mib) {
  const root = fs.mkdtempSync('/dev/shm/pindown-');
  try {
    const source = join(root, 'source');
    fs.mkdirSync(source);
    for (let round = 0; round < mib / 8; round++)
      fs.appendFileSync(join(source, 'large'), pattern(8 * MiB, round));
    for (let index = 0; index < 2000; index++)
      fs.writeFileSync(join(source, `small-${index}`), pattern(4000, index));
    const { flags } = makeHosts(root, hostNames(count));
    const outcome = await run(
      t,
      ['sync', '-q', '--timeout', 0, ...flags, `${source}/`, `n[1-${count}]:copy`],
      { env },
    );
    assertStatus(outcome, 0);
    const peakOf = (words) =>
      1024 * Math.max(...Array.from(outcome.stderr.matchAll(words), ([, peak]) => peak));
    const peaks = { source: peakOf(/:copy (\d+)/g), relay: peakOf(/--far-end (\d+)/g) };
    t.diagnostic(
      `${count} hosts, ${mib} MiB: source ${Math.round(peaks.source / 1e6)} MB, relay ${Math.round(peaks.relay / 1e6)} MB`,
    );
    return peaks;
  } finally {
    fs.rmSync(root, { recursive: true });
  }
}

test('a relay takes no more memory for a file of 1 GiB than for one of 128 MiB', async (t) => {
  const [small, large] = [await measure(t, 2, 128), await measure(t, 2, 1024)];
  assert.ok(large.relay <= small.relay + ALLOWANCE);
});

test('the source takes at most 2 MB more for each host', async (t) => {
  const [few, many] = [await measure(t, 4, 64), await measure(t, 36, 64)];
  assert.ok(many.source - few.source <= 32 * 2e6);
});
