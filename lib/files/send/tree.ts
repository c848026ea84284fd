import type { Readable } from 'node:stream';
import { asLatin1 } from '../fs/file-system.js';
import type { CopyOptions } from '../options.js';
import { FileTable } from '../protocol/file-table.js';
import type { TransferRecord } from '../protocol/records.js';
import type { SourceFolder } from './source-folder.js';
import type { SourcePath } from './sources.js';

/** Regular files of one folder. */
export interface Files {
  /** In Latin-1. */
  names: readonly string[];
  table: FileTable;
}

/** What a walk meets. */
export interface Found {
  /** What to tell the receiver. */
  record: TransferRecord<'file' | 'files' | 'link' | 'folder' | 'leave' | 'omitted' | 'problem'>;
  /** Where a file or link is at the sender. */
  folder?: SourceFolder | undefined;
  /** What a `files` record holds. */
  files?: Files;
  /** Set where the content is to come from a pipe. */
  stream?: Readable | undefined;
}

/** The regular files that an entry of a walk stands for, if any. */
export function filesOf({ record, files }: Found): Files | undefined {
  return record.kind === 'file' ? { names: [asLatin1(record.name)], table: FileTable.of([record]) } : files;
}

/** Whether a folder's identity is that of the one being received into. Copying that into itself would never end. */
export type DestinationTest = (identity: string) => boolean;

/** What a transfer copies. Several transfers may walk it at once. */
export interface Tree {
  readonly sources: Iterable<SourcePath>;
  readonly options: CopyOptions;
  /** Whether a walk may come to one file by several paths. */
  readonly mayRepeat: boolean;
  outline(): Promise<TransferRecord<'begin'>>;
  /** Yields the entries depth first, in order of name, a few at a time. */
  walk(isDestination: DestinationTest): AsyncIterable<Found[]> | Iterable<Found[]>;
}

/** One file whose content comes from a pipe, and whose size is known only at its end. */
export function streamTree(stream: Readable, options: CopyOptions): Tree {
  const now = Date.now() * 1000;
  const record = {
    ...{ name: Buffer.from('-'), size: 0, mode: 0o666 & ~process.umask(), modified: now, changed: now },
    ...{ user: process.geteuid?.() ?? 0, group: process.getegid?.() ?? 0 },
  };
  return {
    sources: [],
    options,
    mayRepeat: false,
    outline: async () => ({ kind: 'begin', holds: 'stream' }),
    walk: () => [[{ record: { kind: 'file', ...record, isStream: true }, stream }]],
  };
}
