import { abortable } from '../../common/abort.js';
import { Deferred } from '../../common/deferred.js';

/** The first name of a file that is in place. */
export interface Original {
  /** From the top of the transfer, in Latin-1. */
  path: string;
  /** Whether this transfer wrote it, or in a dry run would. */
  isWritten: boolean;
}

/** One name's turn in its group. */
export interface Membership {
  /** Resolves once the earlier names are settled, to the one to link to. If there is none, this one is copied. */
  earlier(): Promise<Original | undefined>;
  /** Call once this name is settled, with itself if it is in place. */
  settle(self?: Original): void;
}

/** The names that share a file at the source. They are dealt with in turn, so one that fails does the rest no harm. */
export class HardLinks {
  readonly #signal: AbortSignal;
  readonly #groups = new Map<number, Promise<Original | undefined>>();

  constructor(signal: AbortSignal) {
    this.#signal = signal;
  }

  /** Call in the order of the listing. */
  join(group: number): Membership {
    const before = this.#groups.get(group) ?? Promise.resolve(undefined);
    const settled = new Deferred<Original | undefined>();
    this.#groups.set(
      group,
      before.then((original) => original ?? settled.promise),
    );
    return { earlier: () => abortable(before, this.#signal), settle: (self) => settled.resolve(self) };
  }
}
