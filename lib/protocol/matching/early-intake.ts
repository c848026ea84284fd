import type { Clock } from '../../common/clock.js';

/** For how many milliseconds a large send waits before anything is taken in. Most find their receive sooner. */
const MOMENT = 1;
/** A connection that is receiving will get to its other messages, and need not copy them. It has this many moments. */
const PATIENCE = 1000;

/** One connection, as the intake sees it. */
export interface IntakeMember {
  readonly sender: {
    readonly large: {
      /** The size of the sends that the peer has not asked for, and that were announced before this round. */
      bytesWaiting(round: number): number;
    };
  };
  readonly receiver: {
    /** The last round in which the application was receiving a large message. */
    readonly activeRound: number;
    readonly large: {
      readonly bytesAhead: number;
      /** The messages that are only announced, the oldest first. */
      readonly announcements: readonly { readonly round: number }[];
      /** Starts on those of at most `largest` that fit into `room`, and returns the room that is left. */
      takeAhead(room: number, largest: number): number;
    };
  };
}

/**
 * Lets ranks that all send before they receive finish. While a context's own large sends wait, it takes in announced
 * messages ahead of their receives. It holds no more than its sends have held at once, so no peer decides how much.
 */
export class EarlyIntake {
  readonly members = new Set<IntakeMember>();
  /** Counts the timers that have been set, which tells a send's age without a look at the clock. */
  round = 0;
  readonly #clock: Clock;
  readonly #maxMessageSize: number;
  // Each is set by any event that may make it true, and put right at the next look.
  #maySend = false;
  #mayTake = false;
  #due = false;
  /** The size of the unsettled large sends. */
  #unsettled = 0;
  /** Its peak since there were none. A send that ends must leave its room, or a message taken for it would use another's. */
  #budget = 0;

  constructor(clock: Clock, maxMessageSize: number) {
    this.#clock = clock;
    this.#maxMessageSize = maxMessageSize;
  }

  get sending(): boolean {
    return [...this.members].some(({ sender }) => sender.large.bytesWaiting(Infinity) > 0);
  }

  sendAnnounced(size: number): void {
    this.#budget = Math.max(this.#budget, (this.#unsettled += size));
    this.#maySend = true;
    this.lookSoon();
  }

  sendSettled(size: number): void {
    if ((this.#unsettled -= size) === 0) this.#budget = 0;
  }

  messageAnnounced(): void {
    this.#mayTake = true;
    this.lookSoon();
  }

  lookSoon(): void {
    if (this.#due || !this.#maySend || !this.#mayTake) return;
    this.#due = true;
    this.round++;
    this.#clock.after(MOMENT, () => this.#look());
  }

  #look(): void {
    let [waiting, waited, held] = [0, 0, 0];
    for (const { sender, receiver } of this.members) {
      waiting += sender.large.bytesWaiting(Infinity);
      waited += sender.large.bytesWaiting(this.round);
      held += receiver.large.bytesAhead;
    }
    let room = waited > 0 ? this.#budget - held : 0;
    let deferred = waiting > waited;
    this.#mayTake = false;
    for (const { receiver } of this.members) {
      const [oldest] = receiver.large.announcements;
      if (oldest === undefined) continue;
      this.#mayTake = true;
      if (room <= 0) continue;
      if (receiver.activeRound >= this.round && this.round - oldest.round < PATIENCE) deferred = true;
      else room = receiver.large.takeAhead(room, this.#maxMessageSize);
    }
    this.#due = false;
    this.#maySend = waiting > 0;
    if (deferred) this.lookSoon();
  }
}
