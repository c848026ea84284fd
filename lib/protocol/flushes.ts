import { abortable } from '../common/abort.js';
import { Deferred } from '../common/deferred.js';
import { FrameType } from '../wire/frames.js';
import type { Outbox } from './outbox.js';

class Flush extends Deferred<void> {
  /** Sends up to this order came before the flush, and `sendsLeft` of them are unsettled. */
  through = 0;
  sendsLeft = 0;
  /** The stream position that must be acknowledged, known once those sends have settled. */
  position = Infinity;
}

/** The calls to `flush` that wait: first for earlier sends to settle, then for the peer to acknowledge them. */
export class Flushes {
  /** Where in the stream the latest small message ends. */
  messagesEnd = 0;
  readonly #outbox: Outbox;
  readonly #waiting = new Set<Flush>();
  #pinged = 0;

  constructor(outbox: Outbox) {
    this.#outbox = outbox;
  }

  add(through: number, sendsLeft: number, signal: AbortSignal | undefined): Promise<void> {
    const flush = Object.assign(new Flush(), { through, sendsLeft });
    this.#waiting.add(flush);
    return abortable(flush.promise, signal, () => this.#waiting.delete(flush));
  }

  sendSettled(order: number, loss: Error | undefined): void {
    if (this.#waiting.size === 0) return;
    for (const flush of this.#waiting) {
      if (order > flush.through) continue;
      flush.sendsLeft--;
      if (loss === undefined) continue;
      this.#waiting.delete(flush);
      flush.reject(loss);
    }
  }

  advance(): void {
    if (this.#waiting.size === 0) return;
    const outbox = this.#outbox;
    for (const flush of this.#waiting) {
      if (flush.sendsLeft > 0) return;
      flush.position = Math.min(flush.position, this.messagesEnd);
      if (outbox.acknowledged >= flush.position) {
        this.#waiting.delete(flush);
        flush.resolve();
      } else if (this.#pinged < flush.position) {
        this.#pinged = outbox.written;
        outbox.writeControl({ type: FrameType.ping });
      }
    }
  }

  /** Without an error, the peer has everything. */
  end(error: Error | undefined): void {
    this.advance();
    for (const flush of this.#waiting) {
      if (error === undefined) flush.resolve();
      else flush.reject(error);
    }
    this.#waiting.clear();
  }
}
