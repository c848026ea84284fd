// The part of /sys/class/infiniband/DEVICE that programs reach through a device's ibdev_path.
import { mkdirSync, readFileSync, writeFileSync } from 'node:fs';
import { dirname, join } from 'node:path';

/** A device is near every CPU that this process may use, or else only near CPUs that nobody has. */
function cpusNear(isFar) {
  if (isFar) return '1024-1087';
  return /^Cpus_allowed_list:\s*(\S+)/m.exec(readFileSync('/proc/self/status', 'latin1'))[1];
}

export function writeSysfs(folder, { numaNode, isFar, pkeys, gbps, pciVendor }) {
  const files = {
    'device/vendor': `0x${pciVendor.toString(16).padStart(4, '0')}`,
    'device/numa_node': numaNode,
    'device/local_cpulist': cpusNear(isFar),
    'ports/1/rate': `${gbps} Gb/sec`,
    ...Object.fromEntries(
      pkeys.map((pkey, index) => [`ports/1/pkeys/${index}`, `0x${pkey.toString(16).padStart(4, '0')}`]),
    ),
  };
  for (const [name, text] of Object.entries(files)) {
    mkdirSync(dirname(join(folder, name)), { recursive: true });
    writeFileSync(join(folder, name), `${text}\n`);
  }
}
