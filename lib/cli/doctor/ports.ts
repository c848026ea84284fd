import { SocketAddress } from 'node:net';
import type { DeviceInfo } from '../../index.js';
import type { Finding, Fix } from './finding.js';
import type { Host } from './host.js';

const LARGEST_MTU = 4096;

/** A port, named as --device takes it. */
export type Port = DeviceInfo['ports'][number] & { name: string };

export function portsOf(devices: readonly DeviceInfo[]): Port[] {
  return devices.flatMap(({ name, ports }) =>
    ports.map((port) => ({ ...port, name: `${name}:${port.number}` })),
  );
}

export const isActive = ({ state }: Port) => state === 'active';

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
  const check = 'gids';
  if (linkLayer === 'infiniband')
    return { check, status: 'ok', message: `${name} is reached by LID ${lid}.` };
  const routable = gids.filter(({ type, gid }) => type === 'roce-v2' && !gid.startsWith('fe80'));
  if (routable.length > 0) {
    const list = routable.map(({ gid, index }) => `${addressOf(gid)} (index ${index})`).join(', ');
    return { check, status: 'ok', message: `${name} has RoCE v2 GIDs for ${list}.` };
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
    ? { check, status: 'problem', message: `${name} has no GID, so nothing can reach it.`, fixes }
    : {
        check,
        status: 'warning',
        message: `${name} has only link-local or RoCE v1 GIDs, which no router forwards.`,
        fixes,
      };
}

function checkMtu(host: Host, port: Port): Finding {
  const { name, linkLayer, mtu } = port;
  const message = `${name} carries ${mtu} bytes a packet`;
  if (linkLayer === 'infiniband' || mtu >= LARGEST_MTU)
    return { check: 'mtu', status: 'ok', message: `${message}.` };
  const netdev = interfaceOf(port);
  const netdevMtu = host.read(`/sys/class/net/${netdev}/mtu`);
  const cause = netdevMtu ? `, as ${netdev} has an MTU of ${netdevMtu}` : '';
  return {
    check: 'mtu',
    status: 'warning',
    message: `${message}${cause}. That works; ${LARGEST_MTU} is faster.`,
    fixes: [
      {
        advice: 'If every switch on the path takes jumbo frames, on each host:',
        lines: [`sudo ip link set ${netdev} mtu 4200`],
      },
    ],
  };
}

export function checkPorts(host: Host, ports: readonly Port[]): Finding[] {
  return ports.flatMap((port): Finding[] => {
    const message = `${port.name} (${port.linkLayer === 'ethernet' ? 'RoCE' : 'InfiniBand'}) is ${port.state}.`;
    if (isActive(port))
      return [{ check: 'port', status: 'ok', message }, checkGids(port), checkMtu(host, port)];
    // Adapters often have a second port that nobody has cabled.
    const status = ports.some(isActive) ? 'warning' : 'problem';
    return [{ check: 'port', status, message, fixes: [howToActivate(port)] }];
  });
}
