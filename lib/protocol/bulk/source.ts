import { WatchedBytes } from '../../common/watched-bytes.js';

/** Below this size, copying a part costs less than giving it a chunk and a registration of its own. */
const SMALL_PART = 8192;

export class Part extends WatchedBytes {
  /** Where the part begins in its message. */
  readonly start: number;

  constructor(bytes: Uint8Array, start: number) {
    super(bytes);
    this.start = start;
    this.guardRange(0, this.length);
  }

  get end(): number {
    return this.start + this.length;
  }

  get mustBeCopied(): boolean {
    return this.resizable || this.length < SMALL_PART;
  }
}

/** The bytes of one outgoing message, in as many parts as the application gave. */
export class Source {
  readonly parts: Part[] = [];
  readonly size: number = 0;

  constructor(views: readonly Uint8Array[]) {
    for (const view of views) {
      if (view.length === 0) continue;
      this.parts.push(new Part(view, this.size));
      this.size += view.length;
    }
  }

  /** The parts for one chunk from `offset`: a single one that can be sent in place, or a run to be copied. */
  run(offset: number, length: number): Part[] {
    const run: Part[] = [];
    for (let index = this.#indexAt(offset); ; index++) {
      const part = this.parts[index];
      if (part === undefined || part.start >= offset + length) return run;
      if (!part.mustBeCopied) return run.length === 0 ? [part] : run;
      run.push(part);
    }
  }

  #indexAt(offset: number): number {
    let [low, high] = [0, this.parts.length - 1];
    while (low < high) {
      const middle = (low + high) >>> 1;
      if ((this.parts[middle]?.end ?? 0) > offset) high = middle;
      else low = middle + 1;
    }
    return low;
  }
}

/** Fills `target` with the message's bytes from `offset` on. */
export function copyRun(run: readonly Part[], offset: number, target: Uint8Array): void {
  for (const part of run) {
    const start = Math.max(offset, part.start);
    const end = Math.min(offset + target.length, part.end);
    if (start < end) target.set(part.bytes.subarray(start - part.start, end - part.start), start - offset);
  }
}
