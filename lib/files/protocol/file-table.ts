import { endianness } from 'node:os';
import { protocolError } from '../../api/errors.js';

/** What is known of a regular file. Times are in microseconds since 1970. */
export interface FileFacts {
  size: number;
  mode: number;
  modified: number;
  user: number;
  group: number;
  /** Its ctime. Nobody can set that, so it shows how fine the file system's times are. */
  changed: number;
  /** Rounded, if it is over 2^53. */
  inode?: number | undefined;
}

/** As in native/files/file_batches.cpp. */
const Cell = { size: 0, mode: 1, modified: 2, user: 3, group: 4, changed: 5, links: 6, inode: 7 } as const;
const CELLS = 8;

/** Bytes that a file takes in a table. */
const ROW_SIZE = CELLS * Float64Array.BYTES_PER_ELEMENT;
/** The size that the addon gives where nothing at all has the name. */
const ABSENT = -2;
/** A time is less than this far from 1970. */
export const TIME_LIMIT = 1e22;
export const MAX_ID = 2 ** 32 - 1;

const littleEndian = (bytes: Buffer) => (endianness() === 'LE' ? bytes : Buffer.from(bytes).swap64());
const isWithin = (value: number, max: number) => Number.isInteger(value) && value >= 0 && value <= max;

/**
 * The facts of many files, as the addon and the wire have them, so that a file costs no object on its way from
 * the sender's `stat` to the receiver's `rename`. A negative size marks a row with no regular file.
 */
export class FileTable {
  readonly cells: Float64Array;

  constructor(cells: Float64Array) {
    this.cells = cells;
  }

  static ofLength(length: number): FileTable {
    return new FileTable(new Float64Array(length * CELLS));
  }

  static of(files: readonly FileFacts[]): FileTable {
    const table = FileTable.ofLength(files.length);
    files.forEach(({ size, mode, modified, user, group, changed, inode = 0 }, row) => {
      table.cells.set([size, mode, modified, user, group, changed, 1, inode], row * CELLS);
    });
    return table;
  }

  /** The reverse of `toBytes`, for a table of at most `maxRows` that a peer has sent. Throws ERR_RDMA_PROTOCOL. */
  static fromBytes(bytes: Buffer, maxRows: number): FileTable {
    if (bytes.length % ROW_SIZE !== 0 || bytes.length > maxRows * ROW_SIZE)
      throw protocolError(`it sent ${bytes.length} bytes of facts about files`);
    const table = new FileTable(new Float64Array(new Uint8Array(littleEndian(bytes)).buffer));
    for (let row = 0; row < table.length; row++) {
      const isSound =
        isWithin(table.sizeAt(row), Number.MAX_SAFE_INTEGER) &&
        isWithin(table.modeAt(row), 0o7777) &&
        Math.abs(table.modifiedAt(row)) < TIME_LIMIT &&
        isWithin(table.userAt(row), MAX_ID) &&
        isWithin(table.groupAt(row), MAX_ID);
      if (!isSound) throw protocolError("a file's size, mode, time or owner is out of range");
    }
    return table;
  }

  get length(): number {
    return this.cells.length / CELLS;
  }

  /** The rows from `start` up to `end`, which share this table's memory. */
  slice(start: number, end: number): FileTable {
    return new FileTable(this.cells.subarray(start * CELLS, end * CELLS));
  }

  /** Puts `other` in place of the rows from `row` on. */
  put(row: number, other: FileTable): void {
    this.cells.set(other.cells, row * CELLS);
  }

  /** The rows from `start` up to `end`, as little-endian doubles. */
  toBytes(start: number, end: number): Buffer {
    const { buffer, byteOffset } = this.cells;
    return littleEndian(Buffer.from(buffer, byteOffset + start * ROW_SIZE, (end - start) * ROW_SIZE));
  }

  has(row: number): boolean {
    return this.sizeAt(row) >= 0;
  }

  isAbsent(row: number): boolean {
    return this.sizeAt(row) === ABSENT;
  }

  sizeAt(row: number): number {
    return this.#cell(row, Cell.size);
  }

  setSize(row: number, size: number): void {
    this.cells[row * CELLS + Cell.size] = size;
  }

  modeAt(row: number): number {
    return this.#cell(row, Cell.mode);
  }

  modifiedAt(row: number): number {
    return this.#cell(row, Cell.modified);
  }

  userAt(row: number): number {
    return this.#cell(row, Cell.user);
  }

  groupAt(row: number): number {
    return this.#cell(row, Cell.group);
  }

  /** How many names the file has. */
  linksAt(row: number): number {
    return this.#cell(row, Cell.links);
  }

  at(row: number): FileFacts {
    return {
      size: this.sizeAt(row),
      mode: this.modeAt(row),
      modified: this.modifiedAt(row),
      user: this.userAt(row),
      group: this.groupAt(row),
      changed: this.#cell(row, Cell.changed),
      inode: this.#cell(row, Cell.inode),
    };
  }

  setAttributes(row: number, { mode, modified, user, group }: Omit<FileFacts, 'size' | 'changed'>): void {
    const { cells } = this;
    const at = row * CELLS;
    cells[at + Cell.mode] = mode;
    cells[at + Cell.modified] = modified;
    cells[at + Cell.user] = user;
    cells[at + Cell.group] = group;
  }

  /** The bytes of all its files. */
  totalSize(): number {
    let total = 0;
    for (let row = 0; row < this.length; row++) total += this.sizeAt(row);
    return total;
  }

  #cell(row: number, cell: number): number {
    return this.cells[row * CELLS + cell] ?? -1;
  }
}
