import type { Platform } from '../../common/platform.js';
import { bufferChanged, type WatchedBytes } from '../../common/watched-bytes.js';
import { RdmaError } from '../../api/errors.js';
import type { Suspect } from '../../wire/exposures.js';

/** A range of an exposure that a read still lacks, and where it goes. */
export class ReadPiece {
  readonly target: WatchedBytes;
  /** Where it begins in `target`. */
  start: number;
  /** Where it begins in the exposure. */
  offset: number;
  length: number;
  /** Set if it has been read, and did not match. */
  suspect: Suspect | undefined;

  constructor(target: WatchedBytes, start: number, offset: number, length: number, suspect?: Suspect) {
    this.target = target;
    this.start = start;
    this.offset = offset;
    this.length = length;
    this.suspect = suspect;
  }

  /** Splits off its first `length` bytes. */
  take(length: number): ReadPiece {
    const head = new ReadPiece(this.target, this.start, this.offset, length, this.suspect);
    this.start += length;
    this.offset += length;
    this.length -= length;
    return head;
  }

  /** Throws if its buffer has been detached or resized. */
  checkTarget(): void {
    if (!this.target.intact) throw bufferChanged('into', { size: this.target.length });
  }

  /** Copies its bytes from `source`, where they begin at `from`. Throws if its buffer cannot take them. */
  fill(source: Uint8Array, from: number, platform: Platform): void {
    const { target, start, length } = this;
    this.checkTarget();
    if (!platform.prepareToWrite(target.bytes, start, start + length))
      throw new RdmaError('ERR_RDMA_VERBS', '"into" is read-only memory. Read into a writable buffer.');
    target.bytes.set(source.subarray(from, from + length), start);
    target.guardRange(start, start + length);
  }
}
