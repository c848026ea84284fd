import { onAbort } from '../../common/abort.js';
import { Claim } from '../../common/claims.js';
import { Deferred } from '../../common/deferred.js';
import { RdmaError, codeOf, concerning } from '../../api/errors.js';
import type { Message } from '../../api/types.js';
import { Channel, FrameType, REQUEST_IDS, type RequestChannel } from '../../wire/frames.js';
import { Receive } from '../matching/receive.js';
import type { Receiver } from '../matching/receiver.js';
import type { Send } from '../sending/send.js';
import type { Sender } from '../sending/sender.js';
import type { SessionState } from '../session-state.js';
import { openReply, sizeOf } from './replies.js';

/** The parts of a session that requests and replies travel through. */
export interface RequestParts extends SessionState {
  readonly sender: Sender;
  readonly receiver: Receiver;
  crash(cause: unknown): void;
}

/** The same error, for a request that certainly reached no handler. */
function retryable(error: RdmaError): RdmaError {
  const { code, message, cause } = error;
  return Object.assign(new RdmaError(code, message, { cause, retryable: true }), error);
}

/** The calling end of requests: pairs each with its reply, and tells the peer of those that are given up. */
export class Requests {
  readonly #session: RequestParts;
  #nextId = 0;
  /** Set once the application's requests have been recalled. */
  #recall: { refusal: RdmaError; done: Deferred<void> } | undefined;

  constructor(session: RequestParts) {
    this.#session = session;
  }

  /**
   * Resolves to the reply. It settles only when the link has let go of both the request's buffers and the reply's.
   * `limit` is the most to allocate when there is no `into`.
   */
  call(
    channel: RequestChannel,
    views: readonly Uint8Array[],
    tag: number,
    into: Uint8Array | undefined,
    limit: number,
    signal?: AbortSignal,
  ): Promise<Message['data']> {
    const session = this.#session;
    const { sender, receiver, closing, packets } = session;
    const counted = channel === Channel.requests;
    const refusal = closing.refusal ?? (counted ? this.#recall?.refusal : undefined);
    if (refusal !== undefined) return Promise.reject(counted ? retryable(refusal) : refusal);
    const claim = into && Claim.take(into);
    const id = this.#newId();
    const size = sizeOf(views);
    const only = views.length === 1 ? views[0] : undefined;
    const send: Send | undefined =
      only !== undefined && sender.trySend(channel, only, tag, id)
        ? undefined
        : sender.send(channel, views, tag, id);
    const sentUpTo = packets.outbox.written;
    if (counted) session.traffic.requestSent(size);

    return new Promise((resolve, reject) => {
      let settled = false;
      const settle = (outcome: { reply: Message['data'] } | { reason: unknown }) => {
        const finish = () => {
          claim?.release();
          if (counted) this.#countSettled('reply' in outcome ? outcome.reply : undefined);
          if ('reply' in outcome) resolve(outcome.reply);
          else reject(outcome.reason);
        };
        settled = true;
        stop();
        if (send?.source === undefined) finish();
        else send.result.promise.then(finish, finish);
      };
      const replied = (reply: Message) => {
        try {
          settle({ reply: openReply(reply, size, session.platform) });
        } catch (reason) {
          settle({ reason: concerning(session.terms.peer, reason) });
        }
      };
      const failed = (reason: unknown) => {
        if (send !== undefined) sender.withdraw(send, reason);
        const frameEnd = send?.frameEnd ?? sentUpTo;
        if (frameEnd > 0) packets.outbox.writeFrame({ type: FrameType.cancel, channel, id });
        const unseen = counted && (frameEnd === 0 || frameEnd > closing.peerTook);
        const isEnd =
          reason instanceof RdmaError &&
          reason !== signal?.reason &&
          reason.code !== 'ERR_RDMA_BUFFER_CHANGED';
        settle({ reason: unseen && isEnd ? retryable(reason) : reason });
      };
      const receive = new Receive(Channel.replies, 0, into, limit, replied, failed);
      receiver.replies.set((receive.id = id), receive);

      const giveUp = (reason: unknown) => {
        if (settled) return;
        receiver.cancel(receive, reason);
        session.advance();
      };
      const stop = onAbort(signal, giveUp);
      if (send === undefined) return;
      // A peer that drops a request says why in its reply.
      send.result.promise.catch((error: unknown) => codeOf(error) === 'ERR_RDMA_CANCELLED' || giveUp(error));
      session.advance();
    });
  }

  /** Refuses new requests, and resolves once the others have settled. The peer refuses those that nobody serves. */
  async recall(refusal: RdmaError): Promise<void> {
    const { traffic, packets } = this.#session;
    if (this.#recall === undefined && traffic.requestsPending > 0) {
      packets.outbox.writeFrame({ type: FrameType.recall });
      this.#session.advance();
    }
    this.#recall ??= { refusal, done: new Deferred() };
    if (traffic.requestsPending > 0) await this.#recall.done.promise;
  }

  #countSettled(reply: Buffer | undefined): void {
    const { traffic } = this.#session;
    traffic.requestSettled(reply?.length);
    if (traffic.requestsPending === 0) this.#recall?.done.resolve();
  }

  #newId(): number {
    do this.#nextId = (this.#nextId + 1) % REQUEST_IDS;
    while (this.#session.receiver.replies.get(this.#nextId) !== undefined);
    return this.#nextId;
  }
}
