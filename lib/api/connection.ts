import { abortable } from '../common/abort.js';
import {
  checkBoolean,
  checkByteViews,
  checkBytes,
  checkInteger,
  checkOptions,
  checkSignal,
  wrongType,
} from '../common/arguments.js';
import type { RdmaError } from './errors.js';
import { stillHas } from '../common/watched-bytes.js';
import { iterate } from '../common/iterate.js';
import type { Peer } from '../control/peer.js';
import type { Session } from '../protocol/session.js';
import { ANY_TAG } from '../protocol/matching/matcher.js';
import { ByteList } from '../protocol/rendezvous/byte-list.js';
import type { Destination } from '../protocol/matching/receive.js';
import { checkExposureName } from './exposures.js';
import { OpenedExposure } from '../protocol/reads/opened.js';
import { serveExposures, type Catalog } from '../protocol/reads/owner.js';
import { Reader } from '../protocol/reads/reader.js';
import { CheckedRemoteBuffer } from './remote-buffer.js';
import { readConnectionStats } from './stats.js';
import { Channel } from '../wire/frames.js';
import { ConnectionSocket } from '../stream/socket.js';
import { ConnectionStream } from '../stream/stream.js';
import type { Connection, ConnectionStats, Message, RdmaStream, RemoteBuffer } from './types.js';

const SEND_OPTIONS = ['tag', 'signal'] as const;
const RECEIVE_OPTIONS = ['tag', 'into', 'signal'] as const;
const REQUEST_CONCURRENCY = 64;
const SENT = Promise.resolve();

/** The common case, which needs no new view. One that has bytes cannot be detached. */
function isReadyBytes(value: unknown): value is Uint8Array {
  return value instanceof Uint8Array && stillHas(value, 1);
}

function checkData(data: unknown, name: string): readonly Uint8Array[] {
  if (isReadyBytes(data)) return [data];
  if (!Array.isArray(data)) return checkByteViews(data, name);
  return Array.from(data, (part, index) => checkByteViews(part, `${name}[${index}]`)).flat();
}

function checkInto(into: unknown): Uint8Array | undefined {
  return into === undefined || isReadyBytes(into) ? into : checkBytes(into, 'into');
}

function checkReply(reply: unknown): readonly Uint8Array[] {
  return reply === undefined ? [] : checkData(reply, 'reply');
}

function checkTag(tag: unknown, absent: number): number {
  return tag === undefined ? absent : checkInteger(tag, 'tag', 0, 2 ** 32 - 1);
}

/** The public face of a session: checks arguments, and nothing else stands between the two. */
export class SessionConnection implements Connection {
  readonly info: Connection['info'];
  readonly closed: Promise<RdmaError | undefined>;
  readonly #peer: Peer;
  readonly #session: Session;
  #reader: Reader | undefined;
  #taken: { method: string; stream: RdmaStream } | undefined;

  constructor(peer: Peer) {
    this.#peer = peer;
    this.#session = peer.session;
    this.info = peer.info;
    this.closed = peer.control.closed.then(() => peer.session.closed);
  }

  /** Lets the peer open what is in the catalog. Without one it is refused, and until this call it waits. */
  static share(connection: Connection, catalog: Catalog | undefined): Connection {
    serveExposures((connection as SessionConnection).#session, catalog);
    return connection;
  }

  // `send` and `receive` are not async functions, which would cost each message a second promise.
  send(data: unknown, options?: unknown): Promise<void> {
    try {
      this.#checkNotStreaming('send');
      const checked = checkOptions(options, SEND_OPTIONS);
      const tag = checkTag(checked.tag, 0);
      const signal = checkSignal(checked.signal);
      if (isReadyBytes(data)) {
        if (this.#session.trySend(data, tag)) return SENT;
        // A copy could not be taken back.
        const copied = signal === undefined ? this.#session.copyAhead(data, tag) : undefined;
        if (copied !== undefined) return copied;
      }
      return this.#session.send(checkData(data, 'data'), tag, signal);
    } catch (error) {
      return Promise.reject(error as Error);
    }
  }

  receive(options?: unknown): Promise<Message & { size: number }>;
  receive(options?: unknown): Promise<Message> {
    try {
      this.#checkNotStreaming('receive');
      const { tag, into, signal } = checkOptions(options, RECEIVE_OPTIONS);
      const view: Destination = Array.isArray(into) ? new ByteList(checkData(into, 'into')) : checkInto(into);
      return this.#session.receive(
        checkTag(tag, ANY_TAG),
        view,
        this.#peer.settings.maxMessageSize,
        checkSignal(signal),
      );
    } catch (error) {
      return Promise.reject(error as Error);
    }
  }

  request(data: unknown, options?: unknown): Promise<Message['data']> {
    try {
      const { tag, into, signal } = checkOptions(options, RECEIVE_OPTIONS);
      const views = checkData(data, 'data');
      const limit = this.#peer.settings.maxMessageSize;
      return this.#session.requests.call(
        Channel.requests,
        views,
        checkTag(tag, 0),
        checkInto(into),
        limit,
        checkSignal(signal),
      );
    } catch (error) {
      return Promise.reject(error as Error);
    }
  }

  async serve(handler: unknown, options?: unknown): Promise<void> {
    if (typeof handler !== 'function') throw wrongType('handler', 'a function', handler);
    const { concurrency = REQUEST_CONCURRENCY, signal } = checkOptions(options, ['concurrency', 'signal']);
    const serving = {
      concurrency: checkInteger(concurrency, 'concurrency', 1),
      limit: this.#peer.settings.maxMessageSize,
      handle: handler as (request: Message) => unknown,
      toViews: checkReply,
    };
    if (signal instanceof AbortSignal && signal.aborted) return;
    const checked = checkSignal(signal);
    await this.#session.services[Channel.requests].serve(serving, checked);
  }

  async open(name: unknown, options?: unknown): Promise<RemoteBuffer> {
    const checkedName = checkExposureName(name);
    const signal = checkSignal(checkOptions(options, ['signal']).signal);
    this.#reader ??= new Reader(this.#session);
    return new CheckedRemoteBuffer(await OpenedExposure.open(this.#reader, checkedName, signal));
  }

  stats(): ConnectionStats {
    return readConnectionStats(this.#peer, this.#reader?.pending ?? 0);
  }

  discard(options?: unknown): boolean {
    this.#checkNotStreaming('discard');
    return this.#session.discard(checkTag(checkOptions(options, ['tag']).tag, ANY_TAG));
  }

  async flush(options?: unknown): Promise<void> {
    await this.#session.flush(checkSignal(checkOptions(options, ['signal']).signal));
  }

  stream(): RdmaStream {
    return this.#takeOver('stream', ConnectionStream);
  }

  socket(): RdmaStream {
    return this.#takeOver('socket', ConnectionSocket);
  }

  async close(options?: unknown): Promise<void> {
    const { drain = false, signal } = checkOptions(options, ['drain', 'signal']);
    const drains = checkBoolean(drain, 'drain');
    const destroy = () => this.destroy();
    if (signal instanceof AbortSignal && signal.aborted) destroy();
    const checked = checkSignal(signal);
    await abortable(
      this.#session.close(drains).finally(() => this.closed),
      checked,
      destroy,
    );
  }

  destroy(): void {
    this.#session.destroy();
  }

  async [Symbol.asyncDispose](): Promise<void> {
    this.destroy();
    await this.closed;
  }

  [Symbol.asyncIterator](): AsyncIterableIterator<Message> {
    return iterate(
      () => this.receive(),
      (error) => error === this.#session.closing.cleanEnd,
    );
  }

  #takeOver(method: string, Kind: typeof ConnectionStream | typeof ConnectionSocket): RdmaStream {
    if (this.#taken?.method === method) return this.#taken.stream;
    this.#checkNotStreaming(method);
    if (this.#session.receiver.pending > 0)
      throw new TypeError(
        `${method}() takes over the whole connection, so wait for the pending receives first.`,
      );
    const stream = new Kind(this.#session, this.#peer.control.socket, this.#peer.settings.maxMessageSize);
    this.#taken = { method, stream };
    return stream;
  }

  #checkNotStreaming(method: string): void {
    if (this.#taken !== undefined)
      throw new TypeError(
        `${method}() cannot be used: ${this.#taken.method}() has taken over this connection.`,
      );
  }
}
