import { messageOf } from '../../api/errors.js';
import type { Connection } from '../../index.js';
import { PULSE, ask } from './exchange.js';
import { hear } from './messages.js';

/** Pulses of silence after which a holder is bypassed. Each failure doubles them, in case it is only slow. */
const PATIENCE = 4;
/** A holder that has failed is left alone for this many times its patience. */
const REST = 4;
/** Pulses after which a connection that is not used is closed, so that a host keeps only a few. */
const IDLE = 10;

/** Another host, as seen by one that takes pieces from it. */
export class Upstream {
  readonly #dial: (signal: AbortSignal) => Promise<Connection>;
  readonly #onFailure: (reason: string) => void;
  #current: { connection: Promise<Connection>; ending: AbortController; timer: NodeJS.Timeout } | undefined;
  #asking = 0;
  /** Counted in pulses, so that a pause of this process is not held against the other. */
  #silence = 0;
  #idleness = 0;
  #patience = PATIENCE;
  #restsUntil = 0;

  constructor(dial: (signal: AbortSignal) => Promise<Connection>, onFailure: (reason: string) => void) {
    this.#dial = dial;
    this.#onFailure = onFailure;
  }

  /** Fills `into` with its piece `number`, and says whether it did. It never rejects, and never waits on a dead host. */
  async fetch(number: number, into: Buffer): Promise<boolean> {
    if (performance.now() < this.#restsUntil) return false;
    const current = (this.#current ??= this.#connect());
    this.#asking++;
    this.#idleness = 0;
    try {
      const isFilled = await ask(await current.connection, number, into);
      this.#silence = 0;
      return isFilled;
    } catch (error) {
      if (current === this.#current) this.#fail(messageOf(error));
      return false;
    } finally {
      this.#asking--;
    }
  }

  /** Nothing more is taken from it. */
  close(): void {
    this.#restsUntil = Infinity;
    this.#hangUp();
  }

  #connect() {
    const ending = new AbortController();
    const connection = this.#dial(ending.signal);
    const hearPulses = (each: Connection) => hear(each, 'alive', () => void (this.#silence = 0));
    connection.then(hearPulses, () => undefined);
    this.#silence = 0;
    return { connection, ending, timer: setInterval(() => this.#countPulse(), PULSE) };
  }

  #countPulse(): void {
    if (this.#asking === 0) {
      if (++this.#idleness > IDLE) this.#hangUp();
    } else if (++this.#silence > this.#patience) {
      this.#fail(`It did not answer for ${(this.#patience * PULSE) / 1000} s.`);
    }
  }

  #fail(reason: string): void {
    this.#restsUntil = performance.now() + REST * this.#patience * PULSE;
    this.#patience *= 2;
    this.#hangUp();
    this.#onFailure(reason);
  }

  #hangUp(): void {
    const current = this.#current;
    if (!current) return;
    this.#current = undefined;
    clearInterval(current.timer);
    current.ending.abort();
    current.connection.then(
      (each) => each.destroy(),
      () => undefined,
    );
  }
}
