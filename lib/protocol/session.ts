import type { Clock } from '../common/clock.js';
import type { Counters } from '../common/counters.js';
import { Deferred } from '../common/deferred.js';
import { RdmaError, messageOf } from '../errors.js';
import type { Message } from '../types.js';
import type { Terms } from '../wire/terms.js';
import { FrameType } from '../wire/frames.js';
import { Closing, closedError } from './closing.js';
import { Dispatcher } from './dispatcher.js';
import './keep-shapes-alive.js';
import type { Link, Platform } from './link.js';
import { PacketStream } from './packet-stream.js';
import { Receiver } from './receiver.js';
import { Sender } from './sender.js';
import type { SessionServices, SessionState } from './session-state.js';

/** The peer has 2 s of silence, or 10 s in all, to answer an abort. */
const GRACE = { tick: 500, silentTicks: 4, mostTicks: 20 };

interface Receipt {
  readonly received: number;
  readonly taken?: number | undefined;
}

/** Whoever supplies the links. */
export interface SessionHost {
  /** Closes the link, detaches it, and later attaches another. */
  replaceLink(reason: string): void;
  /** Tells the peer, outside the link, that its whole stream has arrived. */
  sendGoodbye(): void;
  /** Closes the link for good. On return it touches no buffer. */
  shutDown(error: RdmaError | undefined): void;
}

/** One connection's protocol, which outlives any one link: takes the application's calls, and sees them to an end. */
export class Session implements SessionState {
  readonly terms: Terms;
  readonly platform: Platform;
  readonly counters: Counters;
  readonly clock: Clock;
  readonly host: SessionHost;
  readonly packets: PacketStream;
  readonly sender: Sender;
  readonly receiver: Receiver;
  readonly ending = new Closing();
  /** What a link reports to. */
  readonly dispatcher: Dispatcher;
  link: Link | undefined = undefined;
  paused = false;
  /** The error that marks a clean end of the incoming messages, once there has been one. */
  cleanEnd: RdmaError | undefined;
  /** Whether this end has called `close`. */
  closing = false;
  /** Lets a layer above send what it still holds when `close` is called. */
  beforeClose: (() => Promise<unknown>) | undefined;

  readonly #closed = new Deferred<RdmaError | undefined>();
  #flushRefusal: RdmaError | undefined;
  #loss: RdmaError | undefined;

  constructor(host: SessionHost, terms: Terms, { platform, counters, clock }: SessionServices) {
    this.host = host;
    this.terms = terms;
    this.platform = platform;
    this.counters = counters;
    this.clock = clock;
    this.packets = new PacketStream();
    this.sender = new Sender(this);
    this.receiver = new Receiver(this);
    this.dispatcher = new Dispatcher(this);
  }

  get closed(): Promise<RdmaError | undefined> {
    return this.#closed.promise;
  }

  get over(): boolean {
    return this.ending.state === 'closed';
  }

  /** Whether the link holds none of the application's buffers. */
  get quiet(): boolean {
    return this.sender.chunks.quiet && this.receiver.chunks.quiet;
  }

  /** Grows whenever data gets through, in either direction. */
  get progress(): number {
    return this.sender.progress + this.sender.chunks.progress + this.receiver.progress;
  }

  /** Sends a small message if nothing is in its way, and returns whether it did. */
  trySend(data: Uint8Array, tag: number): boolean {
    return this.ending.refusal === undefined && this.sender.trySend(data, tag);
  }

  send(views: readonly Uint8Array[], tag: number, signal?: AbortSignal): Promise<void> {
    if (this.ending.refusal !== undefined) return Promise.reject(this.ending.refusal);
    return this.#advanced(this.sender.send(views, tag, signal));
  }

  /** Sends an empty message that ends a byte stream. A closing peer may drop it, and nothing counts as lost. */
  sendEndMarker(tag: number): Promise<void> {
    if (this.ending.refusal !== undefined) return Promise.reject(this.ending.refusal);
    return this.#advanced(this.sender.send([], tag, undefined, true));
  }

  receive(tag: number, into: Uint8Array | undefined, limit: number, signal?: AbortSignal): Promise<Message> {
    return this.receiver.receive(tag, into, limit, signal);
  }

  discard(tag: number): boolean {
    return this.#advanced(this.receiver.discard(tag));
  }

  flush(signal?: AbortSignal): Promise<void> {
    if (this.#flushRefusal !== undefined) return Promise.reject(this.#flushRefusal);
    return this.over ? Promise.resolve() : this.#advanced(this.sender.flush(signal));
  }

  async close(): Promise<void> {
    if (!this.closing) {
      this.closing = true;
      const error = closedError('was closed');
      if (!this.over) this.cleanEnd = error;
      this.receiver.decline(this.cleanEnd ?? this.ending.refusal ?? error);
      this.packets.announceClosing(this.terms.version);
      if (this.beforeClose !== undefined)
        await Promise.race([this.#advanced(this.beforeClose()), this.closed]);
      this.ending.begin(error);
      this.#flushRefusal ??= error;
      this.advance();
    }
    await this.closed;
    if (this.#loss !== undefined) throw this.#loss;
  }

  destroy(): void {
    const error = closedError('was destroyed');
    this.#finish(error);
    this.cleanEnd = undefined;
    this.ending.refusal = this.#flushRefusal = error;
    this.receiver.decline(error);
  }

  /** Ends the connection because the peer or the way to it is gone. */
  fail(error: RdmaError): void {
    // After the peer's end, all that can be missing is its word that it has ours.
    this.#finish(this.ending.bothEnded && this.sender.delivered ? undefined : error);
  }

  /** Ends the connection because a step on the peer's input threw. */
  crash(cause: unknown): void {
    this.#finish(
      cause instanceof RdmaError ? cause : new RdmaError('ERR_RDMA_VERBS', messageOf(cause), { cause }),
    );
  }

  /** Takes the control socket's word of what the peer has. Throws if that is more than was sent. */
  receiptArrived({ received, taken }: Receipt): void {
    const { outbox } = this.packets;
    if (received > outbox.acknowledged) outbox.acknowledge(received);
    if (taken !== undefined) this.sender.peerTook(taken);
  }

  attach(link: Link, receipt: Receipt): void {
    this.packets.attach(link.packets, receipt.received);
    this.receiptArrived(receipt);
    this.link = link;
    this.dispatcher.batchEnded();
  }

  /** The link has been closed. */
  detach(): void {
    this.link = undefined;
    this.packets.detach();
    this.sender.linkLost();
    this.receiver.chunks.reset();
  }

  advance(): void {
    if (this.over) return;
    this.pump();
    this.packets.push();
  }

  /** Writes the frames that are due. */
  pump(): void {
    this.receiver.pump();
    this.sender.pump();
    for (let state; (state = this.ending.step(this.sender.idle)) !== undefined;) {
      if (state === 'ended') this.packets.outbox.writeControl({ type: FrameType.end });
      else if (state === 'leaving') this.host.sendGoodbye();
      else this.#finish(undefined);
    }
  }

  // It counts ticks and not time, so that a pause of this process is not held against the peer.
  // No tick counts without a link: the buffer is safe then, and that wait has a limit of its own.
  startGrace(): () => void {
    let [ticks, silentTicks, heard] = [0, 0, this.packets.heard];
    const tick = () => {
      stop = this.clock.after(GRACE.tick, tick);
      if (this.link === undefined) return;
      silentTicks = this.packets.heard === heard ? silentTicks + 1 : 0;
      heard = this.packets.heard;
      if (++ticks < GRACE.mostTicks && silentTicks < GRACE.silentTicks) return;
      const text =
        'The peer did not answer an abort in time, so the connection was destroyed to free the buffer.';
      this.fail(new RdmaError('ERR_RDMA_PEER_LOST', text));
    };
    let stop = this.clock.after(GRACE.tick, tick);
    return () => {
      stop();
    };
  }

  #advanced<Result>(result: Result): Result {
    this.advance();
    return result;
  }

  /** Without a failure, the end is clean. */
  #finish(failure: RdmaError | undefined): void {
    if (this.over) return;
    this.ending.state = 'closed';
    this.host.shutDown(failure);
    this.detach();
    if (failure !== undefined) {
      if (!this.sender.delivered) this.#loss = failure;
      this.ending.refusal = this.#flushRefusal = failure;
    } else {
      this.#loss = this.sender.flushes.dropped;
      this.#flushRefusal ??= this.#loss;
    }
    this.sender.end(failure);
    this.receiver.fail(this.ending.refusal ?? closedError('was closed'));
    this.#closed.resolve(failure);
  }
}
