import type { Counters } from '../../common/counters.js';
import { reportMismatch } from '../../common/diagnostics.js';
import type { Platform } from '../../common/platform.js';
import { BLOCK_SIZE } from '../../wire/exposures.js';

/** Counts and reports a block that arrived damaged, through no fault of a publication, and then intact. */
export function reportRepair(
  counters: Counters,
  { name, size }: { name: string; size: number },
  block: number,
): void {
  const offset = block * BLOCK_SIZE;
  counters.mismatches++;
  counters.repaired++;
  reportMismatch({ exposure: name, offset, length: Math.min(BLOCK_SIZE, size - offset), repaired: true });
}

const Cell = { start: 0, end: 1, offset: 2, tableStart: 3, mismatch: 4, cells: 5 } as const;
/** A batch has no more runs than requests. */
const MAX_RUNS = 128;
const cells = new Float64Array(MAX_RUNS * Cell.cells);

/** Compares one exposure's blocks with their checksums. One call takes many runs, since hashing leaves all else cold. */
export class BlockChecker {
  readonly #platform: Platform;
  readonly #identity: number;

  constructor(platform: Platform, identity: number) {
    this.#platform = platform;
    this.#identity = identity;
  }

  /** Says that run number `run` is `[start, end)` of its buffer: the blocks at `offset`, with checksums from `tableStart`. */
  place(run: number, start: number, end: number, offset: number, tableStart: number): void {
    const at = run * Cell.cells;
    cells[at + Cell.start] = start;
    cells[at + Cell.end] = end;
    cells[at + Cell.offset] = offset;
    cells[at + Cell.tableStart] = tableStart;
  }

  /** Compares the runs that have just been placed, each in its buffer. */
  check(buffers: readonly Uint8Array[], table: Uint8Array): void {
    this.#platform.checkBlocks(buffers, table, this.#identity, cells);
  }

  /** How many blocks of a run that has just been checked come before the first that does not match, or -1 if all match. */
  mismatchIn(run: number): number {
    return cells[run * Cell.cells + Cell.mismatch] ?? 0;
  }

  /** All three, for one run. */
  firstMismatch(
    bytes: Uint8Array,
    start: number,
    offset: number,
    table: Uint8Array,
    tableStart: number,
  ): number {
    this.place(0, start, bytes.length, offset, tableStart);
    this.check([bytes], table);
    return this.mismatchIn(0);
  }
}
