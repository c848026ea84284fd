import type { Channel } from './channel.js';
import { PIECES_IN_FLIGHT, PIECE_SIZE, Tag } from './records.js';

/** Sends content from a ring of buffers, so that the disk runs while the network does. */
export class Outbox {
  readonly #channel: Channel;
  readonly #inFlight: Promise<Buffer>[] = [];

  constructor(channel: Channel) {
    this.#channel = channel;
  }

  /** Waits for a free buffer and has `fill` fill it. Resolves once the send has begun. */
  async send(length: number, fill: (piece: Buffer) => unknown): Promise<void> {
    const oldest = this.#inFlight.length === PIECES_IN_FLIGHT ? this.#inFlight.shift() : undefined;
    const buffer = (await oldest) ?? Buffer.allocUnsafeSlow(PIECE_SIZE);
    const piece = buffer.subarray(0, length);
    await fill(piece);
    this.#channel.throwIfStopped();
    const sent = this.#channel.connection.send(piece, { tag: Tag.content });
    this.#inFlight.push(sent.catch((error: unknown) => this.#channel.stop(error)).then(() => buffer));
  }
}
