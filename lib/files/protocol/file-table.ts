import { endianness } from 'node:os';
import { protocolError } from '../../api/errors.js';

/** What is known of a regular file. Times are in microseconds since 1970. */
export interface FileFacts {
  size: number;
  mode: number;
  accessed: number;
  modified: number;
}

const Cell = { size: 0, mode: 1, accessed: 2, modified: 3, cells: 4 } as const;

/** Bytes that a file takes in a table. */
const ROW_SIZE = Cell.cells * Float64Array.BYTES_PER_ELEMENT;
/** The size that the addon gives where nothing at all has the name. */
const ABSENT = -2;

const littleEndian = (bytes: Buffer) => (endianness() === 'LE' ? bytes : Buffer.from(bytes).swap64());

/**
 * The facts of many files, as the addon and the wire have them. A file that is up to date then costs no object.
 * A negative size marks a row with no regular file.
 */
export class FileTable {
  readonly cells: Float64Array;

  constructor(cells: Float64Array) {
    this.cells = cells;
  }

  static ofLength(length: number): FileTable {
    return new FileTable(new Float64Array(length * Cell.cells));
  }

  static of(files: readonly FileFacts[]): FileTable {
    const table = FileTable.ofLength(files.length);
    files.forEach(({ size, mode, accessed, modified }, row) => {
      table.cells.set([size, mode, accessed, modified], row * Cell.cells);
    });
    return table;
  }

  /** The reverse of `toBytes`. It checks only that the rows are whole, and at most `maxRows`. */
  static fromBytes(bytes: Buffer, maxRows: number): FileTable {
    if (bytes.length % ROW_SIZE !== 0 || bytes.length > maxRows * ROW_SIZE)
      throw protocolError(`it sent ${bytes.length} bytes of facts about files`);
    return new FileTable(new Float64Array(new Uint8Array(littleEndian(bytes)).buffer));
  }

  get length(): number {
    return this.cells.length / Cell.cells;
  }

  /** Puts `other` in place of the rows from `row` on. */
  put(row: number, other: FileTable): void {
    this.cells.set(other.cells, row * Cell.cells);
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

  modeAt(row: number): number {
    return this.#cell(row, Cell.mode);
  }

  at(row: number): FileFacts {
    return {
      size: this.#cell(row, Cell.size),
      mode: this.#cell(row, Cell.mode),
      accessed: this.#cell(row, Cell.accessed),
      modified: this.#cell(row, Cell.modified),
    };
  }

  /** Whether both have a file in this row, of one size, mode and time of modification. */
  agrees(other: FileTable, row: number): boolean {
    const ours = this.cells;
    const theirs = other.cells;
    const at = row * Cell.cells;
    return (
      this.has(row) &&
      ours[at + Cell.size] === theirs[at + Cell.size] &&
      ours[at + Cell.mode] === theirs[at + Cell.mode] &&
      ours[at + Cell.modified] === theirs[at + Cell.modified]
    );
  }

  #cell(row: number, cell: number): number {
    return this.cells[row * Cell.cells + cell] ?? -1;
  }
}
