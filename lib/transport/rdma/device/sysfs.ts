import { existsSync, readFileSync } from 'node:fs';

// What only sysfs tells of a device. A container or `node --permission` may withhold it, and pindown works without.

/** Microsoft's, in PCI's list of vendors. */
const MANA_VENDOR = '0x1414';
/** Its provider gives reads one page of 32-byte entries, however deep the queue pair is, and no attribute says so. */
const MANA_POSTED_READS = 128;

function read(path: string): string {
  try {
    return readFileSync(path, 'latin1').trim();
  } catch {
    return '';
  }
}

/** The ranges of a list such as '0-15,32'. */
function cpuRanges(list: string): [number, number][] {
  return Array.from(list.matchAll(/(\d+)(?:-(\d+))?/g), ([, first, last = first]) => [
    Number(first),
    Number(last),
  ]);
}

/** Where a device is attached. */
export interface Locality {
  /** Absent on a host with one node, and for a software device. */
  numaNode: number | undefined;
  /** Whether the process is bound to processors of other nodes. One that may run anywhere is near every device. */
  far: boolean;
}

/** Reads a device's locality from its folder in sysfs. What cannot be read counts as near. */
export function localityOf(sysfsPath: string): Locality {
  const node = read(`${sysfsPath}/device/numa_node`);
  if (!/^\d+$/.test(node)) return { numaNode: undefined, far: false };
  const near = cpuRanges(read(`${sysfsPath}/device/local_cpulist`));
  const allowed = cpuRanges(/^Cpus_allowed_list:(.*)/m.exec(read('/proc/self/status'))?.[1] ?? '');
  const overlap = near.some(([first, last]) => allowed.some(([from, to]) => from <= last && first <= to));
  return { numaNode: Number(node), far: near.length > 0 && allowed.length > 0 && !overlap };
}

/** How many reads may be posted to a queue pair, where that is fewer than its depth. */
export function maxPostedReadsOf(sysfsPath: string): number {
  return read(`${sysfsPath}/device/vendor`) === MANA_VENDOR ? MANA_POSTED_READS : Infinity;
}

/** A port's rate in Gb/s, as the kernel works it out. */
export function listedRateOf(sysfsPath: string, port: number): number | undefined {
  return Number.parseFloat(read(`${sysfsPath}/ports/${port}/rate`)) || undefined;
}

/** Whether a path is there and may be looked at. */
export function isVisible(path: string): boolean {
  try {
    return existsSync(path);
  } catch {
    return false;
  }
}
