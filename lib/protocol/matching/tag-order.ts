import { NumberMap } from '../../common/number-map.js';
import type { Receive, Received } from './receive.js';

/**
 * Makes the receives of one tag resolve in the order of their messages, although a short one arrives sooner. A receive
 * that has matched is in no queue, so its `previous` and `next` link those of its tag.
 */
export class TagOrder {
  size = 0;
  /** By tag. */
  readonly #latest = new NumberMap<Receive>();

  /** Whether a message with this tag is still on its way. */
  has(tag: number): boolean {
    return this.size > 0 && this.#latest.get(tag) !== undefined;
  }

  add(receive: Receive, tag: number): void {
    const previous = (receive.previous = this.#latest.get(tag));
    if (previous !== undefined) previous.next = receive;
    this.#latest.set((receive.matchedTag = tag), receive);
    this.size++;
  }

  /** Resolves a receive as soon as the earlier ones of its tag have settled. */
  resolve(receive: Receive, message: Received): void {
    if (receive.previous !== undefined) {
      receive.held = message;
      return;
    }
    receive.resolve(message);
    this.remove(receive);
  }

  /** Those behind it wait for it no longer. */
  remove(receive: Receive): void {
    let next = this.#unlink(receive);
    while (next?.held !== undefined && next.previous === undefined) {
      next.resolve(next.held);
      next = this.#unlink(next);
    }
  }

  /** Returns the receive that was behind it. */
  #unlink(receive: Receive): Receive | undefined {
    const { previous, next, matchedTag } = receive;
    if (matchedTag < 0) return undefined;
    if (previous !== undefined) previous.next = next;
    if (next !== undefined) next.previous = previous;
    else if (previous !== undefined) this.#latest.set(matchedTag, previous);
    else this.#latest.delete(matchedTag);
    receive.previous = receive.next = undefined;
    receive.matchedTag = -1;
    this.size--;
    return next;
  }
}
