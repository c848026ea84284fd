import { codeOf } from '../api/errors.js';
import type { Session } from '../protocol/session.js';
import { ANY_TAG } from '../protocol/matching/matcher.js';
import { Backlog } from './backlog.js';
import { END_TAG, SLICES_IN_FLIGHT, SLICE_SIZE } from './writer.js';

/** What comes next in a stream. Null is the end. */
export type NextInStream = Buffer | null | Error;

const NOTHING = Buffer.alloc(0);

interface Pending {
  outcome: NextInStream | undefined;
}

/** Receives ahead of a stream's reader, up to `maxUnreceived`, so that a peer who writes first is not held up. */
export class StreamReader {
  readonly #session: Session;
  readonly #maxMessageSize: number;
  readonly #arrived: () => void;
  /** Receives in the order of their messages, which may finish in another. */
  readonly #pending: Pending[] = [];
  readonly #backlog = new Backlog();
  #end: null | Error | undefined;
  /** The next message is larger than a stream sends. It waits at the peer until the application asks for it. */
  #oversized = false;

  constructor(session: Session, maxMessageSize: number, arrived: () => void) {
    this.#session = session;
    this.#maxMessageSize = maxMessageSize;
    this.#arrived = arrived;
    this.#fill();
  }

  /** The next bytes, the end or the error, or undefined if it has not come. `asked` says that the application reads. */
  take(asked: boolean): NextInStream | undefined {
    const bytes = this.#backlog.shift();
    if (bytes !== undefined) {
      this.#fill();
      return bytes;
    }
    if (this.#oversized && asked && this.#pending.length === 0 && this.#end === undefined)
      this.#receive(true);
    return this.#end;
  }

  #fill(): void {
    while (
      this.#end === undefined &&
      !this.#oversized &&
      this.#pending.length < SLICES_IN_FLIGHT &&
      this.#backlog.size < this.#session.terms.window
    ) {
      this.#receive(false);
    }
  }

  #receive(anySize: boolean): void {
    const session = this.#session;
    const pending: Pending = { outcome: undefined };
    this.#pending.push(pending);
    const limit = anySize ? Math.max(this.#maxMessageSize, SLICE_SIZE) : SLICE_SIZE;
    session.receive(ANY_TAG, undefined, limit).then(
      ({ tag, data }) => {
        if (anySize) this.#oversized = false;
        this.#settle(pending, tag === END_TAG && data.length === 0 ? null : data);
      },
      (error: unknown) => {
        const postponed = !anySize && codeOf(error) === 'ERR_RDMA_TOO_LARGE';
        this.#oversized ||= postponed;
        const ended = error === session.closing.cleanEnd && !session.closing.requested;
        this.#settle(pending, postponed ? NOTHING : ended ? null : (error as Error));
      },
    );
  }

  #settle(settled: Pending, outcome: NextInStream): void {
    settled.outcome = outcome;
    for (let first = this.#pending[0]; first?.outcome !== undefined; first = this.#pending[0]) {
      this.#pending.shift();
      if (this.#end !== undefined) continue;
      if (first.outcome === null || first.outcome instanceof Error) this.#end = first.outcome;
      else this.#backlog.push(first.outcome);
    }
    this.#fill();
    this.#arrived();
  }
}
