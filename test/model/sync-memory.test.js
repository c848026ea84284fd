import assert from 'node:assert/strict';
import { execFileSync } from 'node:child_process';
import fs from 'node:fs';
import { join } from 'node:path';
import { test } from 'node:test';
import { MiB, assertStatus } from '../support/cli.js';
import { pattern } from '../support/pattern.js';
import { remoteCommand } from '../support/sshd.js';
import { localShell, sync } from '../support/sync.js';

/** What the compiler and the collector add by themselves over a longer run. */
const ALLOWANCE = 24 * MiB;
const printPeak = `process.on('exit', () => console.error(process.argv.at(-1), process.resourceUsage().maxRSS))`;
const env = { NODE_OPTIONS: `--import="data:text/javascript,${encodeURIComponent(printPeak)}"` };

function foldersInMemory(t) {
  const root = fs.mkdtempSync('/dev/shm/pindown-');
  t.after(() => execFileSync('rm', ['-rf', root]));
  fs.mkdirSync(join(root, 'source'));
  return { source: join(root, 'source'), destination: join(root, 'destination') };
}

/** The summary, and the peak resident bytes of the receiver and of the sender. */
async function measure(t, { source, destination }, flags = []) {
  const args = [
    '-e',
    localShell,
    '--remote-command',
    remoteCommand(),
    ...flags,
    `${source}/`,
    `far:${destination}`,
  ];
  const outcome = await sync(t, args, { env });
  assertStatus(outcome, 0);
  const peaks = [/--far-end (\d+)/, /destination (\d+)/].map((each) => 1024 * each.exec(outcome.stderr)[1]);
  t.diagnostic(
    `${outcome.summary.bytes} bytes, ${outcome.summary.files} files: ${peaks.map((peak) => Math.round(peak / 1e6))} MB`,
  );
  return { ...outcome.summary, peaks };
}

test('a 1 GB file takes no more memory than a 100 MB one', async (t) => {
  const peaksFor = async (size) => {
    const folders = foldersInMemory(t);
    for (let round = 0; round < size / 10e6; round++)
      fs.appendFileSync(join(folders.source, 'file'), pattern(10e6, round));
    const { peaks } = await measure(t, folders);
    execFileSync('diff', ['-r', folders.source, folders.destination]);
    return peaks;
  };
  const [small, large] = [await peaksFor(100e6), await peaksFor(1e9)];
  large.forEach((peak, end) => assert.ok(peak <= small[end] + ALLOWANCE, `${small[end]} became ${peak}`));
});

// One folder is the worst case, since each end holds the names of the folders that it is in.
test('500,000 files in one folder take under 200 MB, to copy and to compare', async (t) => {
  const folders = foldersInMemory(t);
  for (let index = 0; index < 500_000; index++)
    fs.writeFileSync(join(folders.source, `image-${index}.jpeg`), '');
  const [copied, compared] = [await measure(t, folders), await measure(t, folders, ['--delete'])];
  assert.deepEqual([copied.files, compared.identical], [500_000, 500_000]);
  for (const peak of [...copied.peaks, ...compared.peaks]) assert.ok(peak < 200e6, `${peak} bytes`);
});
