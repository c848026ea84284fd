import type { Socket } from 'node:net';
import type { TLSSocket } from 'node:tls';
import { afterMicrotasks } from '../common/clock.js';
import { protocolError } from '../api/errors.js';
import { parseMessage, type ControlMessage } from '../wire/messages.js';
import {
  MAX_DATA_RECORD,
  RecordKind,
  RecordReader,
  recordHeader,
  type RecordListener,
} from '../wire/records.js';
import { explainTlsError } from './tls.js';

const MAX_HANDSHAKE_RECORD = 4096;
const MAX_MESSAGE_RECORD = 256 * 1024;
/** Far more than an honest peer leaves unread. */
const MAX_UNWRITTEN = 64 * 2 ** 20;
/** How long an ended socket waits for the peer's end, because closing with data unread would discard our last words. */
const LINGER = 1000;

export interface ControlListener {
  message(message: ControlMessage): void;
  /** A record of the TCP transport. A listener that has this is past the handshake. */
  data?(kind: number, body: Buffer, rest: number): void;
  dataEnded?(): void;
  /** The socket has ended, or something thrown while reading it has ended it. */
  ended(cause: unknown): void;
}

/** The TCP socket of a connection, which outlives its queue pairs. It carries records, inside TLS. */
export class ControlSocket implements RecordListener {
  /** For its addresses, its options and the greetings. */
  readonly socket: Socket;
  readonly closed: Promise<unknown>;
  listener: ControlListener | undefined;
  waiting = false;
  #tls: TLSSocket | undefined;
  readonly #reader = new RecordReader(this);
  /** What the socket has given and the listener has not had: bytes, and then perhaps the end. */
  readonly #unread: (Buffer | { cause: unknown })[] = [];

  constructor(socket: Socket) {
    this.socket = socket;
    this.closed = new Promise((resolve) => socket.once('close', resolve));
    socket.setNoDelay(true);
  }

  /** Starts on records. The first waits until whatever awaits the TLS handshake has set a listener. */
  attach(tls: TLSSocket): void {
    this.#tls = tls;
    this.waitForMicrotasks();
    tls.on('data', (data: Buffer) => this.#read(data));
    tls.on('error', (cause) => this.#read({ cause: explainTlsError(cause) }));
    tls.on('end', () => this.#read({ cause: undefined }));
  }

  /** Holds back the next record until whatever awaits the present one has reacted to it. */
  waitForMicrotasks(): void {
    this.waiting = true;
    afterMicrotasks(() => {
      this.waiting = false;
      this.#read();
    });
  }

  /** A key that only the two ends of this socket have. */
  exportKey(): Buffer {
    return (this.#tls as TLSSocket).exportKeyingMaterial(32, 'EXPORTER-pindown-links', Buffer.alloc(0));
  }

  send(message: ControlMessage): void {
    this.write(RecordKind.message, Buffer.from(JSON.stringify(message)));
  }

  /** The socket keeps `body` until it has been written. */
  write(kind: number, body: Uint8Array, written?: () => void): void {
    const tls = this.#tls;
    if (!tls?.writable) return;
    tls.cork();
    tls.write(recordHeader(kind, body.length));
    tls.write(body, written);
    tls.uncork();
  }

  /** With `wait`, it keeps the process alive until the peer has ended too, or for a moment. */
  close(wait: boolean): void {
    const stream = this.#tls ?? this.socket;
    const destroy = () => void stream.destroy();
    this.listener = undefined;
    if (wait && !stream.destroyed) {
      const timer = setTimeout(destroy, LINGER);
      stream.once('close', () => clearTimeout(timer));
      stream.end();
    } else if (this.#tls?.writableLength) {
      // TLS passes on one write in each turn of the event loop, so our last words may still be waiting.
      setImmediate(destroy);
    } else {
      destroy();
    }
  }

  limitFor(kind: number): number {
    if (this.listener?.data === undefined) return kind === RecordKind.message ? MAX_HANDSHAKE_RECORD : -1;
    if (kind === RecordKind.message) return MAX_MESSAGE_RECORD;
    return kind === RecordKind.packet || kind === RecordKind.chunk ? MAX_DATA_RECORD : -1;
  }

  record(kind: number, body: Buffer, rest: number): void {
    if (kind === RecordKind.message) this.listener?.message(parseMessage(body));
    else this.listener?.data?.(kind, body, rest);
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
      if ((this.#tls?.writableLength ?? 0) > MAX_UNWRITTEN)
        throw protocolError('it asks for more than it reads');
    } catch (error) {
      this.listener?.ended(error);
    }
  }
}
