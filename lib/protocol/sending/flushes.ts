import { abortable } from '../../common/abort.js';
import { NO_BYTES_YET } from '../../common/counters.js';
import { Deferred } from '../../common/deferred.js';
import { List } from '../../common/list.js';
import { RdmaError, concerning } from '../../api/errors.js';
import type { SessionState } from '../session-state.js';

/** The sends that were made between one flush and the next. */
export class SendGroup {
  previous: SendGroup | undefined = undefined;
  next: SendGroup | undefined = undefined;
  unsettled = 0;
  readonly index: number;

  constructor(index: number) {
    this.index = index;
  }
}

class Flush extends Deferred<void> {
  previous: Flush | undefined = undefined;
  next: Flush | undefined = undefined;
  /** The last group of sends that it waits for. */
  group = 0;
  /** Where its messages end in the stream. Unknown while some of them wait their turn. */
  messagesEnd: number | undefined = undefined;
  dataEnd = 0;
}

function droppedAtClose({ terms }: SessionState): RdmaError {
  const text =
    'The peer had begun to close, and dropped messages that were sent after that. Connect again to send them.';
  return concerning(terms.peer, new RdmaError('ERR_RDMA_CLOSED', text));
}

/** Knows which messages the peer has. A flush waits for earlier sends to settle, and then for their acknowledgement. */
export class Flushes {
  /** Where in the stream the latest small message ends. */
  messagesEnd = NO_BYTES_YET;
  /** The same, not counting the end of a byte stream, which a closing peer does not need. */
  dataEnd = NO_BYTES_YET;
  readonly #session: SessionState;
  readonly #waiting = new List<Flush>();
  /** The groups that have unsettled sends, oldest first. */
  readonly #groups = new List<SendGroup>();
  #current = new SendGroup(0);

  constructor(session: SessionState) {
    this.#session = session;
  }

  /** Whether the peer is known to have everything that was sent. */
  get delivered(): boolean {
    return (
      this.#groups.first === undefined &&
      this.dataEnd <= this.#session.closing.peerTook &&
      this.#isKnown(this.messagesEnd)
    );
  }

  /** The error to give if the peer has dropped a message whose send had resolved. */
  get dropped(): RdmaError | undefined {
    return this.dataEnd > this.#session.closing.peerTook ? droppedAtClose(this.#session) : undefined;
  }

  /** `allWritten` says that no send is waiting its turn. */
  add(allWritten: boolean, signal: AbortSignal | undefined): Promise<void> {
    const flush = new Flush();
    flush.group = this.#current.index;
    if (allWritten) this.#place(flush);
    this.#current = new SendGroup(flush.group + 1);
    this.#waiting.add(flush);
    return abortable(flush.promise, signal, () => {
      if (this.#waiting.has(flush)) this.#waiting.remove(flush);
    });
  }

  sendStarted(): SendGroup {
    if (this.#current.unsettled++ === 0) this.#groups.add(this.#current);
    return this.#current;
  }

  sendSettled(group: SendGroup, loss: Error | undefined): void {
    if (--group.unsettled === 0) this.#groups.remove(group);
    if (loss === undefined) return;
    for (let flush; (flush = this.#waiting.last) !== undefined && flush.group >= group.index;)
      this.#settle(flush, loss);
  }

  advance(): void {
    for (let flush; (flush = this.#waiting.first) !== undefined;) {
      if (flush.group >= (this.#groups.first?.index ?? Infinity)) return;
      const position = flush.messagesEnd ?? this.#place(flush);
      if (!this.#isKnown(position)) {
        this.#session.packets.requestAcknowledgement(position);
        return;
      }
      this.#settle(
        flush,
        flush.dataEnd > this.#session.closing.peerTook ? droppedAtClose(this.#session) : undefined,
      );
    }
  }

  /** Without an error, the connection has ended cleanly. */
  end(error: Error | undefined): void {
    this.advance();
    for (let flush; (flush = this.#waiting.first) !== undefined;) this.#settle(flush, error ?? this.dropped);
  }

  /** Whether the fate of every message up to `position` is known. */
  #isKnown(position: number): boolean {
    return (
      this.#session.packets.outbox.acknowledged >= position || this.#session.closing.peerTook !== Infinity
    );
  }

  #place(flush: Flush): number {
    flush.dataEnd = this.dataEnd;
    return (flush.messagesEnd = this.messagesEnd);
  }

  #settle(flush: Flush, error: Error | undefined): void {
    this.#waiting.remove(flush);
    if (error === undefined) flush.resolve();
    else flush.reject(error);
  }
}
