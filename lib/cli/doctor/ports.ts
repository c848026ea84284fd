import { SocketAddress } from 'node:net';
import { isLinkLocal } from '../../binding/defaults.js';
import { FULL_MEMBER, formatKey, rateOf } from '../../binding/ports.js';
import type { Locality } from '../../transport/rdma/device/sysfs.js';
import type { DeviceTable } from '../../transport/rdma/device/open-device.js';
import type { Settings } from '../../api/options.js';
import { findingsOf, type Finding, type Fix } from './finding.js';
import type { Host } from './host.js';

const LARGEST_MTU = 4096;

/** A port. Its `name` is as --device takes it. */
export type Port = DeviceTable['ports'][number] & Locality & { name: string; device: string };

/** Every port of these devices. */
export function portsOf(devices: readonly DeviceTable[]): Port[] {
  return devices.flatMap(({ name, ports, numaNode, far }) =>
    ports.map((port) => ({ ...port, numaNode, far, device: name, name: `${name}:${port.number}` })),
  );
}

/** Whether a port can carry traffic. */
export const isActive = ({ state }: Port) => state === 'active';

/** Whether an InfiniBand port is a full member of none of its partitions. */
export const isLimited = ({ partitions }: Port) =>
  partitions.length > 0 && partitions.every(({ key }) => key < FULL_MEMBER);

const interfaceOf = ({ gids }: Port) => gids.find(({ netdev }) => netdev)?.netdev ?? 'INTERFACE';

function addressOf(gid: string): string {
  return new SocketAddress({ address: gid, family: 'ipv6' }).address.replace(/^::ffff:(?=\d+\.)/, '');
}

function howToActivate(port: Port): Fix {
  if (port.linkLayer === 'ethernet') {
    return {
      advice: 'Check the cable, and bring the interface up:',
      lines: [`sudo ip link set ${interfaceOf(port)} up`],
    };
  }
  if (port.state === 'down')
    return {
      advice: 'Check the cable and the switch port. This shows the physical state:',
      lines: ['rdma link'],
    };
  return {
    advice: 'The link is up, but no subnet manager has configured it. Run one on the switch, or on one host:',
    lines: ['sudo systemctl enable --now opensm'],
  };
}

function checkGids(port: Port): Finding {
  const { name, linkLayer, lid, gids } = port;
  const { ok, warning, problem } = findingsOf('gids');
  if (linkLayer === 'infiniband')
    return ok(
      `${name} is reached by LID ${lid}${port.needsGlobalRoute ? ', with a global route header' : ''}.`,
    );
  const routable = gids.filter((gid) => gid.type === 'roce-v2' && !isLinkLocal(gid));
  if (routable.length > 0) {
    const list = routable.map(({ gid, index }) => `${addressOf(gid)} (index ${index})`).join(', ');
    return ok(`${name} has RoCE v2 GIDs for ${list}.`);
  }
  const fixes: Fix[] = [
    {
      advice: 'Give the interface an address:',
      lines: [`sudo ip address add ADDRESS/PREFIX dev ${interfaceOf(port)}`],
    },
    { setting: 'docker', advice: "Share the host's interfaces:", lines: ['docker run --network host ...'] },
    {
      setting: 'kubernetes',
      advice: 'Give the pod an interface on the adapter (SR-IOV or macvlan), or:',
      lines: ['hostNetwork: true'],
    },
  ];
  return gids.length === 0
    ? problem(`${name} has no GID, so nothing can reach it.`, fixes)
    : warning(`${name} has only link-local or RoCE v1 GIDs, which no router forwards.`, fixes);
}

function checkMtu(host: Host, port: Port): Finding {
  const { name, linkLayer, mtu } = port;
  const { ok, warning } = findingsOf('mtu');
  const message = `${name} carries ${mtu} bytes a packet`;
  if (linkLayer === 'infiniband' || mtu >= LARGEST_MTU) return ok(`${message}.`);
  const netdev = interfaceOf(port);
  const netdevMtu = host.read(`/sys/class/net/${netdev}/mtu`);
  const cause = netdevMtu ? `, as ${netdev} has an MTU of ${netdevMtu}` : '';
  const fix = {
    advice: 'If every switch on the path takes jumbo frames, on each host:',
    lines: [`sudo ip link set ${netdev} mtu 4200`],
  };
  return warning(`${message}${cause}. That works; ${LARGEST_MTU} is faster.`, [fix]);
}

function checkPartitions(port: Port, pkey: number | undefined): Finding[] {
  const { name, linkLayer, partitions } = port;
  const { ok, warning, problem } = findingsOf('partitions');
  if (linkLayer !== 'infiniband') return [];
  const fixes = [
    { advice: 'Ask whoever runs the subnet manager to make this port a full member of your partition.' },
  ];
  if (partitions.length === 0) {
    if (pkey === undefined) return [];
    const message = `${name} is not in partition ${formatKey(pkey)}. Without --pkey and PINDOWN_PKEY, doctor lists those that it is in.`;
    return [problem(message, fixes)];
  }
  const list = partitions
    .map(({ key }) => `${formatKey(key)} (${key < FULL_MEMBER ? 'limited' : 'full'} member)`)
    .join(', ');
  return isLimited(port)
    ? [warning(`${name} is in ${list}, so it reaches only full members.`, fixes)]
    : [ok(`${name} is in ${list}.`)];
}

function describePort(port: Port): string {
  const { name, linkLayer, numaNode, far, state } = port;
  const facts = [
    linkLayer === 'ethernet' ? 'RoCE' : 'InfiniBand',
    isActive(port) && rateOf(port) > 0 && `${rateOf(port)} Gb/s`,
    numaNode !== undefined && `NUMA node ${numaNode}${far ? ', far from this process' : ''}`,
  ];
  return `${name} (${facts.filter(Boolean).join(', ')}) is ${state}.`;
}

/** The state, addresses, partitions and MTU of each port. */
export function checkPorts(host: Host, ports: readonly Port[], { pkey }: Pick<Settings, 'pkey'>): Finding[] {
  const { ok, warning, problem } = findingsOf('port');
  return ports.flatMap((port): Finding[] => {
    const message = describePort(port);
    if (isActive(port))
      return [ok(message), checkGids(port), ...checkPartitions(port, pkey), checkMtu(host, port)];
    // Adapters often have a second port that nobody has cabled.
    const fault = ports.some(isActive) ? warning : problem;
    return [fault(message, [howToActivate(port)])];
  });
}
