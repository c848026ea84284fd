// The part of /sys/class/infiniband/DEVICE that programs reach through a device's ibdev_path.
import { mkdirSync, readFileSync, writeFileSync } from 'node:fs';
import { dirname, join } from 'node:path';

/** Node 0 has every CPU that this process may use, so it is the near one. Other nodes have CPUs that nobody has. */
function cpusOf(numaNode) {
  if (numaNode > 0) return `${numaNode * 1024}-${numaNode * 1024 + 63}`;
  return /^Cpus_allowed_list:\s*(\S+)/m.exec(readFileSync('/proc/self/status', 'latin1'))[1];
}

export function writeSysfs(folder, { numaNode, pkeys, gbps }) {
  const files = {
    'device/numa_node': numaNode,
    'device/local_cpulist': cpusOf(numaNode),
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
