import { integer, listOf, matching, oneOf, printableText as text, shape } from '../common/schema.js';

// How an offer describes a port.

/** The most ports in an offer. */
export const MAX_PORTS = 64;
/** The most GIDs that are offered for a port. */
export const MAX_GIDS = 16;
/** The most partitions that are offered for a port. */
export const MAX_PARTITIONS = 16;

const flag = oneOf(true, false);

const offeredGid = shape({
  index: integer(0, 255),
  /** 32 hexadecimal digits. */
  gid: matching(/^[0-9a-f]{32}$/),
  type: oneOf('ib', 'roce-v1', 'roce-v2'),
  /** Leading bits that name its subnet. */
  prefix: integer(0, 128),
  /** Whether it is this end's address on the TCP socket. */
  socket: flag,
  /** Whether it belongs to another network namespace, such as a neighbouring pod's. */
  foreign: flag,
});

/** Checks a port that the peer offers. */
export const offeredPort = shape({
  device: text,
  port: integer(1, 255),
  mtu: oneOf<number>(256, 512, 1024, 2048, 4096),
  lid: integer(0, 0xffff),
  maxMessageSize: integer(4096),
  gids: listOf(offeredGid, MAX_GIDS),
  /** In Mb/s. */
  rate: integer(0),
  /** Whether it is on a NUMA node where the process may not run. */
  far: flag,
  /** How many of the context's connections use it. */
  links: integer(0),
  /** Whether its packets must carry a global route header. */
  needsGlobalRoute: flag,
  /** Entries of its InfiniBand partition table. RoCE has none. */
  partitions: listOf(shape({ index: integer(0, 0xffff), key: integer(1, 0xffff) }), MAX_PARTITIONS),
});

/** One of a port's addresses. */
export type OfferedGid = ReturnType<typeof offeredGid>;

/** An active port. */
export type OfferedPort = ReturnType<typeof offeredPort>;
