import type { Counters } from '../common/counters.js';
import { Deferred } from '../common/deferred.js';
import { RdmaError, messageOf, protocolError } from '../errors.js';
import type { Message } from '../types.js';
import type { Arrival } from './arrival.js';
import { PacketStream } from './packet-stream.js';
import { MAX_REPEATS } from './bulk/chunk-receiver.js';
import { FrameReader, type FrameListener } from './frame-reader.js';
import { Frame, type ControlFrame } from '../wire/frames.js';
import { startGrace } from './grace.js';
import type { Link, LinkListener, Platform, Terms } from './link.js';
import { DECLINED, Receiver } from './receiver.js';
import { Sender } from './sender.js';
import './keep-shapes-alive.js';
import type { Wiring } from './wiring.js';

/** Whoever supplies the links. */
export interface SessionHost {
  /** Closes the link, detaches it, and later attaches another. */
  replaceLink(reason: string): void;
  /** Tells the peer, outside the link, that its whole stream has arrived. */
  sayGoodbye(): void;
  /** Closes the link for good. On return it touches no buffer. */
  shutDown(error: RdmaError | undefined): void;
}

function closedError(how: string): RdmaError {
  return new RdmaError('ERR_RDMA_CLOSED', `The connection ${how}. Connect again to exchange more messages.`);
}

/** One connection's protocol, which outlives any one link: routes frames, and sees the connection to its end. */
export class Session implements Wiring, LinkListener, FrameListener {
  readonly terms: Terms;
  readonly platform: Platform;
  readonly counters: Counters;
  readonly channel: PacketStream;
  link: Link | undefined = undefined;
  paused = false;
  /** The error that marks a clean end of the incoming messages, once there has been one. */
  cleanEnd: RdmaError | undefined;
  /** Whether this end has called `close`. */
  closing = false;
  /** Lets a layer above send what it still holds when `close` is called. */
  beforeClose: (() => Promise<unknown>) | undefined;

  readonly #host: SessionHost;
  readonly #sender: Sender;
  readonly #receiver: Receiver;
  readonly #closed = new Deferred<RdmaError | undefined>();
  /** Why no new send is accepted. */
  #refusal: RdmaError | undefined;
  /** Why no new flush is. */
  #flushRefusal: RdmaError | undefined;
  #loss: RdmaError | undefined;

  #endSent = false;
  #endReceived = false;
  #goodbyeSent = false;
  #goodbyeReceived = false;
  #over = false;
  #damagedPackets = 0;

  constructor(host: SessionHost, terms: Terms, platform: Platform, counters: Counters) {
    this.#host = host;
    this.terms = terms;
    this.platform = platform;
    this.counters = counters;
    this.channel = new PacketStream(platform, new FrameReader(this, terms.eagerLimit));
    this.#sender = new Sender(this);
    this.#receiver = new Receiver(this);
  }

  get closed(): Promise<RdmaError | undefined> {
    return this.#closed.promise;
  }

  /** Whether the link holds none of the application's buffers. */
  get quiet(): boolean {
    return this.#sender.chunks.quiet && this.#receiver.chunks.quiet;
  }

  get receiving(): boolean {
    return this.#receiver.waiting;
  }

  /** Grows whenever data gets through, in either direction. */
  get progress(): number {
    return this.#sender.progress + this.#sender.chunks.progress + this.#receiver.progress;
  }

  trySend(data: Uint8Array, tag: number): boolean {
    return this.#refusal === undefined && this.#sender.trySend(data, tag);
  }

  send(views: readonly Uint8Array[], tag: number, signal?: AbortSignal): Promise<void> {
    if (this.#refusal !== undefined) return Promise.reject(this.#refusal);
    return this.#advanced(this.#sender.send(views, tag, signal));
  }

  receive(tag: number, into: Uint8Array | undefined, limit: number, signal?: AbortSignal): Promise<Message> {
    return this.#receiver.receive(tag, into, limit, signal);
  }

  discard(tag: number): boolean {
    return this.#advanced(this.#receiver.discard(tag));
  }

  flush(signal?: AbortSignal): Promise<void> {
    if (this.#flushRefusal !== undefined) return Promise.reject(this.#flushRefusal);
    return this.#over ? Promise.resolve() : this.#advanced(this.#sender.flush(signal));
  }

  async close(): Promise<void> {
    if (!this.closing) {
      this.closing = true;
      const error = closedError('was closed');
      if (!this.#over) this.cleanEnd = error;
      this.#receiver.decline(this.cleanEnd ?? this.#refusal ?? error);
      this.channel.outbox.writeControl({ type: Frame.closing });
      if (this.beforeClose !== undefined)
        await Promise.race([this.#advanced(this.beforeClose()), this.closed]);
      this.#refusal ??= error;
      this.#flushRefusal ??= error;
      this.advance();
    }
    await this.closed;
    if (this.#loss !== undefined) throw this.#loss;
  }

  destroy(): void {
    const error = closedError('was destroyed');
    this.#finish(error, true);
    this.cleanEnd = undefined;
    this.#refusal = this.#flushRefusal = error;
    this.#receiver.decline(error);
  }

  /** Ends the connection because the peer or the way to it is gone. */
  fail(error: RdmaError): void {
    // After the peer's end, all that can be missing is its word that it has ours.
    this.#finish(error, !(this.#endReceived && this.#endSent && this.#sender.delivered));
  }

  attach(link: Link, peerReceived: number): void {
    this.guard(() => {
      this.channel.attach(link, peerReceived);
      this.link = link;
      this.batchEnded();
    });
  }

  /** The link has been closed. */
  detach(): void {
    this.link = undefined;
    this.channel.detach();
    this.#sender.linkLost();
    this.#receiver.chunks.reset();
  }

  goodbyeArrived(): void {
    if (!this.#endSent) throw protocolError('it said goodbye out of turn');
    this.#goodbyeReceived = true;
    this.advance();
  }

  /** Runs a step on the peer's input, and ends the connection if that step throws. */
  guard(step: () => void): void {
    try {
      step();
    } catch (cause) {
      this.#broke(cause);
    }
  }

  advance(): void {
    if (this.#over) return;
    this.#pump();
    this.channel.push();
  }

  startGrace(): () => void {
    return startGrace(
      () => (this.link === undefined ? undefined : this.channel.packetsHeard),
      () => {
        const text =
          'The peer did not answer an abort in time, so the connection was destroyed to free the buffer.';
        this.fail(new RdmaError('ERR_RDMA_PEER_LOST', text));
      },
    );
  }

  packetArrived(slot: Buffer, length: number): void {
    if (this.link === undefined) return;
    try {
      const { received } = this.channel;
      if (!this.channel.accept(this.link, slot, length)) this.#packetDamaged();
      else if (this.#damagedPackets > 0 && (this.channel.received > received || this.#sender.delivered)) {
        this.counters.repaired++;
        this.#damagedPackets = 0;
      }
    } catch (cause) {
      this.#broke(cause);
    }
  }

  chunkArrived(length: number): void {
    this.guard(() => {
      if (this.link !== undefined) this.#receiver.chunks.landed(this.link, length);
    });
  }

  chunkSent(): void {
    this.#sender.chunks.chunkSent();
  }

  batchEnded(): void {
    if (this.#over) return;
    this.channel.reuseSlots();
    this.#pump();
    this.channel.flush();
  }

  eagerArrived(message: Arrival): void {
    this.#checkNotEnded();
    this.#receiver.arrived(message);
  }

  controlArrived({ type, flags, value, first, second, third }: Required<ControlFrame>): void {
    const { link } = this;
    // A grant or a notice that is replayed from an earlier link speaks of chunks that went down with it.
    switch (type) {
      case Frame.announce:
        this.#checkNotEnded();
        this.#receiver.announced(first, value, second);
        break;
      case Frame.grant:
        if (Number(third) !== link?.epoch) break;
        this.#sender.chunks.granted({
          send: this.#sender.undecided(first),
          offset: second,
          length: value,
          failures: flags,
        });
        break;
      case Frame.sent:
        if (first !== link?.epoch) break;
        this.#receiver.chunks.noticed(link, { length: value, pageBoundary: second, checksum: third });
        break;
      case Frame.done:
        this.#sender.decided(first, 'done');
        break;
      case Frame.dropped:
        this.#sender.decided(first, flags === DECLINED ? 'declined' : 'cancelled');
        break;
      case Frame.withdraw:
        this.#receiver.withdrawn(first);
        break;
      case Frame.window:
        this.#sender.windowReturned(first);
        break;
      case Frame.ping:
        this.channel.acknowledgeSoon();
        break;
      case Frame.closing:
        this.#refusal ??= closedError('was closed by the peer');
        this.#sender.declineWaiting();
        break;
      case Frame.end:
        this.#endArrived();
        break;
      default:
        throw protocolError(`it sent a frame of unknown type ${type}`);
    }
  }

  #advanced<Result>(result: Result): Result {
    this.advance();
    return result;
  }

  #pump(): void {
    this.#receiver.pump();
    this.#sender.pump();
    if (this.#refusal === undefined || !this.#sender.idle) return;
    if (!this.#endSent) {
      this.#endSent = true;
      this.channel.outbox.writeControl({ type: Frame.end });
    }
    if (!this.#endReceived) return;
    if (!this.#goodbyeSent) {
      this.#goodbyeSent = true;
      this.#host.sayGoodbye();
    }
    if (this.#goodbyeReceived) this.#finish(this.#refusal, false);
  }

  #checkNotEnded(): void {
    if (this.#endReceived) throw protocolError('it sent more after its end');
  }

  #endArrived(): void {
    this.#checkNotEnded();
    const end = this.cleanEnd ?? this.#refusal;
    if (end === undefined || !this.#receiver.idle) throw protocolError('it ended out of turn');
    this.#endReceived = true;
    this.#receiver.end((this.cleanEnd = end));
  }

  #packetDamaged(): void {
    this.counters.mismatches++;
    if (this.#damagedPackets++ < MAX_REPEATS) {
      this.#host.replaceLink('a packet failed verification');
      return;
    }
    throw new RdmaError(
      'ERR_RDMA_INTEGRITY',
      `A packet of small messages failed verification ${this.#damagedPackets} times, each on a new link. ` +
        'Suspect the adapters, the network or the memory of either host.',
    );
  }

  #broke(cause: unknown): void {
    const error =
      cause instanceof RdmaError ? cause : new RdmaError('ERR_RDMA_VERBS', messageOf(cause), { cause });
    this.#finish(error, true);
  }

  /** `error` goes to whatever is still pending. */
  #finish(error: RdmaError, failed: boolean): void {
    if (this.#over) return;
    this.#over = true;
    this.#host.shutDown(failed ? error : undefined);
    this.detach();
    if (failed) {
      if (!this.#sender.delivered) this.#loss = error;
      this.#refusal = this.#flushRefusal = error;
    }
    this.#sender.end(failed ? error : undefined);
    this.#receiver.fail(error);
    this.#closed.resolve(failed ? error : undefined);
  }
}
