export const Opcode = {
  write: 0,
  writeWithImmediate: 1,
  send: 2,
  sendWithImmediate: 3,
  read: 4,
  compareAndSwap: 5,
  fetchAndAdd: 6,
} as const;

export const SendFlag = { signaled: 2, inline: 8 } as const;

// A request is a header, then three cells (region id, offset, length) for each segment.
// The last three header cells hold unsigned 64-bit integers, and the others doubles.
const Header = {
  id: 0,
  opcode: 1,
  flags: 2,
  segments: 3,
  immediate: 4,
  remoteKey: 5,
  remoteAddress: 6,
  compareOrAdd: 7,
  swap: 8,
  cells: 9,
} as const;
const SEGMENT_CELLS = 3;

/** Work requests laid out in one typed array, so that a whole chain crosses into C++ in one call. */
export class WorkList {
  cells = new Float64Array(128);
  length = 0;
  #request = 0;
  /** The same cells, as integers. */
  #words = new BigUint64Array(this.cells.buffer);

  /** Starts a request. Receives ignore `opcode` and `flags`. */
  add(id: number, opcode = 0, flags = 0): void {
    const at = (this.#request = this.#extend(Header.cells));
    const { cells } = this;
    cells[at + Header.id] = id;
    cells[at + Header.opcode] = opcode;
    cells[at + Header.flags] = flags;
    cells[at + Header.segments] = 0;
  }

  /** Adds a range, counted from the start of its region, to the current request. */
  segment(regionId: number, offset: number, length: number): void {
    const at = this.#extend(SEGMENT_CELLS);
    const { cells } = this;
    cells[at] = regionId;
    cells[at + 1] = offset;
    cells[at + 2] = length;
    cells[this.#request + Header.segments] = (this.length - this.#request - Header.cells) / SEGMENT_CELLS;
  }

  /** Asks for a completion of the current request. */
  signal(): void {
    this.cells[this.#request + Header.flags] = SendFlag.signaled;
  }

  immediate(value: number): void {
    this.cells[this.#request + Header.immediate] = value;
  }

  remote(key: number, address: bigint, compareOrAdd = 0n, swap = 0n): void {
    this.cells[this.#request + Header.remoteKey] = key;
    this.#words[this.#request + Header.remoteAddress] = address;
    this.#words[this.#request + Header.compareOrAdd] = compareOrAdd;
    this.#words[this.#request + Header.swap] = swap;
  }

  /** Empties the list, and returns how many cells it had, for the call that posts them. */
  take(): number {
    const { length } = this;
    this.length = 0;
    return length;
  }

  #extend(count: number): number {
    const at = this.length;
    this.length += count;
    if (this.length > this.cells.length) {
      const larger = new Float64Array(this.length * 2);
      larger.set(this.cells);
      this.cells = larger;
      this.#words = new BigUint64Array(larger.buffer);
    }
    return at;
  }
}
