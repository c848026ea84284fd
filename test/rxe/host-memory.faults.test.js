// Registered memory and the process around it: children, transfers to other threads, and descriptors.
import assert from 'node:assert/strict';
import { execFileSync } from 'node:child_process';
import { readFileSync } from 'node:fs';
import { setTimeout as sleep } from 'node:timers/promises';
import { createContext } from 'pindown';
import { faults } from '../faults/faults.js';
import { tableCases } from '../connection/small-table.js';
import { addressOf } from '../faults/memory.js';
import { startChild } from '../support/child.js';
import { KiB, MiB, transfer, withPair } from '../support/connected.js';
import { faultTest } from '../support/memory.js';
import { assertPattern, pattern } from '../support/pattern.js';
import { leakFree, vmPin } from '../support/resources.js';
import { move } from '../support/transfers.js';

function flagsOfMapping(address) {
  const mappings = readFileSync('/proc/self/smaps', 'latin1').matchAll(/^(\w+)-(\w+) [^]*?^VmFlags:(.*)/gm);
  return [...mappings].find(
    ([, from, to]) => Number(`0x${from}`) <= address && address < Number(`0x${to}`),
  )[3];
}

faultTest('a child does not inherit registered pages, and no page stays marked', async () => {
  const context = createContext();
  const buffers = Array.from({ length: 48 }, () => Buffer.alloc(2 * MiB));
  for (const bytes of buffers) (await context.pin(bytes))[Symbol.dispose]();
  assert.ok(vmPin() >= 96 * MiB);
  // A process's peak counts what it was forked with.
  const peak = KiB * execFileSync(process.execPath, ['-p', 'process.resourceUsage().maxRSS']).toString();
  const resident = process.memoryUsage.rss();
  assert.ok(peak < resident - 80 * MiB, `the child had ${peak} of ${resident} bytes`);
  assert.doesNotMatch(flagsOfMapping(addressOf(buffers[0]) + MiB), / dc /);
  assert.equal(context.stats().cache.entries, 2 * buffers.length);
  await context.close();
});

faultTest('under RDMAV_FORK_SAFE, children start while buffers are pinned, and are being pinned', () =>
  startChild(new URL('fixtures/fork-safe.js', import.meta.url), {
    env: { RDMAV_FORK_SAFE: '1' },
  }).succeeded(),
);

faultTest("the budget is half of the limit that a job's cgroup sets above the process's own", async (t) => {
  const shell = (script) => execFileSync('sh', ['-ec', script], { encoding: 'utf8' });
  const job = `/sys/fs/cgroup/pindown-${process.pid}`;
  shell(`mountpoint -q /sys/fs/cgroup || mount -t cgroup2 none /sys/fs/cgroup; mkdir -p ${job}/task`);
  t.after(() => shell(`rmdir ${job}/task ${job}`));
  const limit = shell(`
    echo +memory >/sys/fs/cgroup/cgroup.subtree_control
    echo 400M >${job}/memory.max
    echo $$ >${job}/task/cgroup.procs
    exec ${process.execPath} -p 'require("pindown").createContext().stats().pinLimit'`);
  assert.equal(Number(limit), 200 * MiB);
});

faultTest('buffers that are transferred away do not stay pinned', () =>
  withPair({}, async ({ near, far, farContext }) => {
    const { pinnedBytes } = farContext.stats();
    const [data, before, emptied] = [pattern(40 * KiB), vmPin(), []];
    for (let count = 0; count < 12; count++) {
      const into = new Uint8Array(MiB);
      assertPattern((await transfer(near, far, data, { into })).data, data.length);
      assert.equal(farContext.stats().cache.entries, 1);
      structuredClone(into.buffer, { transfer: [into.buffer] });
      emptied.push(into);
    }
    assert.ok(vmPin() < before + 2 * MiB);
    while (farContext.stats().pinnedBytes > pinnedBytes) await sleep(100);
    assert.equal(emptied.length, 12, 'the collector had no part in this');
  }),
);

faultTest('new small buffers are not registered, and every region has relaxed ordering', () =>
  withPair({}, async ({ near, far, nearContext }) => {
    const { registrations } = faults.observed();
    for (let round = 0; round < 8; round++) await move(near, far, 64 * KiB, round);
    assert.equal(faults.observed().registrations, registrations);
    await move(near, far, MiB);
    await nearContext.pin(Buffer.alloc(8 * MiB));
    const observed = faults.observed();
    assert.equal(observed.registrations, registrations + 3);
    assert.equal(observed.relaxedRegistrations, observed.registrations);
  }),
);

faultTest('out of descriptors, open connections go on, and new ones name the limit', () =>
  startChild(new URL('../support/fixtures/out-of-descriptors.js', import.meta.url), {
    args: ['rdma'],
  }).succeeded(),
);

tableCases(leakFree);
