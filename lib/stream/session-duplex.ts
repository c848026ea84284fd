import { AsyncResource } from 'node:async_hooks';
import type { Socket } from 'node:net';
import { Duplex } from 'node:stream';
import { finished } from 'node:stream/promises';
import { checkInteger } from '../common/arguments.js';
import { RdmaError, codeOf } from '../api/errors.js';
import { sizeOf } from '../protocol/rpc/replies.js';
import type { Session } from '../protocol/session.js';
import { MAX_TIMEOUT } from '../api/options.js';
import { StreamReader } from './reader.js';
import { equipWrapper } from './wrapper.js';
import { WriteBuffer } from './write-buffer.js';
import { SLICE_SIZE, sendEnd, sendSlices, trySend } from './writer.js';

/** The callback of a write, or of an end. */
export type Done = (error?: Error | null) => void;

/** Node bounds a stream's buffer in bytes, which would let a peer fill it with thousands of one-byte Buffers. */
const MAX_UNREAD_CHUNKS = 64;

/** Node ends an iteration by destroying the stream with such an error. A signal's has a cause. */
export function isEndOfIteration(error: Error | null | undefined): error is Error {
  return error?.name === 'AbortError' && error.cause === undefined;
}

/** A connection as a Duplex with the members of `net.Socket` that libraries use. Subclasses say how it ends. */
export abstract class SessionDuplex extends Duplex {
  readonly remoteAddress: string | undefined;
  readonly remotePort: number | undefined;
  readonly remoteFamily: string | undefined;
  readonly localAddress: string | undefined;
  readonly localPort: number | undefined;
  readonly localFamily: string | undefined;
  readonly connecting = false;
  bytesRead = 0;
  bytesWritten = 0;
  timeout: number | undefined;

  // Node's libraries hang properties of their own on a socket, such as `session`, so these have unlikely names.
  protected readonly rdmaSession: Session;
  /** Set if `node:tls` or `node:http2` has wrapped this stream. */
  protected wrapperClosed: Promise<void> | undefined;

  /** Whether a write that has been copied may be called back before the peer has it. */
  protected abstract readonly writesBehind: boolean;

  readonly #control: Socket;
  readonly #reader: StreamReader;
  readonly #copies: WriteBuffer;
  /** The last such write. It never rejects. */
  #behind = Promise.resolve();
  #behindError: Error | undefined;
  #wanted = true;
  #consumed = false;
  #unreadChunks = 0;
  #readEnded = false;
  #resumedBefore = false;
  /** A failure that waits until the reader has had the bytes that came before it. */
  #failure: Error | undefined;
  #referenced = true;
  /** Writes and closes under way, which keep the process alive even after `unref`. */
  #operations = 0;
  #idleTimer: NodeJS.Timeout | undefined;

  constructor(session: Session, control: Socket, maxMessageSize: number) {
    super({ allowHalfOpen: true, writableHighWaterMark: SLICE_SIZE });
    this.rdmaSession = session;
    this.#control = control;
    this.#copies = new WriteBuffer(session.blocks);
    this.remoteAddress = control.remoteAddress;
    this.remotePort = control.remotePort;
    this.remoteFamily = control.remoteFamily;
    this.localAddress = control.localAddress;
    this.localPort = control.localPort;
    this.localFamily = control.localFamily;
    // A receive may have been started by another stream's event, whose AsyncLocalStorage context it would carry.
    const scope = new AsyncResource('pindown:stream');
    const deliver = () => this.#deliver();
    this.#reader = new StreamReader(session, maxMessageSize, () => {
      this.#idleTimer?.refresh();
      scope.runInAsyncScope(deliver);
    });
    session.closing.beforeClose = () => {
      this.#holdProcess(1);
      this.#noteUnsent();
      return this.finishWriting();
    };
    void session.closed.then((error) => {
      this.#noteUnsent();
      this.#copies.clear();
      if (error?.code === 'ERR_RDMA_CLOSED') this.closedLocally(error);
    });
  }

  address(): ReturnType<Socket['address']> {
    return this.#control.address();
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

  /** Iterating to the end destroys a stream. That waits a turn for a reply, and for good if the reply has ended. */
  override destroy(error?: Error | null): this {
    if (!this.readableEnded || this.destroyed) return super.destroy(error ?? undefined);
    // Once the writing side has ended too, Node passes null, where a caller's own `destroy()` passes nothing.
    if (error === null && this.writableEnded && !this.writableFinished) return this;
    if (!isEndOfIteration(error)) return super.destroy(error ?? undefined);
    setImmediate(() => {
      if (!this.writableEnded) super.destroy(error);
    });
    return this;
  }

  override async [Symbol.asyncDispose](): Promise<void> {
    if (this.readableEnded) this.destroy();
    await super[Symbol.asyncDispose]();
  }

  override resume(): this {
    if (!this.#resumedBefore && this.readableFlowing === false) this.wrapperClosed = equipWrapper(this);
    this.#resumedBefore = true;
    return super.resume();
  }

  override read(size?: number): unknown {
    const chunk: unknown = super.read(size);
    // Node's own reading ahead has a size of 0.
    const unblocks = size !== 0 && (!this.#consumed || this.#unreadChunks >= MAX_UNREAD_CHUNKS);
    if (size !== 0) this.#unreadChunks = 0;
    this.#consumed ||= size !== 0;
    if (unblocks || this.#failure !== undefined)
      process.nextTick(() => {
        this.#deliver();
        if (this.#failure !== undefined) this.#failIfDrained();
      });
    return chunk;
  }

  override _read(): void {
    this.#wanted = true;
    this.#deliver();
  }

  override write(chunk: unknown, encoding?: BufferEncoding | Done, done?: Done): boolean {
    const copies = chunk instanceof Uint8Array && this.writable && !this.rdmaSession.over;
    const written = copies ? this.#copies.take(chunk, this.writableLength) : chunk;
    if (written !== chunk && this.writableLength === 0) {
      // The first write of a burst would otherwise cost a round trip of its own.
      this.cork();
      process.nextTick(() => this.uncork());
    }
    return super.write(written, encoding as BufferEncoding, done);
  }

  override _writev(writes: { chunk: Uint8Array }[], done: Done): void {
    const { writesBehind, writableLength } = this;
    const copies =
      writesBehind && writableLength >= SLICE_SIZE ? this.#copies.detach(writes, writableLength) : undefined;
    if (copies !== undefined) return this.#writeBehind(copies.bytes, copies.giveBack, done);
    const buffers = this.#copies.join(writes.map(({ chunk }) => chunk));
    const size = sizeOf(buffers);
    const succeed = () => {
      // A destroyed socket still sends what was waiting, which Node no longer counts.
      if (this.writableLength === size && !this.destroyed) this.#copies.clear();
      done();
    };
    const sent = trySend(this.rdmaSession, buffers);
    if (sent > 0) {
      this.#wrote(sent);
      succeed();
      return;
    }
    this.sendAll(buffers).then(succeed, (error: unknown) => this.#sendFailed(error, done));
  }

  override _final(done: Done): void {
    this.#operate(sendEnd(this.rdmaSession)).then(
      () => done(),
      (error: unknown) => this.endFailed(error as Error, done),
    );
  }

  override _destroy(error: Error | null, done: Done): void {
    clearTimeout(this.#idleTimer);
    this.endConnection(error, done);
  }

  /** Closes or destroys the connection, because the stream has been destroyed. */
  protected abstract endConnection(error: Error | null, done: Done): void;
  protected abstract writeFailed(error: Error, done: Done): void;
  protected abstract endFailed(error: Error, done: Done): void;
  /** The error to give the reader for a failure of the connection. */
  protected abstract readError(error: Error): Error;
  /** The application has closed or destroyed the connection, and not the stream. */
  protected abstract closedLocally(error: Error): void;

  /** Resolves when the buffers may be reused. */
  protected sendAll(buffers: Uint8Array[]): Promise<void> {
    return this.#operate(sendSlices(this.rdmaSession, buffers, (length) => this.#wrote(length)));
  }

  /** Ends the writing side, and resolves when nothing more will be sent. */
  protected async finishWriting(): Promise<void> {
    if (this.writableFinished || this.destroyed) return;
    await Promise.allSettled([
      finished(this.writableEnded ? this : this.end(), { readable: false, cleanup: true }),
    ]);
  }

  /** The writer makes the next slice while the peer verifies this one. 'finish' still waits for them all. */
  #writeBehind(bytes: Uint8Array, giveBack: () => void, done: Done): void {
    const slices =
      bytes.length > SLICE_SIZE ? [bytes.subarray(0, SLICE_SIZE), bytes.subarray(SLICE_SIZE)] : [bytes];
    const fail = async (error: unknown) => {
      this.#behindError ??= error as Error;
      // The application's own `destroy` has its say first, since no write of its own is waiting.
      if (this.rdmaSession.over) await this.rdmaSession.closed;
      this.#sendFailed(error, (cause) => this.destroy(cause));
    };
    const sends = slices.map((slice) => this.rdmaSession.send([slice], 0).catch(fail));
    this.#wrote(bytes.length);
    void this.#behind.then(() => done(this.#behindError));
    this.#behind = this.#operate(Promise.all(sends).then(giveBack));
  }

  #sendFailed(error: unknown, done: Done): void {
    if (error instanceof RdmaError) this.rdmaSession.closing.noteLoss(error);
    this.writeFailed(error as Error, done);
  }

  /** Makes `close` reject if bytes are still waiting here, and the connection has ended. */
  #noteUnsent(): void {
    const { refusal } = this.rdmaSession.closing;
    if (this.rdmaSession.over && refusal !== undefined && this.writableLength > 0)
      this.rdmaSession.closing.noteLoss(refusal);
  }

  #wrote(length: number): void {
    this.bytesWritten += length;
    this.#idleTimer?.refresh();
  }

  #operate(operation: Promise<void>): Promise<void> {
    this.#holdProcess(1);
    return operation.finally(() => this.#holdProcess(-1));
  }

  #holdProcess(change: number): void {
    this.#operations += change;
    if (this.#referenced || this.#operations > 0) this.#control.ref();
    else this.#control.unref();
  }

  /** A reader that has paused, as `node:http` does, still has bytes of its own to get through. */
  #failIfDrained(): void {
    const paused = this.isPaused() && this.listenerCount('readable') === 0;
    if (this.readableLength === 0 && !paused) this.destroy(this.#failure);
  }

  #readFailed(error: Error): void {
    if (codeOf(error) === 'ERR_RDMA_CLOSED') {
      void this.finishWriting().then(() => this.closedLocally(error));
    } else {
      this.#failure = this.readError(error);
      this.#failIfDrained();
    }
  }

  #deliver(): void {
    while (this.#wanted && !this.#readEnded && !this.destroyed) {
      if (this.readableLength === 0) this.#unreadChunks = 0;
      if (this.#unreadChunks >= MAX_UNREAD_CHUNKS) return;
      const outcome = this.#reader.take(this.#consumed || this.listenerCount('readable') > 0);
      if (outcome === undefined) return;
      if (outcome instanceof Error) {
        this.#readEnded = true;
        this.#readFailed(outcome);
      } else if (outcome === null) {
        this.#readEnded = true;
        this.push(null);
        // As on a socket, an end that has no data before it is seen without a reader.
        this.read(0);
      } else {
        this.bytesRead += outcome.length;
        this.#unreadChunks++;
        this.#wanted = false;
        if (this.push(outcome)) this.#wanted = true;
      }
    }
  }
}
