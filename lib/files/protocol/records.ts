import {
  type Check,
  anyText,
  base64Bytes,
  integer,
  listOf,
  matching,
  numberWithin,
  oneOf,
  optional,
  shape,
} from '../../common/schema.js';
import { protocolError } from '../../api/errors.js';

// The records of the file protocol. docs/internals/file-protocol.md gives their order and framing.

export const FILE_PROTOCOL = 'pindown-files';

/** Each record stream has a message tag. A stop has its own, so that it overtakes whatever is queued. */
export const Tag = { replies: 0, content: 1, stop: 2, listing: 3 } as const;

/** Files are compared in pieces of this size. */
export const PIECE_SIZE = 1024 * 1024;
/** The most content in a message. Each message wakes both ends several times, whatever its size. */
export const MAX_CONTENT = 8 * PIECE_SIZE;
/** Files up to this size are held in memory, so that many can be read or written at once. */
export const SMALL_FILE = 256 * 1024;
/** Files that may be listed ahead of their content. */
export const FILES_LISTED_AHEAD = 2048;
/** Files in one `bundle`. */
export const MAX_BUNDLED = 32;
/** Files that one `skip` or `wants` record may name. */
export const MAX_SKIPS = 512;
/** The receiver holds a descriptor for each level. */
export const DEEPEST_FOLDER = 512;
/** Everything but setuid and setgid. */
export const KEPT_MODE_BITS = 0o1777;

const LONGEST_PATH = 4095;
const [DOT, SLASH] = [0x2e, 0x2f];

const pathBytes: Check<Buffer> = (value, field) => {
  const path = base64Bytes(value, field);
  if (path.length === 0 || path.length > LONGEST_PATH || path.includes(0)) {
    throw protocolError(`its ${field} is empty, holds a NUL or is over ${LONGEST_PATH} bytes long`);
  }
  return path;
};

const component: Check<Buffer> = (value, field) => {
  const name = pathBytes(value, field);
  if (name.includes(SLASH) || (name.length <= 2 && name.every((byte) => byte === DOT))) {
    throw protocolError(`the name "${name.toString()}" could lead outside its folder`);
  }
  return name;
};

/** Names that are separated by slashes. */
const components: Check<Buffer> = (value, field) => {
  const names = base64Bytes(value, field);
  if (/\0|(?:^|\/)(?:\.{0,2}(?:\/|$)|[^/]{4096})/.test(names.toString('latin1')))
    throw protocolError(
      `one of its ${field} is empty or too long, holds a NUL or could lead outside its folder`,
    );
  return names;
};

const count = integer(0);
const flag = optional(oneOf(true, false));
const pieceLength = integer(1, PIECE_SIZE);
const sha256 = matching(/^[\w+/]{43}=$/);
/** Microseconds since 1970. */
const time = numberWithin(1e22);
const modeAndTimes = { mode: integer(0, 0o7777), accessed: time, modified: time };
const entry = { name: component, ...modeAndTimes };

/** Checks what a `files` record says of one file. */
export const checkFacts = shape({ size: count, ...modeAndTimes });

const RECORDS = {
  file: shape({ ...entry, size: count, isStream: flag }),
  link: shape({ ...entry, target: pathBytes }),
  folder: shape(entry),
  leave: shape({}),
  whole: shape({}),
  abandoned: shape({}),
  done: shape({}),
  totals: shape({ files: count, bytes: count }),
  problem: shape({ outcome: oneOf('kept', 'skipped', 'failed'), path: pathBytes, reason: anyText }),
  ready: shape({ bootId: anyText, host: anyText, folder: anyText }),
  unwanted: shape({ fileNumber: count }),
  arrived: shape({
    ...{ files: count, bytes: count, folders: count, links: count, identical: count },
    deleted: optional(count),
  }),
  begin: shape({
    /** What the transfer holds, where that decides what the destination's path means. */
    holds: oneOf('nothing', 'file', 'stream', 'empty folder', 'more'),
    /** Set where a folder's contents are copied, so that the destination stands for that folder. */
    top: optional(shape(modeAndTimes)),
  }),
  /** Short for a `file` record for each. See `FileRun`. */
  files: shape({ names: components, facts: base64Bytes }),
  omitted: shape({ name: component }),
  skip: shape({ fileNumbers: listOf(count, MAX_SKIPS) }),
  /** Short for a `want` without conditions for each. */
  wants: shape({ fileNumbers: listOf(count, MAX_SKIPS) }),
  want: shape({ fileNumber: count, unlessSum: optional(sha256), compareOnly: flag, resumes: flag }),
  /** Answers several `want`s with whole small files, whose bytes follow as one piece. */
  bundle: shape({ facts: base64Bytes }),
  same: shape({}),
  differs: shape({}),
  data: shape({ length: integer(1, MAX_CONTENT) }),
  hole: shape({ length: pieceLength }),
  keep: shape({ length: pieceLength }),
  sum: shape({ sum: optional(sha256) }),
  change: shape({ action: oneOf('copy', 'delete'), path: pathBytes }),
  warning: shape({ text: anyText }),
};

type Kind = keyof typeof RECORDS;
type OmitUndefined<Fields> = {
  [Key in keyof Fields as undefined extends Fields[Key] ? never : Key]: Fields[Key];
} & Partial<Fields>;

/** A record of the given kind, or of any. */
export type TransferRecord<Of extends Kind = Kind> = Of extends unknown
  ? { kind: Of } & OmitUndefined<ReturnType<(typeof RECORDS)[Of]>>
  : never;

/** The mode and times of a file, link or folder. */
export type Attributes = Pick<TransferRecord<'folder'>, 'mode' | 'accessed' | 'modified'>;

/** A stretch of a file: its bytes, a hole, or what the receiver's partial file holds already. */
export type FilePiece = Buffer | TransferRecord<'hole' | 'keep'>;

const kindOf = oneOf(...(Object.keys(RECORDS) as Kind[]));

/** Checks a record that a peer has sent. Throws ERR_RDMA_PROTOCOL. */
export function checkRecord(value: unknown): TransferRecord {
  const kind = kindOf((value as { kind?: unknown } | null)?.kind, 'record.kind');
  const record: Record<string, unknown> = RECORDS[kind](value, kind);
  record.kind = kind;
  return record as TransferRecord;
}

/** The error for a record, or for content, that may not come where it did. */
export function outOfTurn(item: TransferRecord | Buffer): Error {
  return protocolError(
    Buffer.isBuffer(item) ? 'content came outside a file' : `"${item.kind}" came out of turn`,
  );
}

/** A fault of one entry, which the rest of the transfer survives. */
export function problem(
  outcome: TransferRecord<'problem'>['outcome'],
  path: Buffer,
  reason: string,
): TransferRecord<'problem'> {
  return { kind: 'problem', outcome, path: path.subarray(0, LONGEST_PATH), reason };
}

/** Something that the receiver did, or in a dry run would do. */
export function change(action: TransferRecord<'change'>['action'], path: Buffer): TransferRecord<'change'> {
  return { kind: 'change', action, path: path.subarray(0, LONGEST_PATH) };
}
