import type { Socket } from 'node:net';
import { afterMicrotasks } from '../common/clock.js';
import { RdmaError, protocolError } from '../api/errors.js';
import { parseMessage, type ControlMessage } from '../wire/messages.js';
import {
  MAGIC,
  MAX_DATA_RECORD,
  RecordKind,
  RecordReader,
  recordHeader,
  type RecordListener,
} from '../wire/records.js';
import type { Seal } from '../wire/seal.js';

export const MAX_HANDSHAKE_RECORD = 4096;
const MAX_MESSAGE_RECORD = 256 * 1024;
/** Far more than an honest peer leaves unread. */
const MAX_UNWRITTEN = 64 * 2 ** 20;
/** How long an ended socket waits for the peer's end, because closing with data unread would discard our last words. */
const LINGER = 1000;

export interface ControlListener {
  /** `body` is the message as it came. */
  message(message: ControlMessage, body: Buffer): void;
  /** A record of the TCP transport. A listener that has this is past the handshake. */
  data?(kind: number, body: Buffer): void;
  dataEnded?(): void;
  /** The socket has ended, or something thrown while reading it has ended it. */
  ended(cause: unknown): void;
}

function wrongSecret(): RdmaError {
  return new RdmaError(
    'ERR_RDMA_AUTH',
    'The two ends do not have the same secret. Give both the same one, or neither any.',
  );
}

/** The TCP socket of a connection, which outlives its queue pairs. */
export class ControlSocket implements RecordListener {
  readonly socket: Socket;
  readonly closed: Promise<unknown>;
  listener: ControlListener | undefined;
  seal: Seal | undefined;
  waiting = false;
  readonly #reader = new RecordReader(this);
  /** What the socket has given and the listener has not had: bytes, and then perhaps the end. */
  readonly #unread: (Buffer | { cause: unknown })[] = [];
  #greeted = false;

  constructor(socket: Socket) {
    this.socket = socket;
    this.closed = new Promise((resolve) => socket.once('close', resolve));
    socket.setNoDelay(true);
    socket.on('data', (data: Buffer) => this.#read(data));
    socket.on('error', (cause) => this.#read({ cause }));
    socket.on('end', () => this.#read({ cause: undefined }));
  }

  /** Holds back the next record until whatever awaits the present one has reacted to it. */
  waitForMicrotasks(): void {
    this.waiting = true;
    afterMicrotasks(() => {
      this.waiting = false;
      this.#read();
    });
  }

  /** Returns the message as it was sent. */
  send(message: ControlMessage): Buffer {
    const body = Buffer.from(JSON.stringify(message));
    if (this.seal === undefined) this.write(RecordKind.plain, body);
    else this.write(RecordKind.sealed, this.seal.seal(body));
    return body;
  }

  /** The socket keeps `body` until it has been written. */
  write(kind: number, body: Uint8Array, written?: () => void): void {
    const { socket } = this;
    if (!socket.writable) return;
    socket.cork();
    if (!this.#greeted) socket.write(MAGIC);
    this.#greeted = true;
    socket.write(recordHeader(kind, body.length));
    socket.write(body, written);
    socket.uncork();
  }

  /** With `wait`, it keeps the process alive until the peer has ended too, or for a moment. */
  close(wait: boolean): void {
    const { socket } = this;
    this.listener = undefined;
    if (!wait || socket.destroyed) {
      socket.destroy();
      return;
    }
    const timer = setTimeout(() => socket.destroy(), LINGER);
    socket.once('close', () => clearTimeout(timer));
    socket.end();
  }

  limitFor(kind: number): number {
    if (this.listener?.data === undefined) {
      return kind === RecordKind.plain || kind === RecordKind.sealed ? MAX_HANDSHAKE_RECORD : -1;
    }
    if (kind === RecordKind.sealed) return MAX_MESSAGE_RECORD;
    return kind === RecordKind.packet || kind === RecordKind.chunk ? MAX_DATA_RECORD : -1;
  }

  record(kind: number, body: Buffer): void {
    if (kind === RecordKind.packet || kind === RecordKind.chunk) {
      this.listener?.data?.(kind, body);
      return;
    }
    if ((kind === RecordKind.sealed) !== (this.seal !== undefined))
      throw protocolError('it sent a message out of turn');
    const opened = this.seal === undefined ? body : this.seal.open(body);
    if (opened === undefined) {
      throw this.listener?.data === undefined
        ? wrongSecret()
        : protocolError('a message failed authentication');
    }
    this.listener?.message(parseMessage(opened), opened);
  }

  #read(...input: (Buffer | { cause: unknown })[]): void {
    this.#unread.push(...input);
    try {
      for (let next; !this.waiting && (next = this.#unread.shift()) !== undefined;) {
        if (!Buffer.isBuffer(next)) this.listener?.ended(next.cause);
        else if (this.listener !== undefined) {
          const taken = this.#reader.read(next);
          if (taken < next.length) this.#unread.unshift(next.subarray(taken));
          this.listener?.dataEnded?.();
        }
      }
      if (this.socket.writableLength > MAX_UNWRITTEN) throw protocolError('it asks for more than it reads');
    } catch (error) {
      this.listener?.ended(error);
    }
  }
}
