// What a process holds, as the kernel counts it.
import assert from 'node:assert/strict';
import { execFile } from 'node:child_process';
// In some builds of Node, loading this opens /dev/urandom for good. Load it before anything is counted.
import 'node:dns';
import { readFileSync, readdirSync, readlinkSync } from 'node:fs';
import { setTimeout as sleep } from 'node:timers/promises';
import { isDeepStrictEqual, promisify } from 'node:util';

/** Bytes pinned. */
export function vmPin(pid = 'self') {
  return 1024 * Number(/^VmPin:\s+(\d+) kB/m.exec(readFileSync(`/proc/${pid}/status`, 'utf8'))[1]);
}

/** What each open descriptor refers to, such as '/dev/infiniband/uverbs0' or 'socket:[4711]'. */
export function openDescriptors(pid = 'self') {
  return readdirSync(`/proc/${pid}/fd`).flatMap((descriptor) => {
    try {
      return readlinkSync(`/proc/${pid}/fd/${descriptor}`);
    } catch (error) {
      // The descriptor that listed the folder is closed by now.
      if (error.code === 'ENOENT') return [];
      throw error;
    }
  });
}

/** Counts over all devices and processes: `{ pd, cq, qp, mr, ... }`. */
export async function rdmaResources() {
  const { stdout } = await promisify(execFile)('rdma', ['--json', 'resource', 'show']);
  const totals = {};
  for (const [kind, count] of JSON.parse(stdout).flatMap(Object.entries)) {
    if (!kind.startsWith('if')) totals[kind] = (totals[kind] ?? 0) + count;
  }
  return totals;
}

async function holdings() {
  // This goes first: a process's first child makes libuv open descriptors that it keeps.
  const resources = await rdmaResources();
  return { resources, pinnedBytes: vmPin(), descriptors: openDescriptors().sort() };
}

/** Notes what is held now, and returns a function that asserts that the same is held again. */
export async function leakGuard() {
  const before = await holdings();
  return async function assertNoLeaks({ patience = 30_000 } = {}) {
    // Sockets close, and the kernel reaps a killed process's queues, a moment later.
    const deadline = performance.now() + patience;
    let after = await holdings();
    while (!isDeepStrictEqual(after, before) && performance.now() < deadline) {
      await sleep(50);
      after = await holdings();
    }
    assert.deepEqual(after, before);
  };
}

/** Wraps a test's body in a leak guard: `test('name', leakFree(async (t) => { ... }))`. */
export function leakFree(body) {
  return async (t) => {
    const assertNoLeaks = await leakGuard();
    await body(t);
    await assertNoLeaks();
  };
}
