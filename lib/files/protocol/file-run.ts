import { protocolError } from '../../api/errors.js';
import { asLatin1, fromLatin1 } from '../fs/file-system.js';
import { FileTable } from './file-table.js';
import type { TransferRecord } from './records.js';

/** Files in a run, and bytes of their names. These keep its record within a message. */
export const LONGEST_RUN = { files: 256, names: 9_000 } as const;

/** Regular files of one folder, listed by one `files` record. */
export class FileRun {
  /** In Latin-1. */
  readonly names: readonly string[];
  readonly table: FileTable;

  /** Throws ERR_RDMA_PROTOCOL. */
  constructor({ names, facts }: TransferRecord<'files'>) {
    this.names = asLatin1(names).split('/');
    this.table = FileTable.fromBytes(facts, LONGEST_RUN.files);
    if (this.table.length !== this.names.length)
      throw protocolError(`it listed ${this.names.length} files with ${facts.length} bytes of facts`);
  }

  /** The record for `names`, whose facts are the rows of `table` from `start` on. */
  static record(names: readonly string[], table: FileTable, start: number): TransferRecord<'files'> {
    return {
      kind: 'files',
      names: fromLatin1(names.join('/')),
      facts: table.toBytes(start, start + names.length),
    };
  }
}
