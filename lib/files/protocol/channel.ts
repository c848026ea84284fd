import { setMaxListeners } from 'node:events';
import { MAX_TEXT } from '../../common/schema.js';
import { messageOf } from '../../api/errors.js';
import type { TransferConnection } from './connection.js';
import { greet } from './greeting.js';
import { FILE_PROTOCOL, Tag } from './records.js';
import type { Report } from '../report.js';

/** Milliseconds that a stop waits for the peer. */
const GRACE = 3000;

const ignore = () => undefined;

/** What both ends of a transfer take. */
export interface TransferOptions {
  report: Report;
  signal: AbortSignal;
}

/** A connection that carries one transfer, and ends it so that both ends know why. */
export class FileChannel {
  readonly connection: TransferConnection;
  readonly #peer: 'sender' | 'receiver';
  readonly #options: TransferOptions;
  readonly #stopping = new AbortController();
  /** Aborts with the first cause of failure. */
  readonly stopped: AbortSignal = this.#stopping.signal;
  #peerReason: Promise<string | undefined> | undefined;
  #deadline: NodeJS.Timeout | undefined;

  constructor(connection: TransferConnection, role: 'sender' | 'receiver', options: TransferOptions) {
    this.connection = connection;
    this.#peer = role === 'sender' ? 'receiver' : 'sender';
    this.#options = options;
    // Each file that is resumed adds a listener, which lasts only as long as the transfer.
    setMaxListeners(0, this.stopped);
  }

  /** Greets the peer, does `work`, and ends the connection. Rejects with the first cause of failure. */
  async run(work: () => Promise<void>): Promise<void> {
    const { signal } = this.#options;
    const interrupt = () => this.stop(signal.reason);
    signal.addEventListener('abort', interrupt);
    try {
      const counterpart = this.#peer === 'sender' ? 'pindown send' : 'pindown receive';
      const greeted = greet(this.connection, { protocol: FILE_PROTOCOL, counterpart });
      if (signal.aborted) interrupt();
      await greeted;
      this.#peerReason = this.#awaitStop();
      await work();
      // The outcome is settled by now, so a close that fails changes nothing.
      await this.connection.close().catch(ignore);
    } catch (error) {
      this.stop(error);
      const peerReason = await this.#peerReason;
      if (signal.aborted) throw signal.reason;
      if (peerReason === undefined) throw this.stopped.reason;
      throw new Error(`The ${this.#peer} stopped: ${peerReason}`, { cause: error });
    } finally {
      signal.removeEventListener('abort', interrupt);
      clearTimeout(this.#deadline);
      this.connection.destroy();
    }
  }

  /** Tells the peer why. It then destroys the connection, which releases whatever waits here. */
  stop(error: unknown): void {
    if (this.stopped.aborted) return;
    this.#stopping.abort(error);
    const reason = Buffer.from(messageOf(error).slice(0, MAX_TEXT));
    this.connection.send(reason, { tag: Tag.stop }).catch(ignore);
    this.#deadline = setTimeout(() => this.connection.destroy(), GRACE).unref();
  }

  /** Posted before any other receive, so that a stop comes here and not to one that takes any tag. */
  async #awaitStop(): Promise<string | undefined> {
    try {
      const into = Buffer.alloc(4 * MAX_TEXT);
      const { data } = await this.connection.receive({ tag: Tag.stop, into });
      this.connection.destroy();
      return data.toString();
    } catch {
      return undefined;
    }
  }
}
