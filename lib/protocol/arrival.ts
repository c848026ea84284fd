import { Buffer } from 'node:buffer';
import type { Span } from '../wire/span.js';
import type { IndexNode, Tagged } from './matcher.js';

/** A message that no receive has taken yet. */
export class Arrival implements Tagged<Arrival> {
  previous: Arrival | undefined = undefined;
  next: Arrival | undefined = undefined;
  indexNode: IndexNode<Arrival> | undefined = undefined;
  readonly tag: number;
  readonly size: number;
  /** A large message's number, or -1 for a small one. */
  readonly number: number;
  #own: Buffer | undefined;
  /** Set while the message still lies in its packet's slot, which is about to be reused. */
  #span: Span | undefined;
  readonly #start: number;

  /** A large message has only been announced, and has no bytes. */
  constructor(tag: number, size: number, number: number, span?: Span, start = 0) {
    this.tag = tag;
    this.size = size;
    this.number = number;
    this.#span = span;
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
    if (this.#own !== undefined) target.set(this.#own);
    else this.#span?.copyTo(this.#start, target, 0, this.size);
  }

  /**
   * A small message's bytes, in an allocation of their own. A pooled one would let the application
   * detach other messages along with it, and would let one queued byte hold a whole pool.
   */
  keep(): Buffer {
    if (this.#own === undefined) {
      const own = Buffer.allocUnsafeSlow(this.payload);
      this.copyTo(own);
      this.#own = own;
      this.#span = undefined;
    }
    return this.#own;
  }
}
