import { NumberMap } from '../../common/number-map.js';
import { Buffer } from 'node:buffer';
import { onAbort } from '../../common/abort.js';
import { Deferred } from '../../common/deferred.js';
import { MAX_TEXT } from '../../common/schema.js';
import { RdmaError, codeOf, messageOf } from '../../api/errors.js';
import type { Message } from '../../api/types.js';
import { Channel, ReplyStatus, type RequestChannel } from '../../wire/frames.js';
import { ANY_TAG } from '../matching/matcher.js';
import { Receive } from '../matching/receive.js';
import type { RequestParts } from './requests.js';

/** More receives than this would only wait. */
const MAX_POSTED = 64;
const RESOLVED = Promise.resolve();

/** A request, as its handler sees it. */
export class IncomingRequest implements Message {
  readonly tag: number;
  readonly data: Buffer;
  #controller: AbortController | undefined;

  constructor({ tag, data }: Message) {
    this.tag = tag;
    this.data = data;
  }

  /** Made only when asked for, because a signal costs more than a small request does. */
  get signal(): AbortSignal {
    return (this.#controller ??= new AbortController()).signal;
  }

  static abort(request: IncomingRequest, reason: unknown): void {
    const controller = (request.#controller ??= new AbortController());
    // Its listeners may do anything, so they run outside the protocol's own step.
    queueMicrotask(() => controller.abort(reason));
  }
}

/** How one call of `serve` answers requests. */
export interface Serving {
  readonly concurrency: number;
  /** The largest request. */
  readonly limit: number;
  handle(request: IncomingRequest): unknown;
  /** The bytes of what `handle` gave. Throws if that is no reply. */
  toViews(reply: unknown): readonly Uint8Array[];
}

/** The answering end of one channel's requests: runs a handler on them, so many at a time, and sends the replies. */
export class RequestService {
  readonly #session: RequestParts;
  readonly #channel: RequestChannel;
  /** The requests that are being handled and are still wanted, by id. */
  readonly #running = new NumberMap<IncomingRequest>();
  #serving: Serving | undefined;
  /** The latest, which also takes the requests that were on their way when it stopped. */
  #latest: Serving | undefined;
  #result: Deferred<void> | undefined;
  #posted = 0;
  #busy = 0;
  #end: { failure: RdmaError | undefined } | undefined;

  constructor(session: RequestParts, channel: RequestChannel) {
    this.#session = session;
    this.#channel = channel;
  }

  /** Resolves at a clean end or when `signal` is aborted, and rejects if the connection fails. */
  async serve(serving: Serving, signal?: AbortSignal): Promise<void> {
    if (this.#serving !== undefined)
      throw new TypeError('serve() is running already. Abort it before you call it again.');
    if (this.#end?.failure !== undefined) throw this.#end.failure;
    if (this.#end !== undefined) return;
    const result = (this.#result = new Deferred<void>());
    this.#serving = this.#latest = serving;
    const stop = onAbort(signal, () => this.#stop(undefined));
    this.#fill();
    await result.promise.finally(stop);
  }

  /** The peer has given up the request with this id. */
  cancelled(id: number): void {
    const request = this.#running.get(id);
    if (request === undefined) {
      this.#session.receiver.discard(this.#channel, id);
      return;
    }
    this.#running.delete(id);
    IncomingRequest.abort(
      request,
      new RdmaError('ERR_RDMA_CANCELLED', 'The peer has given up this request.'),
    );
  }

  /** No reply can be sent any more. Without a failure, the end is clean. */
  end(reason: RdmaError, failure: RdmaError | undefined): void {
    this.#end ??= { failure };
    this.#stop(failure);
    for (const request of this.#running.values()) IncomingRequest.abort(request, reason);
    this.#running.clear();
  }

  #stop(failure: RdmaError | undefined): void {
    if (this.#serving === undefined) return;
    this.#serving = undefined;
    this.#session.receiver.rejectWaiting(this.#channel, undefined);
    if (failure === undefined) this.#result?.resolve();
    else this.#result?.reject(failure);
  }

  #fill(): void {
    const serving = this.#serving;
    if (serving === undefined || this.#session.closing.refusal !== undefined) return;
    for (let room = Math.min(serving.concurrency - this.#busy, MAX_POSTED) - this.#posted; room > 0; room--) {
      this.#posted++;
      const receive = new Receive(
        this.#channel,
        ANY_TAG,
        undefined,
        serving.limit,
        this.#arrived,
        this.#missed,
      );
      this.#session.receiver.post(receive);
    }
  }

  readonly #arrived = (message: Message, { id }: Receive): void => {
    const request = new IncomingRequest(message);
    this.#posted--;
    this.#busy++;
    if (this.#end === undefined) this.#running.set(id, request);
    void RESOLVED.then(() => this.#run(id, request));
  };

  readonly #missed = (reason: unknown, { id }: Receive): void => {
    this.#posted--;
    if (codeOf(reason) !== 'ERR_RDMA_TOO_LARGE') {
      void RESOLVED.then(() => this.#fill());
      return;
    }
    this.#busy++;
    void RESOLVED.then(() => this.#reply(id, ReplyStatus.tooLarge, []));
  };

  #run(id: number, request: IncomingRequest): void {
    const serving = this.#latest as Serving;
    const answer = (status: number, views: readonly Uint8Array[]) => {
      const wanted = this.#running.get(id) === request && this.#running.delete(id);
      if (wanted) this.#reply(id, status, views);
      else this.#finished();
    };
    const fail = (error: unknown) => answer(ReplyStatus.failed, [failureText(error)]);
    try {
      const reply = this.#running.get(id) === request ? serving.handle(request) : undefined;
      if (typeof (reply as Partial<PromiseLike<unknown>> | undefined)?.then === 'function') {
        Promise.resolve(reply)
          .then((value) => answer(ReplyStatus.ok, serving.toViews(value)))
          .catch(fail);
        this.#fill();
      } else {
        answer(ReplyStatus.ok, serving.toViews(reply));
      }
    } catch (error) {
      fail(error);
    }
  }

  /** A request keeps its place until its reply has left, so a peer that takes no replies gets no more served. */
  #reply(id: number, status: number, views: readonly Uint8Array[]): void {
    const session = this.#session;
    const only = views.length === 1 ? views[0] : undefined;
    if (
      session.closing.refusal !== undefined ||
      (only && session.sender.trySend(Channel.replies, only, status, id))
    ) {
      this.#finished();
      return;
    }
    session.sender.send(Channel.replies, views, status, id).result.promise.then(
      () => this.#finished(),
      (error: unknown) => {
        if (codeOf(error) === 'ERR_RDMA_BUFFER_CHANGED')
          this.#reply(id, ReplyStatus.failed, [failureText(error)]);
        else this.#finished();
      },
    );
    session.advance();
  }

  #finished(): void {
    this.#busy--;
    this.#fill();
  }
}

function failureText(error: unknown): Buffer {
  try {
    return Buffer.from(messageOf(error).slice(0, MAX_TEXT));
  } catch {
    return Buffer.from('The handler threw something that cannot be put into words.');
  }
}
