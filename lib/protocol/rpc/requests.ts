import { onAbort } from '../../common/abort.js';
import { printableText } from '../../common/schema.js';
import { RdmaError, codeOf } from '../../api/errors.js';
import type { Message } from '../../api/types.js';
import { Channel, FrameType, REQUEST_IDS, ReplyStatus, type RequestChannel } from '../../wire/frames.js';
import { Receive, type Destination } from '../matching/receive.js';
import type { Receiver } from '../matching/receiver.js';
import type { Send } from '../sending/send.js';
import type { Sender } from '../sending/sender.js';
import type { SessionState } from '../session-state.js';

/** The parts of a session that requests and replies travel through. */
export interface RequestParts extends SessionState {
  readonly sender: Sender;
  readonly receiver: Receiver;
}

function failureOf({ tag, data }: Message, size: number): RdmaError {
  if (tag === ReplyStatus.tooLarge) {
    const text = `The peer could not take a request of ${size} bytes. Raise its maxMessageSize, or send less.`;
    return new RdmaError('ERR_RDMA_TOO_LARGE', text, { size });
  }
  return new RdmaError('ERR_RDMA_REMOTE', printableText(data.toString(), 'reply'));
}

/** The calling end of requests: pairs each with its reply, and tells the peer of those that are given up. */
export class Requests {
  /** How many of the application's requests are unsettled. */
  pending = 0;
  readonly #session: RequestParts;
  #nextId = 0;

  constructor(session: RequestParts) {
    this.#session = session;
  }

  /**
   * Resolves to the reply, or to nothing if `into` is a list. It settles only when the link has let go of both the
   * request's buffers and the reply's. `limit` is the most to allocate when there is no `into`.
   */
  call(
    channel: RequestChannel,
    views: readonly Uint8Array[],
    tag: number,
    into: Destination,
    limit: number,
    signal?: AbortSignal,
  ): Promise<Buffer> {
    const session = this.#session;
    const { sender, receiver } = session;
    const { refusal } = session.closing;
    if (refusal !== undefined) return Promise.reject(refusal);
    const id = this.#newId();
    const only = views.length === 1 ? views[0] : undefined;
    const send: Send | undefined =
      only !== undefined && sender.trySend(channel, only, tag, id)
        ? undefined
        : sender.send(channel, views, tag, id);
    if (channel === Channel.requests) this.pending++;

    return new Promise((resolve, reject) => {
      let settled = false;
      const settle = (outcome: () => void) => {
        settled = true;
        stop();
        if (channel === Channel.requests) this.pending--;
        if (send === undefined) outcome();
        else send.result.promise.then(outcome, outcome);
      };
      const replied = (reply: Message) => {
        const size = send?.size ?? only?.length ?? 0;
        settle(() => (reply.tag === ReplyStatus.ok ? resolve(reply.data) : reject(failureOf(reply, size))));
      };
      const failed = (reason: unknown) => {
        const unsent = send?.source !== undefined && send.number < 0;
        if (send !== undefined) sender.withdraw(send, reason);
        if (!unsent) session.packets.outbox.writeFrame({ type: FrameType.cancel, channel, id });
        settle(() => reject(reason));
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

  #newId(): number {
    do this.#nextId = (this.#nextId + 1) % REQUEST_IDS;
    while (this.#session.receiver.replies.get(this.#nextId) !== undefined);
    return this.#nextId;
  }
}
