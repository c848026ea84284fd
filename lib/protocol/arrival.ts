import { Buffer } from 'node:buffer';
import { copyBytes } from './copy.js';
import type { IndexNode, Tagged } from './tagged-queue.js';

/** A message that no receive has taken yet. */
export class Arrival implements Tagged<Arrival> {
  previous: Arrival | undefined = undefined;
  next: Arrival | undefined = undefined;
  indexNode: IndexNode<Arrival> | undefined = undefined;
  readonly tag: number;
  readonly size: number;
  /** A large message's number, or -1 for a small one. */
  readonly number: number;
  #bytes: Buffer | undefined;
  /** Above 0 while the message still lies in its packet's slot, which is about to be reused. */
  #start: number;

  /** A large message has only been announced, and has no bytes. */
  constructor(tag: number, size: number, number: number, bytes?: Buffer, start = 0) {
    this.tag = tag;
    this.size = size;
    this.number = number;
    this.#bytes = bytes;
    this.#start = start;
  }

  get small(): boolean {
    return this.number < 0;
  }

  /** How many bytes it holds while it is queued. */
  get payload(): number {
    return this.small ? this.size : 0;
  }

  copyTo(target: Uint8Array): void {
    if (this.#bytes !== undefined) copyBytes(this.#bytes, this.#start, target, 0, this.size);
  }

  /**
   * A small message's bytes, in an allocation of their own. A pooled one would let the application
   * detach other messages along with it, and would let one queued byte hold a whole pool.
   */
  keep(): Buffer {
    if (this.#bytes === undefined || this.#start > 0) {
      const own = Buffer.allocUnsafeSlow(this.payload);
      this.copyTo(own);
      this.#bytes = own;
      this.#start = 0;
    }
    return this.#bytes;
  }
}
