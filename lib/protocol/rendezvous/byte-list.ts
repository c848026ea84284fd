import { WatchedBytes } from '../../common/watched-bytes.js';

/** Below this size, copying a part costs less than giving it a chunk and a registration of its own. */
const SMALL_PART = 8192;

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
    return areIntact(this.parts);
  }

  /** From now on, losing the contents or filling any part anew counts as a change. */
  guardAll(): this {
    for (const part of this.parts) part.guardContents();
    return this;
  }

  mustBeCopied(part: WatchedBytes): boolean {
    return part.resizable || (part.length < SMALL_PART && this.parts.length > 1);
  }

  partAt(offset: number): WatchedBytes {
    return this.parts[this.#indexAt(offset)] as WatchedBytes;
  }

  /** The parts for one chunk from `offset`: a single one that can be moved in place, or a run to be copied. */
  run(offset: number, length: number): readonly WatchedBytes[] {
    if (this.parts.length === 1) return this.parts;
    const run: WatchedBytes[] = [];
    for (let index = this.#indexAt(offset); ; index++) {
      const part = this.parts[index];
      if (part === undefined || part.start >= offset + length) return run;
      if (!this.mustBeCopied(part)) return run.length === 0 ? [part] : run;
      run.push(part);
    }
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

export function areIntact(parts: readonly WatchedBytes[]): boolean {
  for (const part of parts) if (!part.intact) return false;
  return true;
}
