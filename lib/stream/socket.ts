import { constants } from 'node:os';
import { setImmediate } from 'node:timers/promises';
import { codeOf } from '../api/errors.js';
import { SessionDuplex, isEndOfIteration, type Done } from './session-duplex.js';
import { isRefusal } from './writer.js';

/** After `destroy`, the writes that are left are given up when none has moved for this long. */
const LINGER = 10_000;
/** TCP accepts the writes that cross a peer's close, and protocols count on that for their last words. */
const MAX_CROSSING_BYTES = 64 * 1024;

function systemError(syscall: 'read' | 'write', code: 'ECONNRESET' | 'EPIPE', cause: Error): Error {
  const error = new Error(`${syscall} ${code}: ${cause.message}`, { cause });
  return Object.assign(error, { code, errno: -constants.errno[code], syscall });
}

/** What `socket()` gives: a stream that ends as a `net.Socket` does, for protocols that frame themselves. */
export class ConnectionSocket extends SessionDuplex {
  readonly pending = false;
  /** How a socket ends depends on which of its writes are pending. */
  protected readonly writesBehind = false;
  /** The last write that had to wait. */
  #writing: Promise<void> = Promise.resolve();
  #writeSize = 0;
  #lingering: Promise<void> | undefined;
  /** Whether bytes that were written will never arrive, so that the peer must not see a clean end. */
  #incomplete = false;
  #crossingBytes = 0;
  /** Why writes were dropped without an error. */
  #dropped: Error | undefined;

  get readyState(): 'open' | 'readOnly' | 'writeOnly' | 'closed' {
    if (this.readable) return this.writable ? 'open' : 'readOnly';
    return this.writable ? 'writeOnly' : 'closed';
  }

  /** Ends the connection at once. The peer gets ECONNRESET. */
  resetAndDestroy(): this {
    this.#incomplete = true;
    return this.destroy();
  }

  override emit(event: string | symbol, ...values: unknown[]): boolean {
    return event === 'close' ? super.emit(event, this.errored !== null) : super.emit(event, ...values);
  }

  /**
   * Node's wrapper fails an assertion if HTTP/2 writes while it waits for this callback. A real socket's shutdown
   * does not wait for the peer, so the wrapper's does not either.
   */
  override end(...parameters: unknown[]): this {
    const [callback] = parameters;
    if (this.wrapperClosed === undefined || typeof callback !== 'function')
      return super.end(...(parameters as []));
    super.end();
    (callback as Done)();
    return this;
  }

  /** A wrapper's write after its shutdown fails by itself, as on a real socket, and leaves the reading side open. */
  override write(chunk: unknown, encoding?: unknown, callback?: unknown): boolean {
    if (this.wrapperClosed === undefined || !this.writableEnded || typeof encoding !== 'function')
      return super.write(chunk, encoding as BufferEncoding, callback as Done);
    process.nextTick(encoding, systemError('write', 'EPIPE', new Error('the socket has been ended')));
    return false;
  }

  override _final(done: Done): void {
    if (this.#dropped === undefined) super._final(done);
    else this.endFailed(this.#dropped, done);
  }

  protected override sendAll(buffers: Uint8Array[]): Promise<void> {
    this.#writeSize = buffers.reduce((total, { length }) => total + length, 0);
    return (this.#writing = super.sendAll(buffers));
  }

  protected override async finishWriting(): Promise<void> {
    await super.finishWriting();
    await this.#lingering;
  }

  protected endConnection(error: Error | null, done: Done): void {
    const failed = error !== null && !isEndOfIteration(error);
    if (this.#incomplete || (failed && this.writableLength > 0)) {
      this.rdmaSession.destroy();
    } else {
      if (this.writableLength > 0) this.#lingering = this.#linger();
      this.rdmaSession.close().catch(() => undefined);
    }
    // A wrapper takes 'close' as an order to drop what it has decrypted and nobody has read yet.
    if (this.wrapperClosed === undefined || failed || !this.readableEnded) done(error);
    else void this.wrapperClosed.then(() => done(error));
  }

  protected writeFailed(error: Error, done: Done): void {
    if (!this.#peerClosed(error)) {
      this.#incomplete = true;
      done(codeOf(error) === 'ERR_RDMA_PEER_LOST' ? systemError('write', 'EPIPE', error) : error);
      return;
    }
    this.#crossingBytes += this.#writeSize;
    const crossing = this.#crossingBytes <= MAX_CROSSING_BYTES && !(this.#dropped && this.readableEnded);
    this.#dropped = error;
    if (crossing) done();
    else void this.#afterLastWords().then(() => done(systemError('write', 'EPIPE', error)));
  }

  /** 'finish' would say that the peer has everything. So after crossing writes, the socket closes without it. */
  protected endFailed(error: Error, done: Done): void {
    if (!this.#peerClosed(error)) {
      this.writeFailed(error, done);
      return;
    }
    void this.#afterLastWords().then(() => {
      if (this.readableEnded) this.destroy();
      else if (this.readableFlowing === null) done(systemError('write', 'EPIPE', error));
      else this.once('end', () => this.destroy());
    });
  }

  protected readError(error: Error): Error {
    return codeOf(error) === 'ERR_RDMA_PEER_LOST' ? systemError('read', 'ECONNRESET', error) : error;
  }

  protected closedLocally(): void {
    this.destroy();
  }

  #peerClosed(error: Error): boolean {
    return isRefusal(error) && !this.destroyed && !this.rdmaSession.closing.requested;
  }

  /** Resolves once a reader has had the chance to take what the peer sent before it closed. */
  async #afterLastWords(): Promise<void> {
    await this.rdmaSession.closed;
    await setImmediate();
  }

  /** Sends what was written before `destroy`. Node is about to call those writes back, so their bytes are copied. */
  async #linger(): Promise<void> {
    const session = this.rdmaSession;
    const { writableBuffer } = this as unknown as { writableBuffer: { chunk: Uint8Array }[] };
    let written = this.bytesWritten;
    const timer = setInterval(() => {
      if (this.bytesWritten === written && session.link !== undefined) session.destroy();
      written = this.bytesWritten;
    }, LINGER).unref();
    try {
      const queued = writableBuffer.map(({ chunk }) => Buffer.from(chunk));
      await this.#writing;
      await this.sendAll(queued);
    } catch {
      session.destroy();
    } finally {
      clearInterval(timer);
    }
  }
}
