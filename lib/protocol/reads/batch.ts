import { BLOCK_SIZE, ENTRY_SIZE, blockOf, blocksBefore, type RemoteKeys } from '../../wire/exposures.js';
import type { Lease } from '../link.js';
import type { SessionServices } from '../session-state.js';
import { reportRepair, type BlockChecker } from './blocks.js';
import type { ReadPiece } from './piece.js';
import type { ReadLane } from './read-pairs.js';

/** Below this, copying costs less than finding a registration. */
const MIN_IN_PLACE = 2 * BLOCK_SIZE;
/** Reading this many checksums that are not wanted costs an adapter less than another request. */
const WIDEST_GAP = 128;
/** The requests that one more step may add: its checksums, and two for a lease that straddles registrations. */
const STEP_REQUESTS = 3;

/** The exposure that a batch reads. */
export interface ReadSource {
  readonly name: string;
  readonly size: number;
  readonly keys: RemoteKeys;
  readonly checker: BlockChecker;
}

/** The whole blocks `[start, end)` of the exposure, read for the sake of one piece. */
interface Step {
  readonly piece: ReadPiece;
  readonly start: number;
  readonly end: number;
  /** A lease, or an offset in the lane's scratch. */
  readonly into: Lease | number;
  /** Where the first block's checksum lands in the scratch. */
  readonly entry: number;
}

/** The checksums of blocks `[first, end)`, which one request reads to `at` in the scratch. */
interface TableSpan {
  readonly first: number;
  end: number;
  readonly at: number;
}

/** One-sided reads that share a slot and a completion: plans them, posts them, and verifies what they bring. */
export class Batch {
  /** The bytes of its blocks. */
  size = 0;
  readonly #lane: ReadLane;
  readonly #source: ReadSource;
  readonly #steps: Step[] = [];
  readonly #spans: TableSpan[] = [];
  readonly #tableStart: number;
  readonly #tableEnd: number;
  readonly #blocksEnd: number;
  #tableUsed: number;
  #blocksUsed: number;
  #requests = 0;
  #isRetry = false;

  constructor(lane: ReadLane, slot: number, source: ReadSource) {
    const { tableRoom, blockRoom } = lane.layout;
    this.#lane = lane;
    this.#source = source;
    this.#tableStart = this.#tableUsed = slot * (tableRoom + blockRoom);
    this.#tableEnd = this.#blocksUsed = this.#tableStart + tableRoom;
    this.#blocksEnd = this.#tableEnd + blockRoom;
  }

  /** Takes as much of the piece as one step can, or returns false. Throws if its buffer cannot be read into. */
  add(piece: ReadPiece): boolean {
    if (this.#requests + STEP_REQUESTS > this.#lane.layout.requests) return false;
    const { size, keys } = this.#source;
    const first = blockOf(piece.offset);
    const start = first * BLOCK_SIZE;
    const regionEnd = (Math.floor(start / keys.regionSize) + 1) * keys.regionSize;
    const limit = Math.min(size, regionEnd, start + this.#lane.largestRead);
    const wantedEnd = Math.min(limit, piece.offset + piece.length);

    let span = this.#spans[this.#spans.length - 1];
    if (span === undefined || first < span.first || first > span.end + WIDEST_GAP)
      span = { first, end: first, at: this.#tableUsed };
    if (span.at + (blocksBefore(wantedEnd) - span.first) * ENTRY_SIZE > this.#tableEnd) return false;

    const entry = span.at + (first - span.first) * ENTRY_SIZE;
    const step = this.#plan(piece, start, wantedEnd, entry);
    if (step === undefined) return false;
    if (span.end === span.first) {
      this.#spans.push(span);
      this.#requests++;
    }
    span.end = Math.max(span.end, blocksBefore(step.end));
    this.#tableUsed = span.at + (span.end - span.first) * ENTRY_SIZE;
    this.#requests += typeof step.into === 'number' ? 1 : 2;
    this.size += step.end - start;
    this.#steps.push(step);
    return true;
  }

  /**
   * A first try reads the entries before the blocks, and a second after them. If both find the same entry, then no
   * publication came between the two reads of that block.
   */
  post(): void {
    const lane = this.#lane;
    const { address, regionSize, regionKeys } = this.#source.keys;
    const isRetry = (this.#isRetry = this.#steps.some(({ piece }) => piece.suspect !== undefined));
    // If the slot's own pages were stale, the checksums of an earlier read would vouch for old bytes.
    lane.scratch.fill(0, this.#tableStart, this.#tableUsed);
    if (!isRetry) this.#postEntries(false);
    let left = this.#steps.length;
    for (const { start, end, into } of this.#steps) {
      const key = regionKeys[Math.floor(start / regionSize)] ?? 0;
      lane.read(into, end - start, key, address + start, --left === 0 && !isRetry);
    }
    if (isRetry) this.#postEntries(true);
  }

  /** Delivers the pieces that match, and adds the others to `failed`. Throws if a buffer has gone. */
  verify(failed: ReadPiece[], { platform, counters }: SessionServices): void {
    const { scratch } = this.#lane;
    const { checker, keys } = this.#source;
    const buffers = this.#steps.map(({ piece, start, end, into, entry }, run) => {
      piece.checkTarget();
      const at = typeof into === 'number' ? into : into.staging === undefined ? piece.start : 0;
      checker.place(run, at, at + end - start, start, entry);
      // Hashing reads through the processor's mapping, so bytes that went to stale pages fail it.
      return typeof into === 'number' ? scratch : (into.staging ?? piece.target.bytes);
    });
    checker.check(buffers, scratch);
    let run = 0;
    for (const step of this.#steps) {
      const { piece, start, into } = step;
      const matching = checker.mismatchIn(run++);
      if (matching >= 0) {
        const block = blockOf(start) + matching;
        if (!this.#isRetry)
          piece.suspect = { generation: keys.generation, block, entry: this.#entryOf(step, block) };
        failed.push(piece);
        continue;
      }
      const copy = typeof into === 'number' ? scratch : into.staging;
      if (copy !== undefined) {
        piece.fill(copy, (typeof into === 'number' ? into : 0) + piece.offset - start, platform);
        counters.bytesCopied += piece.length;
      }
      const { suspect } = piece;
      if (suspect !== undefined && suspect.entry === this.#entryOf(step, suspect.block)) {
        // The entry was the same the first time, so no publication is to blame.
        reportRepair(counters, this.#source, suspect.block);
        this.#lane.forget(piece.target.bytes);
      }
    }
  }

  /** Adds all its pieces to `failed`, for a batch that will never arrive. */
  abandon(failed: ReadPiece[]): void {
    for (const { piece } of this.#steps) failed.push(piece);
  }

  /** Follows once the lane is done with its memory. */
  release(): void {
    for (const { into } of this.#steps) if (typeof into !== 'number') into.release();
  }

  #postEntries(endsBatch: boolean): void {
    const { tableAddress, tableKey } = this.#source.keys;
    let left = this.#spans.length;
    for (const { first, end, at } of this.#spans)
      this.#lane.read(
        at,
        (end - first) * ENTRY_SIZE,
        tableKey,
        tableAddress + first * ENTRY_SIZE,
        --left === 0 && endsBatch,
      );
  }

  /** Whole blocks go straight into the caller's buffer. Those that it wants only a part of go through the scratch. */
  #plan(piece: ReadPiece, start: number, wantedEnd: number, entry: number): Step | undefined {
    const { size } = this.#source;
    const wholeEnd = wantedEnd === size ? size : blockOf(wantedEnd) * BLOCK_SIZE;
    let end = Math.min(size, blocksBefore(wantedEnd) * BLOCK_SIZE);
    if (wholeEnd - piece.offset >= MIN_IN_PLACE) {
      if (piece.offset === start) {
        piece.checkTarget();
        const { target, suspect } = piece;
        const placement = suspect !== undefined || target.resizable ? 'staged' : 'cached';
        const lease = this.#lane.lease(target.bytes, piece.start, wholeEnd - start, placement);
        if (lease === undefined) return undefined;
        const length = start + lease.length === wholeEnd ? lease.length : blockOf(lease.length) * BLOCK_SIZE;
        if (length > 0) return { piece: piece.take(length), start, end: start + length, into: lease, entry };
        lease.release();
      }
      end = start + BLOCK_SIZE;
    }
    const into = this.#blocksUsed;
    end = Math.min(end, start + this.#blocksEnd - into);
    if (end === start) return undefined;
    this.#blocksUsed += blocksBefore(end - start) * BLOCK_SIZE;
    return { piece: piece.take(Math.min(end, wantedEnd) - piece.offset), start, end, into, entry };
  }

  /** Empty for a block that is not the step's. */
  #entryOf({ start, end, entry }: Step, block: number): string {
    if (block < blockOf(start) || block >= blocksBefore(end)) return '';
    const at = entry + (block - blockOf(start)) * ENTRY_SIZE;
    return this.#lane.scratch.toString('hex', at, at + ENTRY_SIZE);
  }
}
