import { encodeJson } from '../common/schema.js';
import { messageOf } from '../errors.js';
import type { Connection } from '../index.js';
import { greet } from './greeting.js';
import { FILE_PROTOCOL, LONGEST_REASON, Tag, type TransferRecord } from './records.js';

/** Milliseconds that a stop waits for the peer. */
const GRACE = 3000;

const ignore = () => undefined;

/** A connection that carries one transfer, and ends it so that both ends know why. */
export class Channel {
  readonly connection: Connection;
  readonly #peer: 'sender' | 'receiver';
  readonly #stopped = new AbortController();
  #peerReason: Promise<string | undefined> | undefined;
  #deadline: NodeJS.Timeout | undefined;

  constructor(connection: Connection, peer: 'sender' | 'receiver') {
    this.connection = connection;
    this.#peer = peer;
  }

  /** Greets the peer, does `work`, and ends the connection. Rejects with the first cause of failure. */
  async run(signal: AbortSignal, work: () => Promise<void>): Promise<void> {
    const interrupt = () => this.stop(signal.reason);
    signal.addEventListener('abort', interrupt);
    try {
      const counterpart = this.#peer === 'sender' ? 'pindown send' : 'pindown receive';
      const greeted = greet(this.connection, { ...FILE_PROTOCOL, counterpart });
      if (signal.aborted) interrupt();
      await greeted;
      this.#peerReason = this.#awaitStop();
      await work();
      // The outcome is settled by now, so a close that fails changes nothing.
      await this.connection.close().catch(ignore);
    } catch (error) {
      this.stop(error);
      const peerReason = await this.#peerReason;
      if (peerReason === undefined || signal.aborted) throw this.#stopped.signal.reason;
      throw new Error(`The ${this.#peer} stopped: ${peerReason}`, { cause: error });
    } finally {
      signal.removeEventListener('abort', interrupt);
      clearTimeout(this.#deadline);
      this.connection.destroy();
    }
  }

  /** Tells the peer why. It then destroys the connection, which releases whatever waits here. */
  stop(error: unknown): void {
    if (this.#stopped.signal.aborted) return;
    this.#stopped.abort(error);
    const reason = Buffer.from(messageOf(error).slice(0, LONGEST_REASON));
    this.connection.send(reason, { tag: Tag.stop }).catch(ignore);
    this.#deadline = setTimeout(() => this.connection.destroy(), GRACE).unref();
  }

  throwIfStopped(): void {
    this.#stopped.signal.throwIfAborted();
  }

  async send(record: TransferRecord): Promise<void> {
    this.throwIfStopped();
    await this.connection.send(Buffer.from(encodeJson(record)), { tag: Tag.record });
  }

  /** Posted before any other receive, so that a stop comes here and not to one that takes any tag. */
  async #awaitStop(): Promise<string | undefined> {
    try {
      const { data } = await this.connection.receive({
        tag: Tag.stop,
        into: Buffer.alloc(4 * LONGEST_REASON),
      });
      this.connection.destroy();
      return data.toString();
    } catch {
      return undefined;
    }
  }
}
