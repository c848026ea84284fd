import { WatchedBytes } from '../../common/watched-bytes.js';

/** Below this size, copying a part costs less than giving it a chunk and a registration of its own. */
const SMALL_PART = 8192;

const isRefilled = (part: WatchedBytes): boolean => part.refilled;

/** The bytes of one message, in as many parts as the application gave. Offsets count from the message's start. */
export class ByteList {
  readonly parts: readonly WatchedBytes[];
  readonly size: number;

  constructor(views: readonly Uint8Array[]) {
    if (views.length === 1 && views[0] !== undefined) {
      this.parts = [new WatchedBytes(views[0], 0)];
      this.size = views[0].length;
      return;
    }
    const parts = [];
    let size = 0;
    for (const view of views) {
      if (view.length > 0) parts.push(new WatchedBytes(view, size));
      size += view.length;
    }
    this.parts = parts;
    this.size = size;
  }

  get length(): number {
    return this.size;
  }

  get intact(): boolean {
    return this.holds(0, this.size);
  }

  get refilled(): boolean {
    return this.parts.some(isRefilled);
  }

  /** From now on, losing the contents or filling any part anew counts as a change. */
  guardAll(): this {
    for (let index = 0; index < this.parts.length; index++) this.parts[index]?.guardContents();
    return this;
  }

  mustBeCopied(part: WatchedBytes): boolean {
    return part.resizable || (part.length < SMALL_PART && this.parts.length > 1);
  }

  partAt(offset: number): WatchedBytes {
    return this.parts[this.parts.length === 1 ? 0 : this.#indexAt(offset)] as WatchedBytes;
  }

  /** How much of `length` one chunk can take from `offset`: a part that is moved in place, or a run to be copied. */
  reach(offset: number, length: number): number {
    if (this.parts.length === 1) return length;
    let end = offset;
    for (
      let index = this.#indexAt(offset), part;
      end < offset + length && (part = this.parts[index]);
      index++
    ) {
      if (!this.mustBeCopied(part)) return Math.min(length, (end === offset ? part.end : end) - offset);
      end = part.end;
    }
    return length;
  }

  /** Whether the parts that this range touches are intact. */
  holds(offset: number, length: number): boolean {
    const { parts } = this;
    if (parts.length === 1) return (parts[0] as WatchedBytes).intact;
    for (
      let index = this.#indexAt(offset), part;
      (part = parts[index]) && part.start < offset + length;
      index++
    )
      if (!part.intact) return false;
    return true;
  }

  /** Fills `target` with the bytes from `offset` on. */
  read(offset: number, target: Uint8Array): void {
    this.#eachPiece(offset, target.length, (part, start, end) => {
      target.set(part.range(start, end), part.start + start - offset);
    });
  }

  /** Copies `source` to `offset`. */
  write(offset: number, source: Uint8Array): void {
    this.#eachPiece(offset, source.length, (part, start, end) => {
      const from = part.start + start - offset;
      part.bytes.set(
        end - start === source.length ? source : source.subarray(from, from + end - start),
        start,
      );
      part.guardRange(start, end);
    });
  }

  #eachPiece(
    offset: number,
    length: number,
    visit: (part: WatchedBytes, start: number, end: number) => void,
  ): void {
    for (
      let index = this.#indexAt(offset), part;
      (part = this.parts[index]) && part.start < offset + length;
      index++
    )
      visit(part, Math.max(0, offset - part.start), Math.min(part.length, offset + length - part.start));
  }

  #indexAt(offset: number): number {
    let low = 0;
    for (let high = this.parts.length - 1; low < high;) {
      const middle = (low + high) >>> 1;
      if ((this.parts[middle]?.end ?? 0) > offset) high = middle;
      else low = middle + 1;
    }
    return low;
  }
}
