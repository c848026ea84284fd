import { isIPv6 } from 'node:net';
import { hostname, networkInterfaces } from 'node:os';
import { formatAddress } from '../common/address.js';
import { type Connection, devices } from '../index.js';
import { DEFAULT_PORT, type Options, UsageError, parsePort, transportOf } from './command-line.js';

/** Parses HOST[:PORT], where an IPv6 host is in brackets. */
export function parseAddress(text: string): { host: string; port: number } {
  const [, bracketed, plain, port] = /^(?:\[([^\]]+)\]|([^:[\]/\s]+))(?::([^:]*))?$/.exec(text) ?? [];
  const host = bracketed !== undefined && isIPv6(bracketed) ? bracketed : plain;
  if (host !== undefined) return { host, port: parsePort(port, 1) };
  throw new UsageError(
    `"${text}" is not HOST or HOST:PORT. An IPv6 address goes in brackets, as [::1]:${DEFAULT_PORT}.`,
  );
}

/** Where --host and --port say to listen. Throws a UsageError. */
export function listenAddress({ host, port }: Options): { host: string | undefined; port: number } {
  return { host: host?.replace(/^\[(.*)\]$/, '$1'), port: parsePort(port, 0) };
}

/** The other end's HOST:PORT. */
export function peerOf({ info }: Connection): string {
  return formatAddress(info.remoteAddress, info.remotePort);
}

/** The name of the device in use, or "TCP". */
export function describeTransport({ info }: Connection): string {
  return info.device ?? 'TCP';
}

function interfaces(): ReturnType<typeof networkInterfaces> | undefined {
  try {
    return networkInterfaces();
  } catch {
    // It needs a netlink socket, which a hardened service may not open.
    return undefined;
  }
}

/** Whether this host has the address, as far as can be told. */
export function isOwnAddress(address: string): boolean {
  const known = interfaces();
  return !known || Object.values(known).some((list) => list?.some((each) => each.address === address));
}

/** Where others may reach a listener, best first: if it listens on all addresses, those on the RDMA network. */
export function reachableAddresses(listening: string, options: Options): [string, ...string[]] {
  if (listening !== '::' && listening !== '0.0.0.0') return [listening];
  const known = interfaces();
  if (!known) return [hostname()];
  const gids =
    transportOf(options) === 'tcp'
      ? []
      : devices().flatMap(({ ports }) => ports.flatMap((port) => port.gids));
  const candidates = Object.entries(known)
    .flatMap(([name, addresses = []]) => addresses.map((each) => ({ ...each, name })))
    .filter(
      ({ internal, family, scopeid }) => !internal && !scopeid && (family === 'IPv4' || listening === '::'),
    );
  const rank = ({ name, family }: (typeof candidates)[number]) =>
    (gids.some((gid) => gid.netdev === name) ? 0 : 2) + (family === 'IPv4' ? 0 : 1);
  const [best = '127.0.0.1', ...others] = candidates
    .sort((one, other) => rank(one) - rank(other))
    .map(({ address }) => address);
  return [best, ...others];
}
