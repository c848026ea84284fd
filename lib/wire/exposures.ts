import {
  MAX_TEXT,
  anyText,
  integer,
  listOf,
  matching,
  optional,
  parseJson,
  shape,
  type Check,
} from '../common/schema.js';

// The requests of the exposures channel, and their replies. docs/internals/reads.md describes them.

/** Exposed memory is published and verified in blocks of this many bytes. */
export const BLOCK_SIZE = 4096;
/** A block's entry in the table: its checksum, and a count of its publications, so that no entry ever comes back. */
export const ENTRY_SIZE = 12;
/** The longest name of an exposure. */
export const MAX_NAME_LENGTH = MAX_TEXT;
/** Identities are below this, so that a number holds one exactly. */
export const IDENTITIES = 2 ** 48;
/** The highest address or offset: half of what a number holds, so that the two add up exactly. */
export const MAX_POSITION = 2 ** 52;
/** The most blocks that the ranges of one `fetch` may touch. */
export const MAX_FETCH_BLOCKS = 256;
/** The most regions that one exposure may be registered in. */
export const MAX_REGIONS = 65_536;
/** The most bytes in a request. */
export const MAX_QUESTION_SIZE = 16 * 1024;
/** The most bytes in a reply that is JSON. */
export const MAX_ANSWER_SIZE = 1024 + 11 * MAX_REGIONS;

/** The tag of each request. */
export const ExposureMethod = { open: 1, locate: 2, join: 3, fetch: 4 } as const;

/** The last byte of the reply to a `fetch`. With the first two, the ranges' bytes come before it. */
export const FetchStatus = { ok: 0, repaired: 1, changed: 2, closed: 3 } as const;

const identity = integer(0, IDENTITIES - 1);
const key = integer(0, 2 ** 32 - 1);
const position = integer(0, MAX_POSITION);

const pairEnd = shape({
  number: integer(0, 2 ** 24 - 1),
  sequence: integer(0, 2 ** 24 - 1),
  depth: integer(1, 255),
});

const keys = shape({
  generation: integer(0),
  address: position,
  regionSize: integer(BLOCK_SIZE, 2 ** 40),
  regionKeys: listOf(key, MAX_REGIONS),
  tableAddress: position,
  tableKey: key,
});

const suspect = shape({ generation: integer(0), block: position, entry: matching(/^[0-9a-f]{24}$/) });

/** One end of a read pair. `depth` is how many reads may be under way at once. */
export type PairEnd = ReturnType<typeof pairEnd>;
/** Where one device finds an exposure and its table. `generation` tells one registration from the next. */
export type RemoteKeys = ReturnType<typeof keys>;
/** A block that did not match the entry that was read before it. */
export type Suspect = ReturnType<typeof suspect>;

/** What a reader sends. */
export const QUESTIONS = {
  open: shape({ name: anyText }),
  locate: shape({ identity }),
  join: shape({ epoch: integer(0), pair: pairEnd }),
  fetch: shape({
    identity,
    ranges: listOf(shape({ offset: position, length: integer(1) }), MAX_FETCH_BLOCKS),
    suspect: optional(suspect),
  }),
};

/** What an owner replies. A field is left out when there is no such thing. */
export const ANSWERS = {
  open: shape({
    exposure: optional(shape({ identity, size: position })),
    forbidden: optional(integer(1, 1)),
  }),
  locate: shape({ epoch: optional(integer(0)), keys: optional(keys), closed: optional(integer(1, 1)) }),
  join: shape({ pair: optional(pairEnd) }),
};

/** The fields of a request. */
export type Question<Method extends keyof typeof QUESTIONS> = ReturnType<(typeof QUESTIONS)[Method]>;
/** The fields of a reply. */
export type Answer<Method extends keyof typeof ANSWERS> = ReturnType<(typeof ANSWERS)[Method]>;

/** The bytes of a request, or of a reply that is JSON. */
export function encodeFields(fields: object): Buffer {
  return Buffer.from(JSON.stringify(fields));
}

/** Throws ERR_RDMA_PROTOCOL if the bytes are not such fields. */
export function decodeFields<Fields>(check: Check<Fields>, bytes: Buffer, name: string): Fields {
  return check(parseJson(bytes), name);
}

/** The index of the block that holds this offset. */
export function blockOf(offset: number): number {
  return Math.floor(offset / BLOCK_SIZE);
}

/** How many blocks begin before this offset. */
export function blocksBefore(offset: number): number {
  return Math.ceil(offset / BLOCK_SIZE);
}
