import { MESSAGE_OVERHEAD } from '../wire/frames.js';
import type { Session } from '../protocol/session.js';
import { ANY_TAG } from '../protocol/matcher.js';
import { List, type Linked } from '../common/list.js';
import { END_TAG, SLICES_IN_FLIGHT, SLICE_SIZE } from './writer.js';

interface Pending extends Linked<Pending> {
  /** Null is the end. */
  outcome: Buffer | null | Error | undefined;
}

/** Receives ahead of a stream's reader, up to `maxUnreceived`, so that a peer who writes first is not held up. */
export class StreamReader {
  readonly #session: Session;
  readonly #limit: number;
  readonly #arrived: () => void;
  readonly #pending = new List<Pending>();
  #receiving = 0;
  #held = 0;
  #ended = false;

  constructor(session: Session, maxMessageSize: number, arrived: () => void) {
    this.#session = session;
    this.#limit = Math.max(maxMessageSize, SLICE_SIZE);
    this.#arrived = arrived;
    this.#fill();
  }

  /** The next bytes, the end or the error, in order. Undefined means that it has not come yet. */
  take(): Pending['outcome'] {
    const { first } = this.#pending;
    if (first?.outcome === undefined) return undefined;
    this.#pending.remove(first);
    if (first.outcome instanceof Buffer) this.#held -= MESSAGE_OVERHEAD + first.outcome.length;
    this.#fill();
    return first.outcome;
  }

  #fill(): void {
    const session = this.#session;
    while (!this.#ended && this.#receiving < SLICES_IN_FLIGHT && this.#held < session.terms.window) {
      const pending: Pending = { previous: undefined, next: undefined, outcome: undefined };
      this.#pending.add(pending);
      this.#receiving++;
      session.receive(ANY_TAG, undefined, this.#limit).then(
        ({ tag, data }) => {
          this.#settle(pending, tag === END_TAG && data.length === 0 ? null : data);
        },
        (error: unknown) => {
          this.#settle(pending, error === session.cleanEnd && !session.closing ? null : (error as Error));
        },
      );
    }
  }

  #settle(pending: Pending, outcome: Buffer | null | Error): void {
    pending.outcome = outcome;
    this.#receiving--;
    if (outcome instanceof Buffer) this.#held += MESSAGE_OVERHEAD + outcome.length;
    else this.#ended = true;
    this.#fill();
    this.#arrived();
  }
}
