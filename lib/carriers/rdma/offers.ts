import { isIPv4 } from 'node:net';
import type { NetworkInterfaceInfo } from 'node:os';
import type { Settings } from '../../settings.js';
import type { PortAttributes } from '../../binding/addon.js';
import { gidPreference } from '../../binding/defaults.js';
import { MAX_GIDS, MAX_PORTS, type OfferedGid, type OfferedPort } from '../../wire/messages.js';

export interface DevicePorts {
  name: string;
  ports: PortAttributes[];
}

/** An IP address as the 32 hexadecimal digits of its RoCE GID. */
export function gidOf(address: string): string {
  const ipv6 = isIPv4(address) ? `::ffff:${address}` : address.replace(/%.*/, '');
  // The URL parser rewrites a dotted tail as hexadecimal groups.
  const [head = [], tail = []] = new URL(`http://[${ipv6}]`).hostname
    .slice(1, -1)
    .split('::')
    .map((half) => half.split(':').filter(Boolean));
  const groups = [...head, ...Array<string>(8 - head.length - tail.length).fill('0'), ...tail];
  return groups.map((group) => group.padStart(4, '0')).join('');
}

/** The active ports that the settings allow, each with its most useful GIDs. */
export function offerPorts(
  devices: readonly DevicePorts[],
  { devices: allowed, gidIndex }: Pick<Settings, 'devices' | 'gidIndex'>,
  addresses: readonly Pick<NetworkInterfaceInfo, 'address' | 'cidr'>[],
  socketAddress: string | undefined,
): OfferedPort[] {
  const socketGid = socketAddress && gidOf(socketAddress);
  const prefixes = new Map(
    addresses.map(({ address, cidr }) => [
      gidOf(address),
      Number(cidr?.split('/')[1] ?? 0) + (isIPv4(address) ? 96 : 0),
    ]),
  );
  const usefulness = (gid: OfferedGid) => 4 * Number(gid.socket) + gidPreference(gid);

  const offerGids = (port: PortAttributes): OfferedGid[] =>
    port.gids
      .filter(({ index }) => (gidIndex === undefined ? index <= 255 : index === gidIndex))
      .map(({ index, type, gid: written }) => {
        const gid = written.replaceAll(':', '');
        const prefix = prefixes.get(gid) ?? (isMappedIPv4(gid) ? 128 : 64);
        return { index, type, gid, prefix, socket: gid === socketGid };
      })
      .sort((one, other) => usefulness(other) - usefulness(one))
      .slice(0, MAX_GIDS);

  return devices
    .flatMap(({ name, ports }) =>
      ports
        .filter(
          ({ number, state }) =>
            state === 'active' &&
            (allowed?.some((each) => each.name === name && number === (each.port ?? number)) ?? true),
        )
        .map((port) => {
          const { number, mtu, lid, maxMessageSize } = port;
          return { device: name, port: number, mtu, lid, maxMessageSize, gids: offerGids(port) };
        }),
    )
    .filter(({ gids }) => gids.length > 0)
    .slice(0, MAX_PORTS);
}

export function isMappedIPv4(gid: string): boolean {
  return gid.startsWith('00000000000000000000ffff');
}
