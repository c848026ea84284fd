import { onAbort } from '../common/abort.js';
import { RdmaError, protocolError } from '../errors.js';
import { List } from '../common/list.js';
import { ChunkSender, type ChunkSenderOwner } from './bulk/chunk-sender.js';
import { Flushes } from './flushes.js';
import { FrameType, MESSAGE_OVERHEAD } from '../wire/frames.js';
import { Send } from './operations.js';
import { Source } from './bulk/source.js';
import { bufferChanged } from '../common/watched-bytes.js';
import type { SessionState } from './session-state.js';

/** Sends wait once this much is queued for the link, which also gives the event loop its turn. */
const MAX_BACKLOG = 256 * 1024;

function undelivered(send: Send, verdict: 'cancelled' | 'declined'): RdmaError {
  const message = `a message of ${send.size} bytes with tag ${send.tag}`;
  return verdict === 'cancelled'
    ? new RdmaError(
        'ERR_RDMA_CANCELLED',
        `The peer discarded or aborted ${message}. It may be sent again.`,
        send,
      )
    : new RdmaError('ERR_RDMA_CLOSED', `The peer closed the connection without taking ${message}.`, send);
}

/** Without a link the peer cannot answer a withdrawal, but if it cannot have the whole message, its answer is known. */
function rejectIfUndeliverable(send: Send): void {
  if (send.withdrawal !== undefined && send.bytesPosted < send.size) send.reject(send.withdrawal.reason);
}

/** The sending half of a session: admits messages in order, as the peer's window allows, and settles them. */
export class Sender implements ChunkSenderOwner {
  readonly chunks: ChunkSender;
  readonly #session: SessionState;
  readonly flushes: Flushes;
  readonly #waiting = new List<Send>();
  readonly #announced = new Map<number, Send>();
  #unsettled = 0;
  #nextNumber = 0;
  #windowUsed = 0;
  #windowReturned = 0;

  constructor(session: SessionState) {
    this.#session = session;
    this.flushes = new Flushes(session.packets.outbox);
    this.chunks = new ChunkSender(session, this);
  }

  get idle(): boolean {
    return this.#unsettled === 0;
  }

  /** Whether the peer is known to have everything that was sent. */
  get delivered(): boolean {
    return this.flushes.delivered;
  }

  get progress(): number {
    return Math.min(this.#session.packets.outbox.acknowledged, this.flushes.messagesEnd);
  }

  /** The common case, which allocates nothing: a small message with nothing in its way. */
  trySend(data: Uint8Array, tag: number): boolean {
    const { terms, packets } = this.#session;
    if (data.length > terms.eagerLimit || this.#waiting.first !== undefined || !this.#hasRoom()) return false;
    packets.outbox.writePayload(data, this.#writeEager(tag, data.length));
    packets.push();
    return true;
  }

  send(
    views: readonly Uint8Array[],
    tag: number,
    signal: AbortSignal | undefined,
    marker = false,
  ): Promise<void> {
    const send = new Send(this.flushes.sendStarted(), tag, new Source(views));
    send.marker = marker;
    this.#unsettled++;
    this.#waiting.add(send);
    if (signal !== undefined) {
      send.stopWatching = onAbort(signal, () => {
        this.#abort(send, signal.reason);
        this.#session.advance();
      });
    }
    return send.promise;
  }

  flush(signal: AbortSignal | undefined): Promise<void> {
    return this.flushes.add(this.#waiting.first === undefined, signal);
  }

  pump(): void {
    for (let send = this.#waiting.first; send !== undefined && this.#hasRoom(); send = this.#waiting.first) {
      this.#waiting.remove(send);
      if (send.size > this.#session.terms.eagerLimit) this.#announce(send);
      else this.#copy(send);
    }
    const { link, paused } = this.#session;
    if (link !== undefined && !paused) this.chunks.pump(link);
    this.flushes.advance();
  }

  /** The announced message with this number, which the peer has not yet decided on. */
  undecided(number: number): Send {
    const send = this.#announced.get(number);
    if (send === undefined || send.verdict !== undefined) {
      throw protocolError(`it answered message ${number}, which is not waiting for an answer`);
    }
    return send;
  }

  decided(number: number, verdict: NonNullable<Send['verdict']>): void {
    const send = this.undecided(number);
    if (this.chunks.owes(send)) throw protocolError(`it settled message ${number} with a grant still out`);
    send.verdict = verdict;
    this.chunkLeft(send);
  }

  windowReturned(total: number): void {
    if (total < this.#windowReturned || total > this.#windowUsed) {
      throw protocolError(`it returned ${total} bytes of window, of ${this.#windowUsed} used`);
    }
    this.#windowReturned = total;
  }

  withdraw(send: Send, reason: unknown): void {
    if (send.withdrawal !== undefined) return;
    send.withdrawal = { reason };
    this.#session.packets.outbox.writeControl({ type: FrameType.withdraw, number: send.number });
  }

  chunkLeft(send: Send): void {
    // The verdict can overtake the completion of the last chunk, which the adapter may still read for a retry.
    if (send.verdict === undefined || send.chunksInFlight > 0) return;
    this.#announced.delete(send.number);
    if (send.verdict === 'done') {
      this.#session.counters.rendezvous++;
      this.#countSent(send.size);
      this.#resolve(send);
    } else {
      this.#reject(send, undelivered(send, send.verdict));
    }
  }

  linkLost(): void {
    this.chunks.reset();
    for (const send of this.#announced.values()) rejectIfUndeliverable(send);
  }

  /** The peer is closing, and drops the messages that end after position `taken` in the stream. */
  peerTook(taken: number): void {
    if (taken > this.#session.packets.outbox.acknowledged)
      throw protocolError(`it took ${taken} bytes, more than it has`);
    this.flushes.taken = Math.min(this.flushes.taken, taken);
  }

  /** The peer takes no more messages. It answers those that are announced itself. */
  declineWaiting(): void {
    this.#rejectWaiting((send) => undelivered(send, 'declined'));
  }

  /** Without an error, the peer has everything. */
  end(error: RdmaError | undefined): void {
    if (error !== undefined) {
      this.#rejectWaiting(() => error);
      for (const send of this.#announced.values()) this.#reject(send, error);
      this.#announced.clear();
    }
    this.flushes.end(error);
  }

  #hasRoom(): boolean {
    const { link, paused, terms, packets } = this.#session;
    if (link === undefined || paused || this.#windowUsed - this.#windowReturned >= terms.peerWindow)
      return false;
    // A backlog that survives a flush is waiting for credits or slots, whose return brings another look.
    if (packets.outbox.unsent >= MAX_BACKLOG) packets.flush();
    return packets.outbox.unsent < MAX_BACKLOG;
  }

  #writeEager(tag: number, size: number, marker = false): number {
    const { packets, counters } = this.#session;
    const at = packets.outbox.writeEager(tag, size);
    this.flushes.messagesEnd = packets.outbox.written;
    if (!marker) this.flushes.dataEnd = packets.outbox.written;
    this.#windowUsed += MESSAGE_OVERHEAD + size;
    counters.eager++;
    counters.bytesCopied += size;
    this.#countSent(size);
    return at;
  }

  #countSent(size: number): void {
    const { counters } = this.#session;
    counters.messagesSent++;
    counters.bytesSent += size;
  }

  #copy(send: Send): void {
    const { parts } = send.source;
    if (!parts.every((part) => part.intact)) {
      this.#reject(send, bufferChanged('data', send));
      return;
    }
    const at = this.#writeEager(send.tag, send.size, send.marker);
    for (const part of parts) this.#session.packets.outbox.writePayload(part.bytes, at + part.start);
    this.#resolve(send);
  }

  #announce(send: Send): void {
    send.number = this.#nextNumber++;
    this.#announced.set(send.number, send);
    this.#windowUsed += MESSAGE_OVERHEAD;
    const { tag, number, size } = send;
    this.#session.packets.outbox.writeControl({ type: FrameType.announce, number, tag, size });
  }

  #abort(send: Send, reason: unknown): void {
    send.stopWatching?.();
    if (this.#waiting.has(send)) {
      this.#waiting.remove(send);
      send.withdrawal = { reason };
      this.#reject(send, undefined);
    } else {
      send.stopWatching = this.#session.startGrace();
      this.withdraw(send, reason);
      if (this.#session.link === undefined) rejectIfUndeliverable(send);
    }
  }

  #rejectWaiting(errorFor: (send: Send) => RdmaError): void {
    for (let send = this.#waiting.first; send !== undefined; send = this.#waiting.first) {
      this.#waiting.remove(send);
      this.#reject(send, errorFor(send));
    }
  }

  #resolve(send: Send): void {
    this.#settled(send, undefined);
    send.resolve();
  }

  #reject(send: Send, error: RdmaError | undefined): void {
    const reason = send.withdrawal === undefined ? error : send.withdrawal.reason;
    // A flush does not wait for what its own end aborted, but must not hide any other loss.
    this.#settled(send, reason instanceof RdmaError ? reason : undefined);
    send.reject(reason);
  }

  #settled(send: Send, loss: RdmaError | undefined): void {
    send.stopWatching?.();
    this.#unsettled--;
    this.flushes.sendSettled(send.group, loss);
  }
}
