import type { OfferedGid, OfferedPort } from '../../wire/messages.js';
import { isLinkLocal } from '../../binding/defaults.js';
import { isMappedIPv4 } from './offers.js';
import type { Role } from '../../wire/seal.js';

const MOST_PATHS = 8;

export interface PathEnd {
  readonly port: OfferedPort;
  readonly gid: OfferedGid;
}

export interface Path {
  readonly local: PathEnd;
  readonly remote: PathEnd;
  readonly mtu: number;
  readonly maxMessageSize: number;
}

const Rank = {
  socket: 7,
  infiniband: 6,
  subnet: 5,
  subnetV1: 4,
  routed: 3,
  otherFabric: 2,
  linkLocal: 1,
  none: 0,
};

function shareSubnet(one: OfferedGid, other: OfferedGid): boolean {
  const hostBits = BigInt(128 - Math.min(one.prefix, other.prefix));
  return BigInt(`0x${one.gid}`) >> hostBits === BigInt(`0x${other.gid}`) >> hostBits;
}

function rank(one: OfferedGid, other: OfferedGid): number {
  if (one.type !== other.type) return Rank.none;
  if (one.type === 'ib') return shareSubnet(one, other) ? Rank.infiniband : Rank.otherFabric;
  if (isMappedIPv4(one.gid) !== isMappedIPv4(other.gid) || isLinkLocal(one) !== isLinkLocal(other))
    return Rank.none;
  if (one.type === 'roce-v2' && one.socket && other.socket) return Rank.socket;
  if (isLinkLocal(one)) return Rank.linkLocal;
  // RoCE v1 cannot cross a router.
  if (one.type === 'roce-v1') return shareSubnet(one, other) ? Rank.subnetV1 : Rank.none;
  return shareSubnet(one, other) ? Rank.subnet : Rank.routed;
}

/** Among equals: the same port of one host, then ports of one name, which are usually cabled alike, then RoCE v2. */
function score(one: PathEnd, other: PathEnd): number {
  const alike = one.port.device === other.port.device && one.port.port === other.port.port;
  const tieBreak =
    4 * Number(one.gid.gid === other.gid.gid) + 2 * Number(alike) + Number(one.gid.type === 'roce-v2');
  const base = rank(one.gid, other.gid);
  return base === Rank.none ? 0 : 8 * base + tieBreak;
}

/** The paths worth trying, best first. Both ends compute the same list from the same two offers. */
export function choosePaths(
  local: readonly OfferedPort[],
  remote: readonly OfferedPort[],
  role: Role,
): Path[] {
  const endsOf = (ports: readonly OfferedPort[]) =>
    ports.flatMap((port) => port.gids.map((gid) => ({ port, gid })));
  const [dialerEnds, listenerEnds] =
    role === 'dialer' ? [endsOf(local), endsOf(remote)] : [endsOf(remote), endsOf(local)];
  const pairs = dialerEnds
    .flatMap((dialer) =>
      listenerEnds.map((listener) => ({ dialer, listener, score: score(dialer, listener) })),
    )
    .filter((pair) => pair.score > 0)
    .sort((one, other) => other.score - one.score);
  // Every port has a link-local GID, so such a pair says nothing of who can be reached, and is a last resort.
  const addressed = pairs.filter((pair) => pair.score >= 8 * Rank.otherFabric);
  return (addressed.length > 0 ? addressed : pairs).slice(0, MOST_PATHS).map(({ dialer, listener }) => ({
    local: role === 'dialer' ? dialer : listener,
    remote: role === 'dialer' ? listener : dialer,
    mtu: Math.min(dialer.port.mtu, listener.port.mtu),
    maxMessageSize: Math.min(dialer.port.maxMessageSize, listener.port.maxMessageSize),
  }));
}

export function formatGid(gid: string): string {
  return gid.replace(/(.{4})(?!$)/g, '$1:');
}

/** Such as "mlx5_0:1 (192.0.2.1)". */
export function describeEnd({ port, gid: { gid, type } }: PathEnd): string {
  const ip = isMappedIPv4(gid) ? Buffer.from(gid.slice(24), 'hex').join('.') : formatGid(gid);
  return `${port.device}:${port.port} (${type === 'ib' ? `LID ${port.lid}` : ip})`;
}
