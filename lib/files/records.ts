import {
  type Check,
  anyText,
  base64Bytes,
  integer,
  numberWithin,
  oneOf,
  parseJson,
  shape,
} from '../common/schema.js';
import { protocolError } from '../errors.js';

export const FILE_PROTOCOL = { protocol: 'pindown-files', version: 1 } as const;

/** A stop has a tag of its own, so that it overtakes whatever is queued. */
export const Tag = { record: 0, content: 1, stop: 2 } as const;

/** Every piece of a file's content but the last has this size. */
export const PIECE_SIZE = 1024 * 1024;
/** With the library's own pool, this many pieces stay registered under 8 MiB of memlock. */
export const PIECES_IN_FLIGHT = 4;
/** Files up to this size are held in memory, so that many can be read or written at once. */
export const SMALL_FILE = 256 * 1024;
/** The receiver holds a descriptor for each level. */
export const DEEPEST_FOLDER = 512;
/** Everything but setuid and setgid. */
export const KEPT_MODE_BITS = 0o1777;
export const LONGEST_PATH = 4095;
export const LONGEST_REASON = 1000;
export const LARGEST_RECORD = 16 * 1024;

export interface Attributes {
  name: Buffer;
  mode: number;
  /** Microseconds since 1970. */
  accessed: number;
  modified: number;
}

export interface Totals {
  files: number;
  bytes: number;
}

/** What the receiver has put in place, and how many files and links it found there already. */
export interface Arrived extends Totals {
  folders: number;
  links: number;
  identical: number;
}

export interface Problem {
  outcome: 'kept' | 'skipped' | 'failed';
  path: Buffer;
  reason: string;
}

export type FileRecord = { kind: 'file'; size: number } & Attributes;
export type LinkRecord = { kind: 'link'; target: Buffer } & Attributes;
export type FolderRecord = { kind: 'folder' } & Attributes;
export type ProblemRecord = { kind: 'problem' } & Problem;

/**
 * Once the receiver is `ready`, the sender walks its tree in order: `folder` descends and `leave` returns,
 * so a name is always one component. A `file` is followed by its content, then by `whole` or `abandoned`.
 * The receiver may say that the rest of a file is `unwanted`, and answers `done` with `arrived`.
 */
export type TransferRecord =
  | FileRecord
  | LinkRecord
  | FolderRecord
  | ProblemRecord
  | { kind: 'whole' | 'abandoned' | 'leave' | 'done' }
  | ({ kind: 'totals' } & Totals)
  | { kind: 'ready'; bootId: string; folder: string }
  | { kind: 'unwanted'; fileNumber: number }
  | ({ kind: 'arrived' } & Arrived);

const pathBytes: Check<Buffer> = (value, field) => {
  const path = base64Bytes(value, field);
  if (path.length === 0 || path.length > LONGEST_PATH || path.includes(0)) {
    throw protocolError(`its ${field} is empty, holds a NUL or is over ${LONGEST_PATH} bytes long`);
  }
  return path;
};

const component: Check<Buffer> = (value, field) => {
  const name = pathBytes(value, field);
  if (/^\.\.?$|\//.test(name.toString('latin1'))) {
    throw protocolError(`the name "${name.toString()}" could lead outside its folder`);
  }
  return name;
};

const count = integer(0);
const time = numberWithin(1e22);
const mode: Check<number> = (value, field) => integer(0, 0o7777)(value, field) & KEPT_MODE_BITS;
const attributes = { name: component, mode, accessed: time, modified: time };

const RECORDS = {
  file: shape({ ...attributes, size: count }),
  link: shape({ ...attributes, target: pathBytes }),
  folder: shape(attributes),
  problem: shape({ outcome: oneOf('kept', 'skipped', 'failed'), path: pathBytes, reason: anyText }),
  whole: shape({}),
  abandoned: shape({}),
  leave: shape({}),
  done: shape({}),
  totals: shape({ files: count, bytes: count }),
  ready: shape({ bootId: anyText, folder: anyText }),
  unwanted: shape({ fileNumber: count }),
  arrived: shape({ files: count, bytes: count, folders: count, links: count, identical: count }),
};
const kindOf = shape({ kind: oneOf(...(Object.keys(RECORDS) as (keyof typeof RECORDS)[])) });

export function decodeRecord(data: Buffer): TransferRecord {
  const value = parseJson(data);
  const { kind } = kindOf(value, 'record');
  return { ...RECORDS[kind](value, kind), kind } as TransferRecord;
}

export function outOfTurn({ kind }: TransferRecord): Error {
  return protocolError(`"${kind}" came out of turn`);
}

export function problem(outcome: Problem['outcome'], path: Buffer, reason: string): ProblemRecord {
  return { kind: 'problem', outcome, path: path.subarray(0, LONGEST_PATH), reason };
}
