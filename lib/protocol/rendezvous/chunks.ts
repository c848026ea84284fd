import type { WatchedBytes } from '../../common/watched-bytes.js';
import type { Lease } from '../lease.js';
import type { Damage } from './damage.js';

/** Each end lets the other know once it has copied this much, so that both copy at once. */
export const COPY_STEP = 256 * 1024;

/** One grant and the chunk that answers it, at either end. */
export class Chunk<Owner> {
  /** Its message. A standing grant has none until that is announced, and never has one if that does not suit it. */
  owner: Owner | undefined = undefined;
  standing = false;
  number = 0;
  /** The range that was granted, and how many times it has failed verification. */
  offset = 0;
  length = 0;
  failures = 0;
  damage: Damage | undefined = undefined;
  lease: Lease | undefined = undefined;
  /** The part of the message's own memory that the link has, unless the chunk is copied. */
  part: WatchedBytes | undefined = undefined;
  /** What is still to be hashed, if anything: `moved` bytes from `start`. */
  bytes: Uint8Array | undefined = undefined;
  start = 0;
  moved = 0;
  checksum = 0n;
  // What the sender's notice says. Only the receiver needs the first two.
  noticedLength = 0;
  noticedChecksum = 0n;
  pageBoundary = 0;
}

/** The chunks of one direction, the oldest first. Their records are made once, and used again. */
export class Chunks<Owner> {
  length = 0;
  /** Their number is zero or a power of two. */
  #records: Chunk<Owner>[] = [];
  #head = 0;

  at(index: number): Chunk<Owner> {
    return this.#records[(this.#head + index) & (this.#records.length - 1)] as Chunk<Owner>;
  }

  push(number: number, offset: number, length: number, failures: number): Chunk<Owner> {
    if (this.length === this.#records.length) this.#grow();
    const chunk = this.at(this.length++);
    chunk.number = number;
    chunk.offset = offset;
    chunk.length = length;
    chunk.failures = failures;
    chunk.moved = 0;
    chunk.standing = false;
    return chunk;
  }

  /** Gives back the oldest chunk's memory, and forgets it. */
  shift(): void {
    const chunk = this.at(0);
    chunk.lease?.release();
    chunk.owner = chunk.lease = chunk.part = chunk.bytes = chunk.damage = undefined;
    // One message at a time then needs only one record, which stays in the processor's cache.
    this.#head = --this.length === 0 ? 0 : (this.#head + 1) & (this.#records.length - 1);
  }

  #grow(): void {
    this.#records = Array.from({ length: Math.max(1, 2 * this.length) }, (_, index) =>
      index < this.length ? this.at(index) : new Chunk(),
    );
    this.#head = 0;
  }
}

/** Whether a message goes into a standing grant. Both ends ask. Its buffer will keep the whole block alive. */
export function suits(size: number, standingLength: number): boolean {
  return size <= standingLength && size > 0.75 * standingLength;
}
