import { protocolError } from '../errors.js';
import { type Fields, bytesField, choiceField, decodeJson, integerField, textField } from './json-message.js';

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

function pathField(fields: Fields, key: string): Buffer {
  const path = bytesField(fields, key);
  if (path.length === 0 || path.length > LONGEST_PATH || path.includes(0)) {
    throw protocolError(`"${key}" is empty, holds a NUL or is over ${LONGEST_PATH} bytes long`);
  }
  return path;
}

function timeField(fields: Fields, key: string): number {
  const value = fields[key];
  if (typeof value === 'number' && Math.abs(value) < 1e22) return value;
  throw protocolError(`"${key}" is not a time`);
}

function attributesOf(fields: Fields): Attributes {
  const name = pathField(fields, 'name');
  if (/^\.\.?$|\//.test(name.toString('latin1'))) {
    throw protocolError(`the name "${name.toString()}" could lead outside its folder`);
  }
  return {
    name,
    mode: integerField(fields, 'mode', 0o7777) & KEPT_MODE_BITS,
    accessed: timeField(fields, 'accessed'),
    modified: timeField(fields, 'modified'),
  };
}

export function decodeRecord(data: Buffer): TransferRecord {
  const fields = decodeJson(data);
  const count = (key: string) => integerField(fields, key);
  const { kind } = fields;
  switch (kind) {
    case 'file':
      return { kind, ...attributesOf(fields), size: count('size') };
    case 'link':
      return { kind, ...attributesOf(fields), target: pathField(fields, 'target') };
    case 'folder':
      return { kind, ...attributesOf(fields) };
    case 'problem':
      return {
        kind,
        outcome: choiceField(fields, 'outcome', ['kept', 'skipped', 'failed'] as const),
        path: pathField(fields, 'path'),
        reason: textField(fields, 'reason').slice(0, LONGEST_REASON),
      };
    case 'whole':
    case 'abandoned':
    case 'leave':
    case 'done':
      return { kind };
    case 'totals':
      return { kind, files: count('files'), bytes: count('bytes') };
    case 'ready':
      return { kind, bootId: textField(fields, 'bootId'), folder: textField(fields, 'folder') };
    case 'unwanted':
      return { kind, fileNumber: count('fileNumber') };
    case 'arrived':
      return {
        kind,
        files: count('files'),
        bytes: count('bytes'),
        folders: count('folders'),
        links: count('links'),
        identical: count('identical'),
      };
    default:
      throw protocolError('a message is not a record of the file protocol');
  }
}

export function outOfTurn({ kind }: TransferRecord): Error {
  return protocolError(`"${kind}" came out of turn`);
}

export function problem(outcome: Problem['outcome'], path: Buffer, reason: string): ProblemRecord {
  return { kind: 'problem', outcome, path: path.subarray(0, LONGEST_PATH), reason };
}
