import { channel } from 'node:diagnostics_channel';
import type { Counters } from '../../common/counters.js';
import { BLOCK_SIZE } from '../../wire/exposures.js';

const mismatches = channel('pindown:mismatch');

/** Counts and reports a block that arrived damaged, through no fault of a publication, and then intact. */
export function reportRepair(
  counters: Counters,
  { name, size }: { name: string; size: number },
  block: number,
): void {
  const offset = block * BLOCK_SIZE;
  const report = { exposure: name, offset, length: Math.min(BLOCK_SIZE, size - offset), repaired: true };
  counters.mismatches++;
  counters.repaired++;
  // A subscriber may do anything, so it runs outside the protocol's own step.
  queueMicrotask(() => mismatches.publish(report));
}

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
