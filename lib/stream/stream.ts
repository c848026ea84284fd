import type { Socket } from 'node:net';
import { Duplex } from 'node:stream';
import { finished } from 'node:stream/promises';
import { checkInteger } from '../common/arguments.js';
import { codeOf } from '../errors.js';
import type { Session } from '../protocol/session.js';
import { MAX_TIMEOUT } from '../settings.js';
import { StreamReader } from './reader.js';
import { SLICE_SIZE, sendEnd, sendSlices } from './writer.js';

type Done = (error?: Error | null) => void;

/** A connection as a byte stream, with the parts of `net.Socket` that `node:http` uses. */
export class ConnectionStream extends Duplex {
  readonly remoteAddress: string | undefined;
  readonly remotePort: number | undefined;
  readonly remoteFamily: string | undefined;
  readonly localAddress: string | undefined;
  readonly localPort: number | undefined;
  readonly connecting = false;
  bytesRead = 0;
  bytesWritten = 0;
  timeout: number | undefined;

  readonly #session: Session;
  readonly #socket: Socket;
  readonly #reader: StreamReader;
  #wanted = true;
  #readEnded = false;
  /** A failure that waits until the reader has had the bytes that came before it. */
  #failure: Error | undefined;
  #referenced = true;
  /** Writes and closes under way, which keep the process alive even after `unref`. */
  #operations = 0;
  #idleTimer: NodeJS.Timeout | undefined;

  constructor(session: Session, socket: Socket, maxMessageSize: number) {
    super({ allowHalfOpen: true });
    this.#session = session;
    this.#socket = socket;
    this.remoteAddress = socket.remoteAddress;
    this.remotePort = socket.remotePort;
    this.remoteFamily = socket.remoteFamily;
    this.localAddress = socket.localAddress;
    this.localPort = socket.localPort;
    this.#reader = new StreamReader(session, maxMessageSize, () => {
      this.#idleTimer?.refresh();
      this.#deliver();
    });
    session.beforeClose = () => {
      this.#holdProcess(1);
      return this.#finishWriting();
    };
    void session.closed.then((error) => {
      if (error?.code === 'ERR_RDMA_CLOSED') this.#closedLocally(error);
    });
  }

  address(): ReturnType<Socket['address']> {
    return this.#socket.address();
  }

  setTimeout(timeout: number, callback?: () => void): this {
    this.timeout = checkInteger(Math.min(Math.ceil(timeout), MAX_TIMEOUT), 'timeout', 0);
    clearTimeout(this.#idleTimer);
    this.#idleTimer =
      timeout === 0 || this.destroyed
        ? undefined
        : setTimeout(() => this.emit('timeout'), this.timeout).unref();
    if (callback !== undefined) this[timeout === 0 ? 'off' : 'once']('timeout', callback);
    return this;
  }

  /** Writes are never delayed. */
  setNoDelay(): this {
    return this;
  }

  /** The connection watches its peer already. */
  setKeepAlive(): this {
    return this;
  }

  ref(): this {
    this.#referenced = true;
    this.#holdProcess(0);
    return this;
  }

  unref(): this {
    this.#referenced = false;
    this.#holdProcess(0);
    return this;
  }

  destroySoon(): void {
    if (this.writable) this.end();
    if (this.writableFinished) this.destroy();
    else this.once('finish', () => this.destroy());
  }

  /** Iterating to the end destroys a stream. If both directions have ended, the last writes must still arrive. */
  override destroy(error?: Error): this {
    const onlyFinishing = this.readableEnded && this.writableEnded && !this.writableFinished;
    const isFault = error != null && error.name !== 'AbortError';
    return onlyFinishing && !isFault ? this : super.destroy(error);
  }

  override read(size?: number): unknown {
    const chunk: unknown = super.read(size);
    if (this.#failure !== undefined)
      process.nextTick(() => {
        this.#failIfDrained();
      });
    return chunk;
  }

  override _read(): void {
    this.#wanted = true;
    this.#deliver();
  }

  override _writev(writes: { chunk: Uint8Array }[], done: Done): void {
    const only = writes.length === 1 ? writes[0]?.chunk : undefined;
    if (
      only !== undefined &&
      only.length > 0 &&
      only.length <= SLICE_SIZE &&
      this.#session.trySend(only, 0)
    ) {
      this.#wrote(only.length);
      done();
    } else {
      this.#track(
        sendSlices(
          this.#session,
          writes.map(({ chunk }) => chunk),
          (length) => this.#wrote(length),
        ),
        done,
      );
    }
  }

  override _final(done: Done): void {
    this.#track(sendEnd(this.#session), done);
  }

  override _destroy(error: Error | null, done: Done): void {
    clearTimeout(this.#idleTimer);
    if (this.writableFinished && (error === null || this.readableEnded)) {
      // All that was written has been verified, so the close is a courtesy that cannot lose anything.
      this.#session.close().catch(() => undefined);
    } else {
      this.#session.destroy();
    }
    done(error);
  }

  #wrote(length: number): void {
    this.bytesWritten += length;
    this.#idleTimer?.refresh();
  }

  #track(operation: Promise<void>, done: Done): void {
    this.#holdProcess(1);
    operation
      .finally(() => {
        this.#holdProcess(-1);
      })
      .then(() => {
        done();
      }, done);
  }

  #holdProcess(operations: number): void {
    this.#operations += operations;
    if (this.#referenced || this.#operations > 0) this.#socket.ref();
    else this.#socket.unref();
  }

  /** A reader that has paused, as `node:http` does, still has bytes of its own to get through. */
  #failIfDrained(): void {
    const paused = this.isPaused() && this.listenerCount('readable') === 0;
    if (this.readableLength === 0 && !paused) this.destroy(this.#failure);
  }

  async #finishWriting(): Promise<void> {
    if (this.writableFinished || this.destroyed) return;
    await Promise.allSettled([
      finished(this.writableEnded ? this : this.end(), { readable: false, cleanup: true }),
    ]);
  }

  /** Whoever listens learns that the stream was cut short, but the application's own act must not crash it. */
  #closedLocally(error: Error): void {
    super.destroy(this.listenerCount('error') > 0 ? error : undefined);
  }

  #readFailed(error: Error): void {
    if (codeOf(error) === 'ERR_RDMA_CLOSED') {
      void this.#finishWriting().then(() => {
        this.#closedLocally(error);
      });
    } else {
      this.#failure = error;
      this.#failIfDrained();
    }
  }

  #deliver(): void {
    while (this.#wanted && !this.#readEnded && !this.destroyed) {
      const outcome = this.#reader.take();
      if (outcome === undefined) return;
      if (outcome instanceof Error) {
        this.#readEnded = true;
        this.#readFailed(outcome);
      } else if (outcome === null) {
        this.#readEnded = true;
        this.push(null);
        // As on a socket, an end that has no data before it is seen without a reader.
        this.read(0);
      } else if (outcome.length > 0) {
        this.bytesRead += outcome.length;
        this.#wanted = false;
        if (this.push(outcome)) this.#wanted = true;
      }
    }
  }
}
