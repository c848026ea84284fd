/** What exposed memory needs from the machine. lib/binding/addon.ts describes each. */
export interface BlockPlatform {
  hashBlocks(bytes: Uint8Array, table: Uint8Array, identity: number, offset: number): void;
  hashBlocksInBackground(
    bytes: Uint8Array,
    table: Uint8Array,
    identity: number,
    offset: number,
  ): Promise<void>;
  checkBlocks(bytes: Uint8Array, table: Uint8Array, identity: number, cells: Float64Array): number;
  prepareToWrite(bytes: Uint8Array, start: number, end: number): boolean;
}

const cells = new Float64Array(4);

/** Compares one exposure's blocks with their checksums. */
export class BlockChecker {
  readonly #platform: BlockPlatform;
  readonly #identity: number;

  constructor(platform: BlockPlatform, identity: number) {
    this.#platform = platform;
    this.#identity = identity;
  }

  /**
   * `bytes[start, end)` are the blocks at `offset` in the exposure, and their checksums begin at `table[tableStart]`.
   * Returns how many of them come before the first that does not match, or -1 if all match.
   */
  firstMismatch(
    bytes: Uint8Array,
    start: number,
    end: number,
    offset: number,
    table: Uint8Array,
    tableStart: number,
  ): number {
    cells[0] = start;
    cells[1] = end;
    cells[2] = offset;
    cells[3] = tableStart;
    return this.#platform.checkBlocks(bytes, table, this.#identity, cells);
  }
}
