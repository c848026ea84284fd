import type { Message } from '../index.js';
import type { Channel } from './channel.js';
import { PIECES_IN_FLIGHT, PIECE_SIZE } from './records.js';

/** Keeps receives posted into a ring of buffers, so that the network runs while the disk does. */
export class Inbox {
  readonly #channel: Channel;
  readonly #posted: { into: Buffer; message: Promise<Message> }[] = [];
  #lent: Buffer = Buffer.allocUnsafeSlow(PIECE_SIZE);

  constructor(channel: Channel) {
    this.#channel = channel;
    while (this.#posted.length < PIECES_IN_FLIGHT - 1) this.#post(Buffer.allocUnsafeSlow(PIECE_SIZE));
  }

  /** The next message in the order sent. Its data is valid until the next call. */
  async next(): Promise<Message> {
    this.#channel.throwIfStopped();
    const newest = this.#post(this.#lent);
    const { into, message } = this.#posted.shift() ?? newest;
    this.#lent = into;
    return message;
  }

  #post(into: Buffer) {
    const posted = { into, message: this.#channel.connection.receive({ into }) };
    // Receives that are still posted at the end reject, and nobody takes them.
    posted.message.catch(() => undefined);
    this.#posted.push(posted);
    return posted;
  }
}
