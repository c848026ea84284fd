import { findingsOf, type Finding, type Fix } from './finding.js';
import type { Host } from './host.js';

const PASS_DEVICES_IN: Fix[] = [
  {
    setting: 'docker',
    advice: 'Pass the devices in:',
    lines: ['docker run --device /dev/infiniband --network host ...'],
  },
  {
    setting: 'kubernetes',
    advice: "Install an RDMA device plugin, and request its resource under the container's resources.limits.",
  },
  {
    setting: 'systemd',
    advice: 'In the [Service] section:',
    lines: ['PrivateDevices=no', 'DeviceAllow=char-infiniband_verbs rw'],
  },
  {
    setting: 'slurm',
    advice: 'If the cluster schedules adapters as a generic resource, ask for one with --gres.',
  },
];

/** The interface of the default route, or failing that the first that is not loopback. */
function likelyInterface(host: Host): string {
  const routed = /^(\S+)\t0{8}\t/m.exec(host.read('/proc/net/route') ?? '')?.[1];
  return routed ?? host.list('/sys/class/net').find((name) => name !== 'lo') ?? 'eth0';
}

function noDevice(host: Host): Finding {
  const fixes: Fix[] = [
    {
      advice: 'With an adapter, load its driver. For ConnectX-4 and later:',
      lines: ['sudo modprobe -a mlx5_ib ib_uverbs'],
    },
    {
      advice:
        'Without one, set up soft-RoCE on the host (with dnf, the packages are libibverbs and iproute):',
      lines: [
        'sudo apt install ibverbs-providers iproute2',
        'sudo modprobe rdma_rxe',
        `sudo rdma link add rxe0 type rxe netdev ${likelyInterface(host)}`,
      ],
    },
    { advice: 'Or do without RDMA: give both ends --transport tcp.' },
  ];
  return findingsOf('devices').problem('The kernel has no RDMA device.', fixes);
}

/** Compares the devices that libibverbs offers with those that the kernel has. */
export function checkDevices(host: Host, usable: readonly { name: string }[]): Finding {
  const { ok, warning, problem } = findingsOf('devices');
  const names = usable.map(({ name }) => name);
  const hidden = host.list('/sys/class/infiniband').filter((name) => !names.includes(name));
  if (hidden.length === 0) return names.length > 0 ? ok(names.join(', ')) : noDevice(host);
  const fix: Fix = host.has('/sys/class/infiniband_verbs')
    ? {
        advice: 'If the permissions are in order, install the user-space driver:',
        lines: ['sudo apt install ibverbs-providers   # or: sudo dnf install libibverbs'],
      }
    : { advice: 'Load the module that offers devices to programs:', lines: ['sudo modprobe ib_uverbs'] };
  const message = `The kernel has ${hidden.join(', ')}, which libibverbs cannot open.`;
  return names.length > 0
    ? warning(`${message} It can open ${names.join(', ')}.`, [fix])
    : problem(message, [fix]);
}

/** Whether this user may open each device's file. */
export function checkPermissions(host: Host): Finding[] {
  const { ok, warning, problem } = findingsOf('permissions');
  const nodes = host
    .list('/sys/class/infiniband_verbs')
    .filter((name) => name.startsWith('uverbs'))
    .map((name) => ({ path: `/dev/infiniband/${name}`, refusal: host.refusal(`/dev/infiniband/${name}`) }));
  // A container is often given one adapter of several.
  const fault = nodes.some(({ refusal }) => !refusal) ? warning : problem;
  return nodes.map(({ path, refusal }): Finding => {
    if (!refusal) return ok(`${path} can be read and written.`);
    if (refusal !== 'EACCES') {
      const state = refusal === 'ENOENT' ? 'is missing' : `is withheld (${refusal})`;
      const fixes: Fix[] = [
        {
          setting: 'shell',
          advice: 'Have udev make it:',
          lines: ['sudo udevadm trigger -s infiniband_verbs'],
        },
        ...PASS_DEVICES_IN,
      ];
      return fault(`${path} ${state}, though the kernel has the device.`, fixes);
    }
    const fix: Fix = {
      advice: "Open it to all users. rdma-core's udev rules do so at every boot:",
      lines: [`sudo chmod 666 ${path}`, 'sudo apt install rdma-core   # or: sudo dnf install rdma-core'],
    };
    return fault(`This user may not read and write ${path}.`, [fix]);
  });
}
