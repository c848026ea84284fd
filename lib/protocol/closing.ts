import { RdmaError, concerning, protocolError } from '../api/errors.js';
import { Deferred } from '../common/deferred.js';
import { Channel, FrameType, type RequestChannel } from '../wire/frames.js';
import { ANY_TAG } from './matching/matcher.js';
import type { RequestParts, Requests } from './rpc/requests.js';
import type { RequestService } from './rpc/service.js';
import type { ClosingFacts } from './session-state.js';

/** This end's way to a close, in order. docs/internals/protocol.md has the diagram. */
export type ClosingState =
  | 'open'
  /** This end starts no more handlers. Those that are running can still use the connection. */
  | 'draining'
  /** One end has called `close`. No send is accepted, and the earlier ones are settling. */
  | 'settling'
  /** This end has sent `end`, and waits for the peer's. */
  | 'ended'
  /** It has the peer's `end`, has said goodbye, and waits for the peer's goodbye. */
  | 'leaving'
  /** A failure leads here from any state. */
  | 'closed';

interface Parts extends RequestParts {
  readonly services: Record<RequestChannel, RequestService>;
  readonly requests: Requests;
  detach(): void;
}

/** Owns the end of a session, clean or not. It tells each part when to stop, and they only read its fields. */
export class Closing implements ClosingFacts {
  state: ClosingState = 'open';
  refusal: RdmaError | undefined;
  receiveRefusal: RdmaError | undefined;
  declining = false;
  peerTook = Infinity;
  /** Whether this end has called `close`. */
  requested = false;
  /** How much of the peer's stream this end had by then. */
  taken: number | undefined;
  /** Why a flush cannot succeed any more. */
  flushRefusal: RdmaError | undefined;
  /** The error that marks a clean end of the incoming messages, once there has been one. */
  cleanEnd: RdmaError | undefined;
  /** Lets a layer above send what it still holds when `close` is called. */
  beforeClose: (() => Promise<unknown>) | undefined;

  readonly #session: Parts;
  readonly #closed = new Deferred<RdmaError | undefined>();
  #loss: RdmaError | undefined;
  // The goodbye travels on the control socket, so it can overtake the `end` frame.
  #peerEnded = false;
  #peerLeft = false;

  constructor(session: Parts) {
    this.#session = session;
  }

  /** Resolves to the failure, if the end was not clean. */
  get closed(): Promise<RdmaError | undefined> {
    return this.#closed.promise;
  }

  /** The first half of a drain, which a context does for all its connections before it closes any. */
  finishHandlers(): Promise<void> {
    if (this.state === 'open') this.state = 'draining';
    return this.#session.services[Channel.requests].drain();
  }

  /** Rejects if a message whose send had resolved may be lost. */
  async close(drain: boolean): Promise<void> {
    if (drain && !this.requested) {
      await this.finishHandlers();
      await this.#session.requests.recall(this.#error('is closing'));
    }
    if (!this.requested) {
      const { packets } = this.#session;
      const error = this.#error('was closed');
      this.requested = true;
      if (this.state !== 'closed') this.cleanEnd ??= error;
      this.#stopServing(error, undefined);
      this.#decline(this.cleanEnd ?? this.refusal ?? error);
      packets.outbox.writeFrame({ type: FrameType.closing, taken: (this.taken = packets.received) });
      // The acknowledgement of a dropped message must not overtake the frame that says it was dropped.
      packets.withholdAcknowledgements();
      if (this.beforeClose !== undefined) {
        const sent = this.beforeClose();
        this.#session.advance();
        await Promise.race([sent, this.closed]);
      }
      this.#refuseSends(error);
      this.flushRefusal ??= error;
      this.#session.advance();
    }
    await this.closed;
    if (this.#loss !== undefined) throw this.#loss;
  }

  destroy(): void {
    const error = this.#error('was destroyed');
    this.finish(error);
    this.cleanEnd = undefined;
    this.refusal = this.flushRefusal = error;
    this.#decline(error);
  }

  /** Ends the connection because the peer or the way to it is gone. */
  fail(error: RdmaError): void {
    // After the peer's end, all that can be missing is its word that it has ours.
    this.finish(this.state === 'leaving' && this.#session.sender.flushes.delivered ? undefined : error);
  }

  /** Makes `close` reject, for bytes that a layer above has accepted and could not send. */
  noteLoss(error: RdmaError): void {
    this.#loss ??= error;
  }

  /** Takes the steps that have become possible. */
  step(): void {
    if (this.state === 'open') return;
    const { sender, packets, host } = this.#session;
    if (this.state === 'settling' && sender.idle) {
      this.state = 'ended';
      packets.outbox.writeFrame({ type: FrameType.end });
    }
    if (this.state === 'ended' && this.#peerEnded) {
      this.state = 'leaving';
      host.sendGoodbye();
    }
    if (this.state === 'leaving' && this.#peerLeft) this.finish(undefined);
  }

  checkNotEnded(): void {
    if (this.#peerEnded) throw protocolError('it sent more after its end');
  }

  /** The control socket also says this, since its messages can overtake the `closing` frame. */
  takenArrived(taken: number | undefined): void {
    if (taken === undefined) return;
    if (taken > this.#session.packets.outbox.written)
      throw protocolError(`it took ${taken} bytes, more than were sent`);
    this.peerTook = Math.min(this.peerTook, taken);
  }

  closingArrived(taken: number): void {
    const error = this.#error('was closed by the peer');
    this.#refuseSends(error);
    this.takenArrived(taken);
    this.#session.sender.declineWaiting();
    // The peer serves no more, and its end may be waiting for whoever awaits a reply.
    this.#session.receiver.cancelReplies(error);
  }

  endArrived(): void {
    this.checkNotEnded();
    this.#peerEnded = true;
    this.cleanEnd ??= this.refusal;
    if (this.cleanEnd === undefined || !this.#session.receiver.idle)
      throw protocolError('it ended out of turn');
    this.#stopServing(this.cleanEnd, undefined);
    this.#refuseReceives(this.cleanEnd);
  }

  goodbyeArrived(taken: number | undefined): void {
    this.takenArrived(taken);
    if (this.state === 'open' || this.state === 'draining' || this.state === 'settling')
      throw protocolError('it said goodbye out of turn');
    this.#peerLeft = true;
    this.#session.advance();
  }

  /** Ends the connection now. Without a failure, the end is clean. */
  finish(failure: RdmaError | undefined): void {
    if (this.state === 'closed') return;
    const { host, sender, receiver } = this.#session;
    this.state = 'closed';
    host.shutDown(concerning(this.#session.terms.peer, failure));
    this.#session.detach();
    if (failure !== undefined) {
      if (!sender.flushes.delivered) this.#loss ??= failure;
      this.refusal = this.flushRefusal = failure;
    } else {
      this.#loss ??= sender.flushes.dropped;
      this.flushRefusal ??= this.#loss;
    }
    const reason = this.refusal ?? this.#error('was closed');
    this.#stopServing(reason, failure);
    sender.end(failure);
    this.#refuseReceives(reason);
    receiver.large.abandon(reason);
    this.#closed.resolve(failure);
  }

  #error(how: string): RdmaError {
    const { peer } = this.#session.terms;
    return concerning(
      peer,
      new RdmaError(
        'ERR_RDMA_CLOSED',
        `The connection with ${peer} ${how}. Connect again to exchange more messages.`,
      ),
    );
  }

  #refuseSends(reason: RdmaError): void {
    this.refusal ??= reason;
    if (this.state === 'open' || this.state === 'draining') this.state = 'settling';
  }

  #refuseReceives(reason: RdmaError): void {
    this.receiveRefusal ??= reason;
    this.#session.receiver.end(reason);
  }

  /** Takes nothing more, not even what is queued. Transfers under way go on. */
  #decline(reason: RdmaError): void {
    this.declining = true;
    this.#refuseReceives((this.receiveRefusal = reason));
    while (this.#session.receiver.discard(Channel.messages, ANY_TAG));
  }

  #stopServing(reason: RdmaError, failure: RdmaError | undefined): void {
    for (const service of Object.values(this.#session.services)) service.end(reason, failure);
  }
}
