import type { Clock } from '../common/clock.js';

/** A link that comes up and breaks this often, with nothing getting through, is not going to work. */
const MAX_STALLED_LINKS = 8;

/** Remembers why a connection has no link, and decides when it has waited long enough for one. */
export class Recovery {
  /** Attempts that have failed since the last link. */
  tries = 0;
  lastFailure = '';
  readonly #clock: Clock;
  readonly #peerTimeout: number;
  readonly #lose: (how: string) => void;
  /** What broke the link that is being replaced. */
  #breakage = '';
  #stalled = { links: 0, progress: 0, since: 0 };
  #cancelDeadline: (() => void) | undefined;

  constructor(clock: Clock, peerTimeout: number, lose: (how: string) => void) {
    this.#clock = clock;
    this.#peerTimeout = peerTimeout;
    this.#lose = lose;
  }

  /** The first failure and the last, or nothing. */
  get failures(): string {
    return [...new Set([this.#breakage, this.lastFailure])].filter(Boolean).join('; then ');
  }

  /** Returns whether the link replaces a broken one. */
  linkUp(): boolean {
    const repaired = this.#breakage !== '';
    this.#breakage = this.lastFailure = '';
    this.tries = 0;
    this.#stalled.since = this.#clock.now();
    this.stopWaiting();
    return repaired;
  }

  /** `progress` is the session's, and `silence` is for how long the peer's host has not answered. */
  linkBroke(reason: string, progress: number, silence: number): void {
    this.#breakage = this.lastFailure = reason;
    const stalled = this.#stalled;
    const lasted = this.#clock.now() - stalled.since > this.#peerTimeout;
    stalled.links = lasted || progress > stalled.progress ? 0 : stalled.links + 1;
    stalled.progress = progress;
    if (stalled.links < MAX_STALLED_LINKS) this.#expectLink(silence);
    else this.#lose(`${stalled.links} links in a row broke with nothing getting through`);
  }

  /** Only a failure starts the clock: until then, a link may just be waiting for a peer that is busy. */
  attemptFailed(reason: string, connected: boolean): void {
    this.lastFailure = reason;
    this.tries++;
    if (connected) this.#expectLink(0);
  }

  expectResume(timeout: number): void {
    this.#loseAfter(timeout, `it stayed suspended for more than the ${timeout} ms that it asked for`);
  }

  stopWaiting(): void {
    this.#cancelDeadline?.();
    this.#cancelDeadline = undefined;
  }

  #expectLink(alreadyWaited: number): void {
    const how = `the link stayed broken for ${this.#peerTimeout} ms (peerTimeout)`;
    if (this.#cancelDeadline === undefined)
      this.#loseAfter(Math.max(0, this.#peerTimeout - alreadyWaited), how);
  }

  #loseAfter(delay: number, how: string): void {
    this.#cancelDeadline = this.#clock.after(delay, () => this.#lose(how));
  }
}
