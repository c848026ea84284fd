import { List, type Linked } from '../common/list.js';

/** A Buffer costs a few hundred bytes besides its contents, so those below this size are packed together. */
const SMALL = 4096;
const SLAB_SIZE = 64 * 1024;

interface Run extends Linked<Run> {
  readonly bytes: Buffer;
  readonly start: number;
  end: number;
}

/** The bytes that have arrived for a stream and have not been read. They take little more memory than their size. */
export class Backlog {
  size = 0;
  readonly #runs = new List<Run>();
  #slab: Buffer | undefined;
  #slabUsed = 0;

  push(bytes: Buffer): void {
    if (bytes.length === 0) return;
    // A reader that keeps up never has a backlog, and pays for no copy.
    if (bytes.length < SMALL && this.size > 0) this.#pack(bytes);
    else this.#add(bytes, 0, bytes.length);
    this.size += bytes.length;
  }

  shift(): Buffer | undefined {
    const run = this.#runs.first;
    if (run === undefined) return undefined;
    this.#runs.remove(run);
    const { bytes, start, end } = run;
    this.size -= end - start;
    if (this.size === 0) this.#slab = undefined;
    return end - start === bytes.length ? bytes : bytes.subarray(start, end);
  }

  #pack(bytes: Buffer): void {
    if (this.#slab === undefined || this.#slabUsed + bytes.length > SLAB_SIZE) {
      this.#slab = Buffer.alloc(SLAB_SIZE);
      this.#slabUsed = 0;
    }
    const start = this.#slabUsed;
    this.#slab.set(bytes, start);
    this.#slabUsed += bytes.length;
    const { last } = this.#runs;
    if (last?.bytes === this.#slab) last.end = this.#slabUsed;
    else this.#add(this.#slab, start, this.#slabUsed);
  }

  #add(bytes: Buffer, start: number, end: number): void {
    this.#runs.add({ previous: undefined, next: undefined, bytes, start, end });
  }
}
