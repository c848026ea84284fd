import type { Clock } from '../common/clock.js';
import { Traffic, type Counters } from '../common/counters.js';
import type { Platform } from '../common/platform.js';
import { RdmaError, messageOf } from '../api/errors.js';
import type { Message } from '../api/types.js';
import type { Terms } from '../wire/terms.js';
import { Channel, type RequestChannel } from '../wire/frames.js';
import { ByteList } from './rendezvous/byte-list.js';
import type { ChunkHasher } from './rendezvous/hasher.js';
import { Closing } from './closing.js';
import { Dispatcher } from './dispatcher.js';
import { CHECKING, checkInvariants } from './invariants.js';
import './keep-shapes-alive.js';
import type { ReceiveBlocks } from './lease.js';
import type { Link } from './link.js';
import { PacketStream } from './packets/packet-stream.js';
import type { EarlyIntake } from './matching/early-intake.js';
import type { Destination } from './matching/receive.js';
import { Requests } from './rpc/requests.js';
import { RequestService } from './rpc/service.js';
import { Receiver } from './matching/receiver.js';
import { Sender } from './sending/sender.js';
import type { SessionHost, SessionServices, SessionState } from './session-state.js';
import { StallWatch } from './stalls.js';

interface Receipt {
  readonly received: number;
  readonly taken?: number | undefined;
}

/** One connection's protocol, which outlives any one link: takes the application's calls, and sees them to an end. */
export class Session implements SessionState {
  readonly terms: Terms;
  readonly platform: Platform;
  readonly counters: Counters;
  readonly clock: Clock;
  readonly hasher: ChunkHasher;
  readonly blocks: ReceiveBlocks;
  readonly intake: EarlyIntake;
  readonly warn: (text: string) => void;
  readonly traffic: Traffic;
  readonly host: SessionHost;
  readonly packets: PacketStream;
  readonly sender: Sender;
  readonly receiver: Receiver;
  readonly requests: Requests;
  readonly services: Record<RequestChannel, RequestService>;
  readonly closing: Closing = new Closing(this);
  /** What a link reports to. */
  readonly dispatcher: Dispatcher;
  link: Link | undefined = undefined;
  paused = false;
  readonly #stalls: StallWatch = new StallWatch(this);

  constructor(host: SessionHost, terms: Terms, services: SessionServices) {
    const { platform, counters, clock, hasher, blocks, intake, warn } = services;
    this.host = host;
    this.terms = terms;
    this.platform = platform;
    this.counters = counters;
    this.clock = clock;
    this.hasher = hasher;
    this.blocks = blocks;
    this.intake = intake;
    this.warn = warn;
    this.traffic = new Traffic(counters.traffic);
    this.packets = new PacketStream(terms, clock, () => this.#vacateSlots());
    this.sender = new Sender(this);
    this.receiver = new Receiver(this);
    this.requests = new Requests(this);
    this.services = {
      [Channel.requests]: new RequestService(this, Channel.requests),
      [Channel.exposures]: new RequestService(this, Channel.exposures),
    };
    this.dispatcher = new Dispatcher(this);
    intake.members.add(this);
    void this.closed.then(() => {
      intake.members.delete(this);
      intake.lookSoon();
      this.#stalls.stop();
    });
  }

  get closed(): Promise<RdmaError | undefined> {
    return this.closing.closed;
  }

  get over(): boolean {
    return this.closing.state === 'closed';
  }

  /** Whether the link holds none of the application's buffers. */
  get quiet(): boolean {
    return this.sender.large.chunks.quiet && this.receiver.large.chunks.quiet;
  }

  /** Grows whenever data gets through, in either direction. */
  get progress(): number {
    return this.sender.progress + this.receiver.progress;
  }

  /** Sends a small message if nothing is in its way, and returns whether it did. */
  trySend(data: Uint8Array, tag: number): boolean {
    return this.closing.refusal === undefined && this.sender.trySend(Channel.messages, data, tag, 0);
  }

  /** As `Sender.copyAhead`. */
  copyAhead(data: Uint8Array, tag: number): Promise<void> | undefined {
    return this.closing.refusal === undefined ? this.sender.copyAhead(data, tag) : undefined;
  }

  send(views: readonly Uint8Array[], tag: number, signal?: AbortSignal): Promise<void> {
    if (this.closing.refusal !== undefined) return Promise.reject(this.closing.refusal);
    const { previous, result } = this.sender.send(Channel.messages, views, tag, 0, signal);
    // Behind a send that is still waiting its turn, it changes nothing yet.
    return previous === undefined ? this.#advanced(result.promise) : result.promise;
  }

  /** Sends an empty message that ends a byte stream. A closing peer may drop it, and nothing counts as lost. */
  sendEndMarker(tag: number): Promise<void> {
    if (this.closing.refusal !== undefined) return Promise.reject(this.closing.refusal);
    const send = this.sender.send(Channel.messages, [], tag, 0);
    send.marker = true;
    return this.#advanced(send.result.promise);
  }

  receive(tag: number, into: Destination, limit: number, signal?: AbortSignal): Promise<Message> {
    return into instanceof ByteList
      ? this.receiver.receiveLater(tag, into, limit, signal)
      : this.receiver.receive(tag, into, limit, signal);
  }

  discard(tag: number): boolean {
    return this.#advanced(this.receiver.discard(Channel.messages, tag));
  }

  flush(signal?: AbortSignal): Promise<void> {
    const { flushRefusal } = this.closing;
    if (flushRefusal !== undefined) return Promise.reject(flushRefusal);
    return this.over ? Promise.resolve() : this.#advanced(this.sender.flush(signal));
  }

  close(drain = false): Promise<void> {
    return this.closing.close(drain);
  }

  destroy(): void {
    this.closing.destroy();
  }

  /** Ends the connection because the peer or the way to it is gone. */
  fail(error: RdmaError): void {
    this.closing.fail(error);
  }

  /** Ends the connection because a step on the peer's input threw. */
  crash(cause: unknown): void {
    this.closing.finish(
      cause instanceof RdmaError ? cause : new RdmaError('ERR_RDMA_VERBS', messageOf(cause), { cause }),
    );
  }

  /** What this end has, for a message on the control socket. */
  receipt(): Receipt {
    return { received: this.packets.receipt(), taken: this.closing.taken };
  }

  /** Takes the control socket's word of what the peer has. Throws if that is more than was sent. */
  receiptArrived({ received, taken }: Receipt): void {
    const { outbox } = this.packets;
    if (received > outbox.acknowledged) outbox.acknowledge(received);
    this.closing.takenArrived(taken);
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
    this.sender.large.chunks.reset();
    this.receiver.large.chunks.reset();
  }

  advance(): void {
    if (this.over) return;
    try {
      this.pump();
      this.packets.push();
      if (this.sender.large.chunks.busy) this.link?.wake();
    } catch (cause) {
      this.crash(cause);
    }
  }

  /** Writes the frames that are due. */
  pump(): void {
    this.receiver.pump();
    this.sender.pump();
    this.closing.step();
    this.#stalls.check();
    if (CHECKING) checkInvariants(this);
  }

  #vacateSlots(): void {
    try {
      this.receiver.vacateSlots();
    } catch (cause) {
      this.crash(cause);
    }
  }

  #advanced<Result>(result: Result): Result {
    this.advance();
    return result;
  }
}
