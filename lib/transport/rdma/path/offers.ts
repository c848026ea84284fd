import { isIPv4 } from 'node:net';
import { networkInterfaces, type NetworkInterfaceInfo } from 'node:os';
import { RdmaError } from '../../../api/errors.js';
import type { Settings } from '../../../api/options.js';
import { missingLibibverbs } from '../../../binding/addon.js';
import { gidPreference } from '../../../binding/defaults.js';
import { formatKey, rateOf, whyUnsupported } from '../../../binding/ports.js';
import {
  MAX_GIDS,
  MAX_PARTITIONS,
  MAX_PORTS,
  offeredPort,
  type OfferedGid,
  type OfferedPort,
} from '../../../wire/ports.js';
import { isAllowed, unknownEntries } from '../device/filter.js';
import type { DeviceTable } from '../device/open-device.js';

/** For a driver that does not give its limit. Every adapter that has one allows more. */
const ASSUMED_MESSAGE_SIZE = 2 ** 20;

/** The IP addresses of this network namespace. */
export type Addresses = readonly Pick<NetworkInterfaceInfo, 'address' | 'cidr'>[];

type Restrictions = Pick<Settings, 'devices' | 'gidIndex' | 'pkey'>;
type Port = DeviceTable['ports'][number];

/** Undefined if the system will not say, as without netlink. Subnets are then unknown, and probing finds the path. */
export function ownAddresses(): Addresses | undefined {
  try {
    return Object.values(networkInterfaces()).flatMap((each) => each ?? []);
  } catch {
    return undefined;
  }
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

/** Whether a GID, as 32 digits, stands for an IPv4 address. */
export function isMappedIPv4(gid: string): boolean {
  return gid.startsWith('00000000000000000000ffff');
}

function usableGids({ gids }: Port, { gidIndex }: Restrictions) {
  return gids.filter(({ index }) => (gidIndex === undefined ? index <= 255 : index === gidIndex));
}

/** Why a port that the `device` option allows cannot be offered, if it cannot. */
export function obstacleOf(port: Port, restrictions: Restrictions): string | undefined {
  const { gidIndex, pkey } = restrictions;
  if (port.state !== 'active') return `is ${port.state}`;
  if (usableGids(port, restrictions).length === 0)
    return gidIndex === undefined ? 'has no GID' : `has no GID at gidIndex ${gidIndex}`;
  if (pkey !== undefined && port.linkLayer === 'infiniband' && port.partitions.length === 0)
    return `is not in partition ${formatKey(pkey)} (pkey)`;
  return undefined;
}

/** A port that the peer could not parse would cost the connection its other ports too. */
function isWellFormed(port: OfferedPort): boolean {
  try {
    offeredPort(port, 'port');
    return true;
  } catch {
    return false;
  }
}

/** The active ports that the settings allow, each with its most useful GIDs. */
export function offerPorts(
  devices: readonly DeviceTable[],
  restrictions: Restrictions,
  addresses: Addresses | undefined,
  socketAddress: string | undefined,
): OfferedPort[] {
  const socketGid = socketAddress && gidOf(socketAddress);
  const prefixes = new Map(
    addresses?.map(({ address, cidr }) => [
      gidOf(address),
      Number(cidr?.split('/')[1] ?? 0) + (isIPv4(address) ? 96 : 0),
    ]),
  );
  const usefulness = (gid: OfferedGid) =>
    8 * Number(gid.socket) + 4 * Number(!gid.foreign) + gidPreference(gid);

  const offerGids = (port: Port): OfferedGid[] =>
    usableGids(port, restrictions)
      .map(({ index, type, gid: written }) => {
        const gid = written.replaceAll(':', '');
        const prefix = prefixes.get(gid) ?? (isMappedIPv4(gid) ? 128 : 64);
        // A device that pods share lists the addresses of them all.
        const foreign = type !== 'ib' && addresses !== undefined && !prefixes.has(gid);
        return { index, type, gid, prefix, socket: gid === socketGid, foreign };
      })
      .sort((one, other) => usefulness(other) - usefulness(one))
      .slice(0, MAX_GIDS);

  return devices
    .filter((device) => whyUnsupported(device.name, device) === undefined)
    .flatMap(({ name, ports, far }) =>
      ports
        .filter((port) => isAllowed(restrictions, name, port.number) && !obstacleOf(port, restrictions))
        .map((port) => ({
          device: name,
          port: port.number,
          mtu: port.mtu,
          lid: port.lid,
          maxMessageSize: port.maxMessageSize || ASSUMED_MESSAGE_SIZE,
          gids: offerGids(port),
          rate: 1000 * rateOf(port),
          far,
          links: 0,
          needsGlobalRoute: port.needsGlobalRoute,
          partitions: port.partitions.slice(0, MAX_PARTITIONS),
        })),
    )
    .filter(isWellFormed)
    .slice(0, MAX_PORTS);
}

/** Says which entries of the `device` option match nothing on this host, if any do. */
export function explainUnknown(
  restrictions: Restrictions,
  names: readonly string[],
  tables: readonly DeviceTable[],
): string | undefined {
  const unknown = unknownEntries(restrictions, names, tables);
  if (unknown.length === 0) return undefined;
  return `There is no RDMA device or port named ${unknown.join(' or ')}; this host has ${names.join(', ') || 'none'}.`;
}

/** The error for an empty offer. `names` are the host's devices, of which the allowed ones gave `tables` or `failures`. */
export function explainNoPort(
  names: readonly string[],
  tables: readonly DeviceTable[],
  failures: readonly RdmaError[],
  restrictions: Restrictions,
): RdmaError {
  const problems = failures.map(({ message }) => message);
  const obstacles: string[] = [];
  for (const table of tables) {
    const unsupported = whyUnsupported(table.name, table);
    const ports = table.ports.filter(({ number }) => isAllowed(restrictions, table.name, number));
    if (unsupported !== undefined) problems.push(unsupported);
    for (const port of unsupported === undefined ? ports : []) {
      const obstacle = obstacleOf(port, restrictions) ?? 'reports an impossible MTU or message size';
      obstacles.push(`${table.name}:${port.number} ${obstacle}`);
    }
  }
  if (obstacles.length > 0) problems.unshift(`No RDMA port can be used: ${obstacles.join(', ')}.`);
  const unknown = explainUnknown(restrictions, names, tables);
  if (names.length === 0) problems.push(missingLibibverbs() ?? unknown ?? 'This host has no RDMA device.');
  else if (unknown !== undefined) problems.unshift(unknown);
  if (problems.length === 0) problems.push(`The device option leaves out all of ${names.join(', ')}.`);
  const remedy = "Run `pindown doctor` for the fix, soft-RoCE included, or choose transport: 'tcp'.";
  return new RdmaError('ERR_RDMA_NO_DEVICE', `${problems.slice(0, 3).join(' ')} ${remedy}`, {
    cause: failures[0]?.cause,
  });
}
