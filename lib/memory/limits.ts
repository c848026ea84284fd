// How much the process may pin. A connect asks this, so it must work with no descriptor to spare and without /proc.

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

let lastContainerLimit = Infinity;

/** Only files give a container's limit. If they cannot be read, this gives what they said last. */
export function readContainerLimit(): number {
  return (lastContainerLimit = process.constrainedMemory() || lastContainerLimit);
}

/** Pinned pages cannot be swapped or reclaimed, so half the memory is left alone whatever memlock allows. */
export function defaultPinLimit(containerLimit: number): number {
  const { soft, exempt, physical } = addon().memoryLimits();
  return Math.min(exempt ? Infinity : soft, Math.floor(Math.min(physical, containerLimit) / 2));
}
