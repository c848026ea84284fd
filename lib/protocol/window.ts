import { protocolError } from '../errors.js';
import { FrameType, MESSAGE_OVERHEAD } from '../wire/frames.js';
import type { Outbox } from './outbox.js';

/** The receiving end's account of `maxUnreceived`. Sizes are of queued payload, which a large message lacks. */
export class Window {
  used = 0;
  readonly #size: number;
  readonly #outbox: Outbox;
  #freed = 0;
  #returned = 0;

  constructor(size: number, outbox: Outbox) {
    this.#size = size;
    this.#outbox = outbox;
  }

  use(payload: number): void {
    // One message may overshoot, so that a window of any size lets any message through.
    if (this.used - this.#returned >= this.#size) {
      throw protocolError(`it sent a message beyond the ${this.#size} bytes that may be queued`);
    }
    this.used += MESSAGE_OVERHEAD + payload;
  }

  free(payload: number): void {
    this.#freed += MESSAGE_OVERHEAD + payload;
  }

  /** Whether there is room to return, and the peer is near enough to waiting to need it. */
  get due(): boolean {
    return this.#freed > this.#returned && (this.used - this.#returned) * 2 >= this.#size;
  }

  returnIfDue(): void {
    if (!this.due) return;
    this.#returned = this.#freed;
    this.#outbox.writeControl({ type: FrameType.window, freed: this.#returned });
  }
}
