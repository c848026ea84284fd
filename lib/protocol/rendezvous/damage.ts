import { mismatches, reportMismatch } from '../../common/diagnostics.js';
import type { ByteList } from './byte-list.js';
import type { Platform } from '../../common/platform.js';

/** A lost page may begin with a few bytes that equal the right ones by chance. */
const CHANCE_MATCH = 8;

interface Paging {
  /** Any offset in the message at which a page begins. */
  boundary: number;
  pageSize: number;
}

/** How far after `offset` the next page of `bytes` begins. */
export function toPageBoundary(platform: Platform, bytes: Uint8Array, offset: number): number {
  const { pageSize } = platform;
  const phase = (Number(platform.addressOf(bytes) % BigInt(pageSize)) + offset) % pageSize;
  return (pageSize - phase) % pageSize;
}

/** A chunk that failed verification, kept to be compared with its repeat. */
export class Damage {
  /** Bytes of the chunk that have not yet arrived intact. */
  remaining: number;
  senderPaging: Paging | undefined;
  readonly #offset: number;
  readonly #target: ByteList;
  readonly #failed: Uint8Array | undefined;

  constructor(target: ByteList, offset: number, length: number) {
    this.remaining = length;
    this.#offset = offset;
    this.#target = target;
    if (mismatches.hasSubscribers) target.read(offset, (this.#failed = new Uint8Array(length)));
  }

  report(platform: Platform): void {
    const failed = this.#failed;
    if (failed === undefined || !this.#target.intact) return;
    const repeated = new Uint8Array(failed.length);
    this.#target.read(this.#offset, repeated);
    let [start, end] = [0, failed.length];
    while (start < end && failed[start] === repeated[start]) start++;
    while (start < end && failed[end - 1] === repeated[end - 1]) end--;
    // A repeat that is damaged alike shows nothing, so the whole chunk is suspect.
    if (start === end) [start, end] = [0, failed.length];

    const offset = this.#offset + start;
    const length = end - start;
    const startsPage = (paging: Paging | undefined): boolean => {
      if (paging === undefined) return false;
      const { boundary, pageSize } = paging;
      const past = (((offset - boundary) % pageSize) + pageSize) % pageSize;
      return past === 0 || (past <= CHANCE_MATCH && length >= pageSize - 2 * CHANCE_MATCH);
    };
    const part = this.#target.partAt(offset);
    const pageAligned =
      (start <= CHANCE_MATCH && failed.length - end <= CHANCE_MATCH) ||
      startsPage({
        boundary: part.start + toPageBoundary(platform, part.bytes, 0),
        pageSize: platform.pageSize,
      }) ||
      startsPage(this.senderPaging);
    reportMismatch({ offset, length, pageAligned, repaired: this.remaining === 0 });
  }
}
