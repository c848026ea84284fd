import {
  integer,
  listOf,
  matching,
  oneOf,
  optional,
  printableText as text,
  shape,
  type Check,
} from '../common/schema.js';

// How an offer describes a port. The optional fields are those that wire version 1 lacks.

/** The most ports in an offer. */
export const MAX_PORTS = 64;
/** The most GIDs that are offered for a port. */
export const MAX_GIDS = 16;
/** The most partitions that are offered for a port. */
export const MAX_PARTITIONS = 16;

/** One of a port's addresses. */
export interface OfferedGid {
  index: number;
  /** 32 hexadecimal digits. */
  gid: string;
  type: 'ib' | 'roce-v1' | 'roce-v2';
  /** Leading bits that name its subnet. */
  prefix: number;
  /** Whether it is this end's address on the TCP socket. */
  socket: boolean;
  /** Whether it belongs to another network namespace, such as a neighbouring pod's. */
  foreign?: boolean | undefined;
}

/** An active port. */
export interface OfferedPort {
  device: string;
  port: number;
  mtu: number;
  lid: number;
  /** 0 if the driver does not say. */
  maxMessageSize: number;
  gids: OfferedGid[];
  /** In Mb/s. */
  rate?: number | undefined;
  /** Whether it is on a NUMA node where the process may not run. */
  far?: boolean | undefined;
  /** How many of the context's connections use it. */
  links?: number | undefined;
  /** Whether its packets must carry a global route header. */
  needsGlobalRoute?: boolean | undefined;
  /** Entries of its InfiniBand partition table. */
  partitions?: { index: number; key: number }[] | undefined;
}

const flag = oneOf(true, false);

/** Checks a port that the peer offers. */
export const offeredPort: Check<OfferedPort> = shape({
  device: text,
  port: integer(1, 255),
  mtu: oneOf<number>(256, 512, 1024, 2048, 4096),
  lid: integer(0, 0xffff),
  maxMessageSize: (value, name) => (value === 0 ? 0 : integer(4096)(value, name)),
  gids: listOf(
    shape({
      index: integer(0, 255),
      gid: matching(/^[0-9a-f]{32}$/),
      type: oneOf('ib', 'roce-v1', 'roce-v2'),
      prefix: integer(0, 128),
      socket: flag,
      foreign: optional(flag),
    }),
    MAX_GIDS,
  ),
  rate: optional(integer(0)),
  far: optional(flag),
  links: optional(integer(0)),
  needsGlobalRoute: optional(flag),
  partitions: optional(listOf(shape({ index: integer(0, 0xffff), key: integer(1, 0xffff) }), MAX_PARTITIONS)),
});
