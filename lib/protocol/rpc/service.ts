import { AsyncResource } from 'node:async_hooks';
import { RdmaError, codeOf, concerning } from '../../api/errors.js';
import type { Message } from '../../api/types.js';
import { onAbort } from '../../common/abort.js';
import { Deferred } from '../../common/deferred.js';
import { NumberMap } from '../../common/number-map.js';
import { Ring } from '../../common/ring.js';
import { Channel, ReplyStatus, type RequestChannel } from '../../wire/frames.js';
import type { Arrival, Inbox } from '../matching/inbox.js';
import { ANY_TAG } from '../matching/matcher.js';
import { Receive, copyOut } from '../matching/receive.js';
import { HandlerTurns, type TurnTaker } from './handler-turns.js';
import { IncomingRequest, Job, type Serving } from './job.js';
import { MAX_COPIED_REPLY, ReplyCopy, digestedStatus, encodeFailure, sizeOf } from './replies.js';
import type { RequestParts } from './requests.js';

/** The answering end of one channel's requests: takes them from their queue as it has room, and sends the replies. */
export class RequestService implements TurnTaker {
  readonly #session: RequestParts;
  readonly #channel: RequestChannel;
  readonly #inbox: Inbox;
  readonly #turns: HandlerTurns;
  /** The jobs whose callers still want them, and that have no reply yet, by id. */
  readonly #wanted = new NumberMap<Job>();
  /** Large requests that have arrived, and wait for their turn. */
  readonly #arrived = new Ring<Job>();
  #call: { serving: Serving; scope: AsyncResource; result: Deferred<void> } | undefined;
  /** A job counts from when its request is taken until its reply has left, so a peer that takes none gets no more served. */
  #jobs = 0;
  #bytes = 0;
  #hasTurn = false;
  /** Whether the peer is closing, and wants back what nobody serves. */
  #recalled = false;
  #drained: Deferred<void> | undefined;
  #end: { failure: RdmaError | undefined } | undefined;

  constructor(session: RequestParts, channel: RequestChannel) {
    this.#session = session;
    this.#channel = channel;
    this.#inbox = session.receiver.inboxes[channel] as Inbox;
    this.#turns = HandlerTurns.of(session.clock);
  }

  /** The limit that keeps the next request from starting, if one does. */
  get obstacle(): 'concurrency' | 'maxMessageSize' | undefined {
    const next = this.#inbox.arrivals.first;
    if (next === undefined || this.#call === undefined || this.#jobs === 0) return undefined;
    const { concurrency, limit } = this.#call.serving;
    if (this.#jobs >= concurrency) return 'concurrency';
    const fits = next.size > limit || this.#bytes + next.size <= limit + this.#session.terms.window;
    return fits ? undefined : 'maxMessageSize';
  }

  /** Resolves at a clean end or when `signal` is aborted, and rejects if the connection fails. */
  async serve(serving: Serving, signal?: AbortSignal): Promise<void> {
    if (this.#call !== undefined)
      throw new TypeError('serve() is running already. Abort it before you call it again.');
    if (this.#end?.failure !== undefined) throw this.#end.failure;
    if (this.#end !== undefined) return;
    const result = new Deferred<void>();
    this.#call = { serving, scope: new AsyncResource('pindown:serve'), result };
    const stop = onAbort(signal, () => {
      this.#stop(undefined);
      this.wake(false);
    });
    this.wake(false);
    await result.promise.finally(stop);
  }

  /** Follows whatever may let a request start. */
  wake(afterInput: boolean): void {
    if (this.#hasTurn) return;
    const canTake = this.#inbox.count > 0 && (this.#refusing || this.#canStart);
    if (!canTake && this.#arrived.length === 0) return;
    this.#hasTurn = true;
    this.#turns.add(this, afterInput);
  }

  /** A lack of memory ends this connection alone. */
  takeTurn(): Promise<void> | undefined {
    try {
      return this.#startNext();
    } catch (cause) {
      return void this.#session.crash(cause);
    }
  }

  /** The peer has given up the request with this id. */
  cancelled(id: number): void {
    const job = this.#wanted.get(id);
    if (job === undefined) this.#session.receiver.discard(this.#channel, id);
    else
      this.#abandon(
        job,
        concerning(
          this.#session.terms.peer,
          new RdmaError('ERR_RDMA_CANCELLED', 'The peer has given up this request.'),
        ),
      );
    this.wake(true);
  }

  recalled(): void {
    this.#recalled = true;
    this.wake(true);
  }

  /** Starts no more handlers, and resolves once the replies of the others have left, or never will. */
  drain(): Promise<void> {
    this.#drained ??= new Deferred();
    this.#refuseUnstarted();
    this.#session.advance();
    if (this.#jobs === 0 || this.#end !== undefined) this.#drained.resolve();
    return this.#drained.promise;
  }

  /** No reply can be sent any more. Without a failure, the end is clean. */
  end(reason: RdmaError, failure: RdmaError | undefined): void {
    this.#refuseUnstarted();
    this.#end ??= { failure };
    this.#stop(failure);
    for (const job of this.#wanted.values()) this.#abandon(job, reason);
    this.#drained?.resolve();
  }

  get #refusing(): boolean {
    return this.#drained !== undefined || (this.#recalled && this.#call === undefined);
  }

  get #canStart(): boolean {
    return (
      this.#call !== undefined && this.#session.closing.refusal === undefined && this.obstacle === undefined
    );
  }

  #stop(failure: RdmaError | undefined): void {
    if (failure === undefined) this.#call?.result.resolve();
    else this.#call?.result.reject(failure);
    this.#call = undefined;
  }

  #startNext(): Promise<void> | undefined {
    this.#hasTurn = false;
    if (this.#refusing && this.#inbox.count > 0) {
      this.#refuseQueued();
      this.#session.advance();
    }
    const next = this.#inbox.arrivals.first;
    const job =
      this.#arrived.shift() ?? (next !== undefined && this.#canStart ? this.#take(next) : undefined);
    const answered = job && this.#run(job);
    if (this.#inbox.windowDue || this.obstacle !== undefined) this.#session.advance();
    this.wake(false);
    return answered;
  }

  /** Gives the job if its request is at hand. That of a large one comes later. */
  #take(arrival: Arrival): Job | undefined {
    const { id, tag, size, span, start } = arrival;
    const { serving, scope } = this.#call as { serving: Serving; scope: AsyncResource };
    const job = new Job(id, size > serving.limit ? 0 : size, serving, scope);
    this.#jobs++;
    this.#bytes += job.size;
    this.#wanted.set(id, job);
    if (span !== undefined && size <= serving.limit) {
      job.request = new IncomingRequest(job, { tag, data: copyOut(span, start, size, undefined) });
      this.#inbox.dequeue(arrival);
      return job;
    }
    const arrived = (message: Message | undefined, reason?: unknown) => {
      job.receive = undefined;
      job.request = message && new IncomingRequest(job, message);
      if (message === undefined && codeOf(reason) !== 'ERR_RDMA_TOO_LARGE') this.#wanted.delete(id);
      this.#arrived.push(job);
      this.wake(true);
    };
    job.receive = new Receive(
      this.#channel,
      ANY_TAG,
      undefined,
      serving.limit,
      (message) => arrived(message),
      (reason) => arrived(undefined, reason),
    );
    this.#session.receiver.post(job.receive);
    return undefined;
  }

  #run(job: Job): Promise<void> | undefined {
    const { request, serving } = job;
    if (this.#wanted.get(job.id) !== job) return void this.#finished(job);
    if (request === undefined) return void this.#answer(job, ReplyStatus.tooLarge, []);
    if (this.#channel === Channel.requests) this.#session.traffic.requestServed(job.size);
    const fail = (error: unknown) => this.#answer(job, ReplyStatus.failed, [encodeFailure(error)]);
    const succeed = (reply: unknown) => {
      let views;
      try {
        views = serving.toViews(reply);
      } catch (error) {
        return fail(error);
      }
      this.#answer(job, ReplyStatus.ok, views);
    };
    let reply;
    try {
      reply = job.start(request);
      if (typeof (reply as Partial<PromiseLike<unknown>> | undefined)?.then === 'function')
        return Promise.resolve(reply).then(succeed, fail);
    } catch (error) {
      return void fail(error);
    }
    return void succeed(reply);
  }

  #answer(job: Job, status: number, views: readonly Uint8Array[]): void {
    if (this.#wanted.get(job.id) !== job) return this.#finished(job);
    this.#wanted.delete(job.id);
    try {
      this.#reply(job, status, views);
    } catch (cause) {
      this.#session.crash(cause);
      this.#finished(job);
    }
  }

  #reply(job: Job, status: number, views: readonly Uint8Array[]): void {
    const { sender, closing, terms, platform, traffic } = this.#session;
    if (closing.refusal !== undefined) return this.#finished(job);
    const size = sizeOf(views);
    // The library's own replies are in memory that nothing else writes to.
    const lent = this.#channel === Channel.requests && status === ReplyStatus.ok;
    if (lent) traffic.replySent(size);
    const only = views.length === 1 ? views[0] : undefined;
    if (only !== undefined && sender.trySend(Channel.replies, only, status, job.id))
      return this.#finished(job);

    const copy = lent && size <= MAX_COPIED_REPLY ? new ReplyCopy(views, size) : undefined;
    const tag = lent && copy === undefined && terms.verify ? digestedStatus(views, platform) : status;
    const settled = (error?: unknown) => {
      copy?.release();
      if (codeOf(error) === 'ERR_RDMA_BUFFER_CHANGED') this.#reply(job, ReplyStatus.changed, []);
      else this.#finished(job);
    };
    sender
      .send(Channel.replies, copy ? [copy.bytes] : views, tag, job.id)
      .result.promise.then(settled, settled);
    this.#session.advance();
  }

  #finished(job: Job): void {
    job.finish();
    this.#bytes -= job.size;
    if (--this.#jobs === 0) this.#drained?.resolve();
    this.wake(false);
  }

  #abandon(job: Job, reason: unknown): void {
    this.#wanted.delete(job.id);
    if (job.receive !== undefined) this.#session.receiver.cancel(job.receive, reason);
    job.abort(reason);
  }

  #refuseUnstarted(): void {
    this.#refuseQueued();
    for (const job of this.#wanted.values()) {
      if (job.started) continue;
      this.#refuse(job.id);
      this.#abandon(job, undefined);
    }
  }

  #refuseQueued(): void {
    for (let next; (next = this.#inbox.arrivals.first) !== undefined;) {
      this.#refuse(next.id);
      this.#session.receiver.discard(this.#channel, ANY_TAG);
    }
  }

  /** Straight into the stream, so that it cannot fall behind the word that this end is closing. */
  #refuse(id: number): void {
    const { closing, packets } = this.#session;
    if (closing.refusal === undefined)
      packets.outbox.writeEager(Channel.replies, ReplyStatus.unstarted, id, 0);
  }
}
