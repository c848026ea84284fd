import { onAbort } from '../common/abort.js';
import { protocolError, type RdmaError } from '../errors.js';
import type { Message } from '../types.js';
import { Arrival } from './arrival.js';
import { ChunkReceiver } from './bulk/chunk-receiver.js';
import { asBuffer, checkFit, destinationFor } from './destination.js';
import { FrameType, type AnnounceFrame } from '../wire/frames.js';
import { Matcher } from './matcher.js';
import { Receive } from './operations.js';
import { Transfer } from './bulk/transfer.js';
import { WatchedBytes } from '../common/watched-bytes.js';
import { Window } from './window.js';
import type { SessionState } from './session-state.js';

/** The receiving half of a session: pairs messages with receives, and settles those. */
export class Receiver {
  readonly chunks: ChunkReceiver;
  readonly #session: SessionState;
  readonly #window: Window;
  readonly #matcher = new Matcher<Arrival, Receive>();
  /** Large messages that the sender has had no verdict on. */
  readonly #undecided = new Map<number, Arrival | Transfer>();
  readonly #transferOf = new Map<Receive, Transfer>();
  #nextNumber = 0;
  #nextOrder = 0;
  /** Set once no more messages will come, and given to receives that find none. */
  #end: RdmaError | undefined;
  #declining = false;

  constructor(session: SessionState) {
    this.#session = session;
    this.#window = new Window(session.terms.window, session.packets.outbox);
    this.chunks = new ChunkReceiver(session, (transfer) => {
      this.#finish(transfer);
    });
  }

  get idle(): boolean {
    return this.#undecided.size === 0;
  }

  /** Whether any receive is unsettled. */
  get waiting(): boolean {
    return this.#matcher.receives.first !== undefined || this.#transferOf.size > 0;
  }

  get progress(): number {
    return this.#window.used + this.chunks.progress;
  }

  receive(
    tag: number,
    into: Uint8Array | undefined,
    limit: number,
    signal: AbortSignal | undefined,
  ): Promise<Message> {
    const message = this.#matcher.messageFor(tag);
    if (message?.small === true && message.size <= (into?.length ?? limit)) {
      this.#dequeue(message);
      if (this.#window.due) this.#session.advance();
      return Promise.resolve(this.#delivered(message, into));
    }

    const receive = new Receive(this.#nextOrder++, tag, into && new WatchedBytes(into), limit);
    if (signal !== undefined) {
      receive.stopWatching = onAbort(signal, () => {
        this.#abort(receive, signal.reason);
        this.#session.advance();
      });
    }
    if (this.#settleAtOnce(receive, message)) this.#session.advance();
    else this.#matcher.receives.add(receive);
    return receive.promise;
  }

  discard(tag: number): boolean {
    const message = this.#matcher.messageFor(tag);
    if (message !== undefined) this.#drop(message);
    return message !== undefined;
  }

  announced({ number, tag, size }: AnnounceFrame): void {
    if (number !== this.#nextNumber++ || size === 0) {
      throw protocolError(`it announced message ${number}, of ${size} bytes, out of turn`);
    }
    const message = new Arrival(tag, size, number);
    this.#undecided.set(number, message);
    this.arrived(message);
  }

  withdrawn(number: number): void {
    if (number >= this.#nextNumber)
      throw protocolError(`it withdrew message ${number}, which it never announced`);
    const state = this.#undecided.get(number);
    if (state instanceof Transfer) {
      state.withdrawn = true;
      this.chunks.review(state);
    } else if (state !== undefined) {
      this.#drop(state);
    }
  }

  pump(): void {
    const { link, paused } = this.#session;
    if (link !== undefined && !paused) this.chunks.pump(link);
    this.#window.returnIfDue();
  }

  /** No more messages will come. Those that are queued can still be received. */
  end(error: RdmaError): void {
    this.#end ??= error;
    const { receives } = this.#matcher;
    for (let receive = receives.first; receive !== undefined; receive = receives.first) {
      receives.remove(receive);
      receive.reject(error);
    }
  }

  /** Takes nothing more, not even what is queued. Transfers under way go on. */
  decline(error: RdmaError): void {
    this.#declining = true;
    this.#end = error;
    this.end(error);
    const { arrivals } = this.#matcher;
    while (arrivals.first !== undefined) this.#drop(arrivals.first);
  }

  /** The link is gone for good. */
  fail(error: RdmaError): void {
    this.end(error);
    this.#undecided.clear();
    for (const transfer of this.#transferOf.values()) {
      transfer.receive.cancellation ??= { reason: error };
      this.chunks.review(transfer);
    }
  }

  arrived(message: Arrival): void {
    this.#window.use(message.payload);
    const matcher = this.#matcher;
    for (let receive = matcher.receiveFor(message.tag); receive; receive = matcher.receiveFor(message.tag)) {
      matcher.receives.remove(receive);
      if (!this.#take(message, receive)) continue;
      this.#window.free(message.payload);
      return;
    }
    if (message.small) message.keep();
    matcher.arrivals.add(message);
    if (this.#declining) this.#drop(message);
  }

  /** Returns false if the receive has to wait for a message. */
  #settleAtOnce(receive: Receive, message: Arrival | undefined): boolean {
    if (message === undefined) {
      if (this.#end === undefined) return false;
      receive.reject(this.#end);
    } else if (this.#take(message, receive)) {
      this.#dequeue(message);
    }
    return true;
  }

  /** Returns false, having rejected the receive, if the message does not fit it. */
  #take(message: Arrival, receive: Receive): boolean {
    if (!message.small && !this.#undecided.has(message.number)) {
      // It was cut off. Its place in the order is kept, so that later messages cannot hide the gap.
      receive.reject(this.#end);
      return true;
    }
    try {
      checkFit(message, receive);
      if (message.small) receive.resolve(this.#delivered(message, receive.into?.bytes));
      else this.#start(new Transfer(message, receive, destinationFor(message, receive)));
      return true;
    } catch (error) {
      receive.reject(error);
      return false;
    }
  }

  #delivered(message: Arrival, into: Uint8Array | undefined): Message {
    if (into === undefined) return this.#counted(message.tag, message.keep());
    message.copyTo(into);
    return this.#counted(message.tag, asBuffer(into, message.size));
  }

  #start(transfer: Transfer): void {
    this.#undecided.set(transfer.message.number, transfer);
    this.#transferOf.set(transfer.receive, transfer);
    this.chunks.review(transfer);
  }

  #finish({ message, receive, target, verified }: Transfer): void {
    this.#transferOf.delete(receive);
    if (verified === message.size) {
      this.#decide(message, 'done');
      receive.resolve(this.#counted(message.tag, asBuffer(target.bytes, message.size)));
      return;
    }
    this.#decide(message, 'dropped');
    if (receive.cancellation !== undefined) receive.reject(receive.cancellation.reason);
    else if (!this.#settleAtOnce(receive, this.#matcher.messageFor(receive.tag)))
      this.#matcher.restore(receive);
  }

  #abort(receive: Receive, reason: unknown): void {
    receive.stopWatching?.();
    receive.cancellation ??= { reason };
    const transfer = this.#transferOf.get(receive);
    if (transfer === undefined) {
      this.#matcher.receives.remove(receive);
      receive.reject(reason);
    } else {
      receive.stopWatching = this.#session.startGrace();
      this.chunks.review(transfer);
    }
  }

  #drop(message: Arrival): void {
    this.#dequeue(message);
    if (!message.small) this.#decide(message, 'dropped');
  }

  #dequeue(message: Arrival): void {
    this.#matcher.arrivals.remove(message);
    this.#window.free(message.payload);
  }

  #decide({ number }: Arrival, verdict: 'done' | 'dropped'): void {
    if (!this.#undecided.delete(number)) return;
    this.#session.packets.outbox.writeControl(
      verdict === 'done'
        ? { type: FrameType.done, number }
        : { type: FrameType.dropped, number, closing: this.#declining },
    );
  }

  #counted(tag: number, data: Buffer): Message {
    const { counters } = this.#session;
    counters.messagesReceived++;
    counters.bytesReceived += data.length;
    return { tag, data };
  }
}
