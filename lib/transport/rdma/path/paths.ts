import { isLinkLocal } from '../../../binding/defaults.js';
import { FULL_MEMBER } from '../../../binding/ports.js';
import { protocolError } from '../../../api/errors.js';
import type { PathName } from '../../../wire/messages.js';
import type { OfferedGid, OfferedPort } from '../../../wire/ports.js';
import type { Role } from '../../../wire/terms.js';
import type { Offers } from '../../transport.js';
import { isMappedIPv4 } from './offers.js';

/** A port, and the one of its addresses that a path uses. */
export interface PathEnd {
  readonly port: OfferedPort;
  readonly gid: OfferedGid;
}

/** A way from this host to the peer that may work, as far as the two offers tell. */
export interface Path {
  readonly local: PathEnd;
  readonly remote: PathEnd;
  readonly mtu: number;
  readonly maxMessageSize: number;
  /** In this end's partition table. */
  readonly partitionIndex: number;
  /** How closely the two addresses are related: one of `Reach`. */
  readonly reach: number;
  /** Whether another of this end's ports has a path to the peer. */
  readonly movable: boolean;
}

// Higher is better.
const Reach = { infiniband: 6, subnet: 5, subnetV1: 4, routed: 3, linkLocal: 2, otherSubnet: 1, none: 0 };

function shareSubnet(one: OfferedGid, other: OfferedGid): boolean {
  const hostBits = BigInt(128 - Math.min(one.prefix, other.prefix));
  return BigInt(`0x${one.gid}`) >> hostBits === BigInt(`0x${other.gid}`) >> hostBits;
}

const isSocketPair = (one: OfferedGid, other: OfferedGid) =>
  one.type === 'roce-v2' && one.socket && other.socket;

function reachOf(one: OfferedGid, other: OfferedGid): number {
  if (one.type !== other.type) return Reach.none;
  if (one.type === 'ib') return shareSubnet(one, other) ? Reach.infiniband : Reach.otherSubnet;
  if (isMappedIPv4(one.gid) !== isMappedIPv4(other.gid) || isLinkLocal(one) !== isLinkLocal(other))
    return Reach.none;
  if (isLinkLocal(one)) return isSocketPair(one, other) ? Reach.subnet : Reach.linkLocal;
  // RoCE v1 cannot cross a router.
  if (one.type === 'roce-v1') return shareSubnet(one, other) ? Reach.subnetV1 : Reach.none;
  return shareSubnet(one, other) ? Reach.subnet : Reach.routed;
}

/** This end's index for a partition in which the two ports can talk. Both ends arrive at the same partition. */
function commonPartition(local: OfferedPort, remote: OfferedPort): number | undefined {
  if (local.partitions.length === 0 || remote.partitions.length === 0) return local.partitions[0]?.index ?? 0;
  let best: { index: number; merit: number } | undefined;
  for (const { index, key } of local.partitions) {
    for (const other of remote.partitions) {
      if (((key ^ other.key) & ~FULL_MEMBER) !== 0 || ((key | other.key) & FULL_MEMBER) === 0) continue;
      // Two full members go first, and then the higher key, which puts the default partition before the others.
      const merit = (key & other.key & FULL_MEMBER) + (key & ~FULL_MEMBER);
      if (best === undefined || merit > best.merit) best = { index, merit };
    }
  }
  return best?.index;
}

/** Every path between two offers, in the order of the dialer's ends and then the listener's. */
export function allPaths(local: readonly OfferedPort[], remote: readonly OfferedPort[], role: Role): Path[] {
  const endsOf = (ports: readonly OfferedPort[]) =>
    ports.flatMap((port) => port.gids.map((gid) => ({ port, gid })));
  const paths: Omit<Path, 'movable'>[] = [];
  const listenerEnds = endsOf(role === 'dialer' ? remote : local);
  for (const dialer of endsOf(role === 'dialer' ? local : remote)) {
    for (const listener of listenerEnds) {
      const reach = reachOf(dialer.gid, listener.gid);
      if (reach === Reach.none) continue;
      const [here, there] = role === 'dialer' ? [dialer, listener] : [listener, dialer];
      const partitionIndex = commonPartition(here.port, there.port);
      if (partitionIndex === undefined) continue;
      const mtu = Math.min(here.port.mtu, there.port.mtu);
      const maxMessageSize = Math.min(here.port.maxMessageSize, there.port.maxMessageSize);
      paths.push({ local: here, remote: there, mtu, maxMessageSize, partitionIndex, reach });
    }
  }
  // Every port has a link-local GID, so such a pair says nothing of who can be reached, and is a last resort.
  // So are InfiniBand ports of two subnets: packets go to the peer's LID, where a router would need its own.
  const addressed = paths.filter(({ reach }) => reach > Reach.linkLocal);
  const worthTrying = addressed.length > 0 ? addressed : paths;
  const movable = worthTrying.some((path) => path.local.port !== worthTrying[0]?.local.port);
  return worthTrying.map((path) => ({ ...path, movable }));
}

/** Ports of one name and number are usually cabled alike. */
export function joinsNamesakes({ local, remote }: Path): boolean {
  return local.port.device === remote.port.device && local.port.port === remote.port.port;
}

/** Negative if `one` is the better path, and 0 if they are equals, over which connections are spread. */
export function comparePaths(one: Path, other: Path): number {
  const foreign = ({ local, remote }: Path) => Number(local.gid.foreign) + Number(remote.gid.foreign);
  const rate = ({ local, remote }: Path) => Math.min(local.port.rate, remote.port.rate);
  const far = ({ local, remote }: Path) => Number(local.port.far) + Number(remote.port.far);
  return (
    foreign(one) - foreign(other) ||
    rate(other) - rate(one) ||
    other.reach - one.reach ||
    far(one) - far(other)
  );
}

/** How likely a path is to work, among its equals: the socket's addresses, one port of one host, namesakes, RoCE v2. */
export function likelihood(path: Path): number {
  const [one, other] = [path.local.gid, path.remote.gid];
  return (
    8 * Number(isSocketPair(one, other)) +
    4 * Number(one.gid === other.gid) +
    2 * Number(joinsNamesakes(path)) +
    Number(one.type === 'roce-v2')
  );
}

/** The dialer's ranking: best first, and among equals the likeliest. */
export function rankPaths(paths: readonly Path[]): Path[] {
  return paths.toSorted((one, other) => comparePaths(one, other) || likelihood(other) - likelihood(one));
}

/** The dialer's name for a path between these offers. */
export function nameOfPath(path: Path, { own, peer }: Offers): PathName {
  const placeOf = ({ port, gid }: PathEnd, ports: readonly OfferedPort[]) => ({
    port: ports.indexOf(port),
    gid: port.gids.indexOf(gid),
  });
  return { dialer: placeOf(path.local, own.ports), listener: placeOf(path.remote, peer.ports) };
}

/** The one of the listener's paths that the dialer has named. Throws ERR_RDMA_PROTOCOL if there is none. */
export function findPath(paths: readonly Path[], { dialer, listener }: PathName, offers: Offers): Path {
  const here = offers.own.ports[listener.port]?.gids[listener.gid];
  const there = offers.peer.ports[dialer.port]?.gids[dialer.gid];
  const named = paths.find((path) => path.local.gid === here && path.remote.gid === there);
  if (named === undefined) throw protocolError('it named a path that was not offered');
  return named;
}

/** Whether packets can go by LID alone. Any others carry a global route header, with the GID. */
export function goesByLid({ local, remote, reach }: Path): boolean {
  return reach === Reach.infiniband && !local.port.needsGlobalRoute && !remote.port.needsGlobalRoute;
}

/** A GID's 32 digits, written as an IPv6 address. */
export function formatGid(gid: string): string {
  return gid.replace(/(.{4})(?!$)/g, '$1:');
}

/** Such as "mlx5_0:1". */
export const nameOfPort = ({ device, port }: OfferedPort) => `${device}:${port}`;

/** Such as "mlx5_0:1 (192.0.2.1)". */
export function describeEnd({ port, gid: { gid, type } }: PathEnd): string {
  const ip = isMappedIPv4(gid) ? Buffer.from(gid.slice(24), 'hex').join('.') : formatGid(gid);
  return `${nameOfPort(port)} (${type === 'ib' ? `LID ${port.lid}` : ip})`;
}

/** Such as "from mlx5_0:1 (192.0.2.1) to mlx5_0:1 (192.0.2.2)". */
export function describePath({ local, remote, reach }: Path): string {
  const routed =
    reach === Reach.otherSubnet ? ' in another subnet (pindown cannot cross InfiniBand routers)' : '';
  return `from ${describeEnd(local)} to ${describeEnd(remote)}${routed}`;
}
