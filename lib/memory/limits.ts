// How much the process may pin. A connect asks this, so it must work with no descriptor to spare and without /proc.

import { readFileSync } from 'node:fs';
import { join } from 'node:path';
import { addon } from '../binding/addon.js';

/** How to raise RLIMIT_MEMLOCK, for the end of an error's message. */
export const MEMLOCK_REMEDY =
  'Raise the limit: `ulimit -l unlimited` in a shell, `LimitMEMLOCK=infinity` in a systemd unit, ' +
  'or `--ulimit memlock=-1` for a Docker container.';

/** RLIMIT_MEMLOCK in bytes, and whether CAP_IPC_LOCK exempts the process from it. */
export function memlock(): { soft: number; hard: number; exempt: boolean } {
  const { soft, hard, exempt } = addon().memoryLimits();
  return { soft, hard, exempt };
}

/** For each version of cgroups: the process's line in /proc/self/cgroup, the mount, and the files with limits. */
const HIERARCHIES = [
  { line: /^0::(.*)/m, mount: '', files: ['memory.max', 'memory.high'] },
  { line: /^\d+:(?:[^:]*,)?memory(?:,[^:]*)?:(.*)/m, mount: 'memory', files: ['memory.limit_in_bytes'] },
];

function limitIn(path: string): number {
  try {
    return Number(readFileSync(path, 'latin1')) || Infinity;
  } catch {
    // The root has no limit, and a container sees only the lower part of its path.
    return Infinity;
  }
}

/** The tightest memory limit of a process's cgroup and those above it. `membership` is the text of /proc/self/cgroup. */
export function cgroupLimit(membership: string, root = '/sys/fs/cgroup'): number {
  let limit = Infinity;
  for (const { line, mount, files } of HIERARCHIES) {
    let folder = join(root, mount);
    for (const name of line.exec(membership)?.[1]?.split('/') ?? []) {
      folder = join(folder, name);
      for (const file of files) limit = Math.min(limit, limitIn(join(folder, file)));
    }
  }
  return limit;
}

let lastContainerLimit = Infinity;

/** Only files give a container's or a job's limit. If they cannot be read, this gives what they said last. */
export function readContainerLimit(): number {
  try {
    lastContainerLimit = cgroupLimit(readFileSync('/proc/self/cgroup', 'utf8'));
  } catch {
    // Node's own reading stops at the process's cgroup, but `node --permission` does not withhold it.
    lastContainerLimit = Math.min(lastContainerLimit, process.constrainedMemory() || Infinity);
  }
  return lastContainerLimit;
}

/** Pinned pages cannot be swapped or reclaimed, so half the memory is left alone whatever memlock allows. */
export function defaultPinLimit(containerLimit: number): number {
  const { soft, exempt, physical } = addon().memoryLimits();
  return Math.min(exempt ? Infinity : soft, Math.floor(Math.min(physical, containerLimit) / 2));
}
