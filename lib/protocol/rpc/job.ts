import { AsyncResource } from 'node:async_hooks';
import type { Message } from '../../api/types.js';
import { Deferred } from '../../common/deferred.js';
import type { Receive } from '../matching/receive.js';

/** How one call of `serve` answers requests. */
export interface Serving {
  readonly concurrency: number;
  /** The largest request. Those in hand may together take this much, and the window besides. */
  readonly limit: number;
  readonly handle: (request: IncomingRequest) => unknown;
  /** The bytes of what `handle` gave. Throws if that is no reply. */
  toViews(reply: unknown): readonly Uint8Array[];
}

const newScope = () => new AsyncResource('pindown:request');

/** One request at the end that serves it, from when it leaves the queue until its reply has left. */
export class Job {
  readonly id: number;
  readonly size: number;
  readonly serving: Serving;
  /** Set while a large request is on its way. */
  receive: Receive | undefined = undefined;
  request: IncomingRequest | undefined = undefined;
  started = false;
  /** The asynchronous context of the call of `serve`, in which the application's code runs. */
  #scope: AsyncResource;
  #finished = false;
  // Made only when asked for, because each costs more than a small request does.
  #controller: AbortController | undefined;
  #replied: Deferred<void> | undefined;

  constructor(id: number, size: number, serving: Serving, scope: AsyncResource) {
    this.id = id;
    this.size = size;
    this.serving = serving;
    this.#scope = scope;
  }

  get signal(): AbortSignal {
    return (this.#controller ??= new AbortController()).signal;
  }

  get replied(): Promise<void> {
    return this.#finished ? Promise.resolve() : (this.#replied ??= new Deferred()).promise;
  }

  /** Calls the handler, in a context of its own so that what it stores there reaches no other. */
  start(request: IncomingRequest): unknown {
    this.started = true;
    this.#scope = this.#scope.runInAsyncScope(newScope);
    return this.#scope.runInAsyncScope(this.serving.handle, undefined, request);
  }

  abort(reason: unknown): void {
    if (!this.started) return;
    const controller = (this.#controller ??= new AbortController());
    // Its listeners may do anything, so they run outside the protocol's own step.
    queueMicrotask(() => this.#scope.runInAsyncScope(() => controller.abort(reason)));
  }

  finish(): void {
    this.#finished = true;
    this.#replied?.resolve();
  }
}

/** A request, as its handler sees it. */
export class IncomingRequest implements Message {
  readonly tag: number;
  readonly data: Message['data'];
  readonly #job: Job;

  constructor(job: Job, { tag, data }: Message) {
    this.tag = tag;
    this.data = data;
    this.#job = job;
  }

  get signal(): AbortSignal {
    return this.#job.signal;
  }

  get replied(): Promise<void> {
    return this.#job.replied;
  }
}
