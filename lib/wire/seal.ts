import { hkdfSync } from 'node:crypto';
import type { Gcm, Platform } from '../common/platform.js';
import type { Role } from './terms.js';

/** What sealing adds to a packet or a chunk. */
export const TAG_SIZE = 16;
/** With chunks of 1 MiB, this keeps each key far below the amount of data at which GCM weakens. */
const USES_PER_KEY = 2 ** 16;

export type LaneName = 'packets' | 'chunks';

/** One direction of one lane of one link. */
interface Way {
  readonly epoch: number;
  readonly lane: LaneName;
  readonly sender: Role;
}

/**
 * Seals, or opens, all that goes one way. Each way has keys of its own, and the nonce counts what has gone. So a
 * repeat has a fresh nonce, and what is replayed, reordered, reflected or moved to another link does not open.
 */
export class LaneSeal {
  readonly #cipherOf: (generation: number) => Gcm;
  #cipher: Gcm;
  #generation = 0;
  #uses = 0;

  constructor(platform: Platform, key: Uint8Array, { epoch, lane, sender }: Way, work: 'seal' | 'open') {
    this.#cipherOf = (generation) => {
      const derived = hkdfSync('sha256', key, '', `${epoch} ${lane} ${sender} ${generation}`, 32);
      return new platform.Gcm(new Uint8Array(derived), work === 'seal');
    };
    this.#cipher = this.#cipherOf(0);
  }

  /** As `Gcm.apply`, with the next nonce. */
  apply(from: Uint8Array, start: number, to: Uint8Array, at: number, length: number): boolean {
    const authentic = this.#cipher.apply(from, start, to, at, length, this.#uses);
    this.skip();
    return authentic;
  }

  /** Uses up a nonce, for a chunk that has no bytes. */
  skip(): void {
    if (++this.#uses < USES_PER_KEY) return;
    this.#cipher = this.#cipherOf(++this.#generation);
    this.#uses = 0;
  }
}
