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
import { MAX_ID, TIME_LIMIT } from './file-table.js';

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
export const FILES_LISTED_AHEAD = 4096;
/** Files in one `bundle`. */
export const MAX_BUNDLED = 256;
/** Numbers in one `skip` or `wants` record. */
export const MAX_NUMBERS = 512;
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

/** Bytes that came beside the records, not in them. */
const rawBytes: Check<Buffer> = (value, field) => {
  if (!Buffer.isBuffer(value)) throw protocolError(`its ${field} is missing`);
  return value;
};

/** Names that are separated by slashes. */
const components: Check<Buffer> = (value, field) => {
  const names = rawBytes(value, field);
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
const time = numberWithin(TIME_LIMIT);
const id = integer(0, MAX_ID);
const attributes = { mode: integer(0, 0o7777), modified: time, user: id, group: id };
const entry = { name: component, ...attributes };
const type = oneOf('file', 'folder', 'link');
const countByType = shape({ file: count, folder: count, link: count });
const fileNumbers = listOf(count, MAX_NUMBERS);
const digits = matching(/^\d{1,20}$/);

const RECORDS = {
  // The listing.
  begin: shape({
    /** What the transfer holds, where that decides what the destination's path means. */
    holds: oneOf('nothing', 'file', 'stream', 'empty folder', 'more'),
    /** Set where a folder's contents are copied, so that the destination stands for that folder. */
    top: optional(shape({ ...attributes, isImplied: flag })),
    /** The tree is listed twice, and first only for what to delete. */
    surveys: flag,
  }),
  /** Asks for a `marked`, which shows whether a folder that the sender sees is the destination. */
  mark: shape({}),
  /**
   * A source lies at `path` in the destination, or is that itself. With `isItself`, that is where it would be copied
   * to. Or else `folder` is the identity or fingerprint of a source, wherever it lies.
   */
  guard: shape({ path: optional(pathBytes), isItself: flag, folder: optional(anyText) }),
  /** Ends the first of two listings. */
  surveyed: shape({ isComplete: oneOf(true, false) }),
  /** Comes before the first entry that has this id. */
  owner: shape({ of: oneOf('user', 'group'), id, name: anyText }),
  /** One that `isImplied` is not listed in full, so nothing in it is deleted. */
  folder: shape({ ...entry, isImplied: flag }),
  leave: shape({}),
  /** The names of one file have the same `linkGroup`. It also begins a file's content. */
  file: shape({
    ...entry,
    size: count,
    changed: time,
    inode: optional(numberWithin(2 ** 65)),
    isStream: flag,
    linkGroup: optional(count),
  }),
  /** Short for a `file` record for each. See `FileRun`. */
  files: shape({ names: components, facts: rawBytes }),
  /** `referent` is the fingerprint of what it leads to at the sender. */
  link: shape({ ...entry, target: pathBytes, referent: optional(anyText) }),
  /** One that an option left out has its `type` and `size`, and counts as listed. */
  omitted: shape({ name: component, type: optional(type), size: optional(count) }),
  done: shape({}),

  // The replies.
  ready: shape({
    bootId: anyText,
    host: anyText,
    /** The destination's real path and ctime, and the inodes on that path from the root down. */
    path: optional(pathBytes),
    changed: optional(time),
    inodes: listOf(digits, LONGEST_PATH),
    /** The destination's `identityOf`. */
    folder: anyText,
  }),
  /** The name of a file that is in the destination until the next record. Unset if none could be made. */
  marked: shape({ name: optional(component) }),
  /** Stretches of files that are not wanted: the first number of each, and then how many it has. */
  skip: shape({ ranges: fileNumbers }),
  /** Short for a `want` without conditions for each. */
  wants: shape({ fileNumbers }),
  want: shape({ fileNumber: count, unlessSum: optional(sha256), compareOnly: flag, resumes: flag }),
  unwanted: shape({ fileNumber: count }),
  sum: shape({ sum: optional(sha256) }),
  /** This file or link is on the disk under its name, so its source may go. Not if it has this `fingerprint`, though. */
  stored: shape({ path: pathBytes, fingerprint: optional(anyText) }),
  /** Something that the receiver did, or in a dry run would do. */
  change: shape({
    /** 'link' makes a hard link, and 'touch' sets only attributes. */
    action: oneOf('copy', 'delete', 'link', 'touch'),
    type,
    path: pathBytes,
    isNew: flag,
    /** In the letters of rsync's --itemize-changes. */
    differs: optional(matching(/^c?s?[tT]?p?o?g?$/)),
    target: optional(pathBytes),
  }),
  arrived: shape({
    ...{ files: count, bytes: count, folders: count, links: count, identical: count },
    ...{ listed: countByType, listedBytes: count, created: countByType, removed: countByType },
    deleted: optional(count),
  }),

  // The content.
  /** Answers several `want`s with whole small files, whose bytes follow as one piece. */
  bundle: shape({ facts: base64Bytes }),
  data: shape({ length: integer(1, MAX_CONTENT) }),
  /** Stands for a `data`, whose bytes the receiver has from its `Relay`. */
  relayed: shape({ length: pieceLength }),
  hole: shape({ length: pieceLength }),
  keep: shape({ length: pieceLength }),
  whole: shape({}),
  abandoned: shape({}),
  same: shape({}),
  differs: shape({}),
  totals: shape({ files: count, bytes: count }),

  // On any stream.
  problem: shape({
    outcome: oneOf('kept', 'skipped', 'vanished', 'failed'),
    path: pathBytes,
    reason: anyText,
  }),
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

export type EntryType = TransferRecord<'change'>['type'];

/** The mode, time and owners of a file, link or folder. */
export type Attributes = Pick<TransferRecord<'folder'>, 'mode' | 'modified' | 'user' | 'group'>;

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
  return { kind: 'problem', outcome, path: fitPath(path), reason };
}

/** A path, cut to what a record holds. */
export const fitPath = (path: Buffer): Buffer => path.subarray(0, LONGEST_PATH);
