import type { Socket } from 'node:net';
import type { Duplex } from 'node:stream';
import type { RdmaError } from './errors.js';

export type Bytes = ArrayBufferView | ArrayBuffer | SharedArrayBuffer;

export interface ContextOptions {
  /** Default 'rdma', which never falls back. 'auto' prefers RDMA and warns once when it uses TCP. */
  transport?: 'rdma' | 'auto' | 'tcp' | undefined;
  /** 'mlx5_0', 'mlx5_0:1' or a list of those, any of which may be used. By default, every device may. */
  device?: string | readonly string[] | undefined;
  /** The one entry of each port's address (GID) table to use. By default it is chosen. */
  gidIndex?: number | undefined;
  /** The InfiniBand partition, such as 0x8001. By default, one that both ends are in. */
  pkey?: number | undefined;
  /** Marks what this end sends, from 0 (the default) to 255. A lossless RoCE network needs the value that it was set up for. */
  trafficClass?: number | undefined;
  /** The InfiniBand service level of what this end sends, from 0 (the default) to 15. */
  serviceLevel?: number | undefined;
  /** Bytes to pin at most: queues, pool and cache together. */
  pinLimit?: number | undefined;
  /** Keep registrations for reuse. Default true. */
  cache?: boolean | undefined;
  /** Default true. Off only when both ends say so. */
  verify?: boolean | undefined;
  /** Messages up to this many bytes are copied and sent without waiting for a receive. */
  eagerLimit?: number | undefined;
  /** The most that `receive` allocates by itself. Default 1 GiB. */
  maxMessageSize?: number | undefined;
  /** Bytes queued per connection before its peer waits. Default 16 MiB. */
  maxUnreceived?: number | undefined;
  /** Milliseconds of a silent host or a broken link before the peer counts as lost. Default 30,000. */
  peerTimeout?: number | undefined;
  /** Default 'adaptive': spin briefly after activity, then sleep. */
  poll?: 'adaptive' | 'event' | 'busy' | undefined;
}

export interface Abortable {
  signal?: AbortSignal | undefined;
}

export interface Context extends AsyncDisposable {
  listen(options: {
    host?: string | undefined;
    port: number;
    secret?: string | Uint8Array | undefined;
  }): Promise<Server>;
  connect(
    options: {
      host: string;
      port: number;
      secret?: string | Uint8Array | undefined;
      timeout?: number | undefined;
    } & Abortable,
  ): Promise<Connection>;
  /** Registers ahead of use and holds until disposed. Rejects rather than waits. */
  pin(bytes: Bytes): Promise<Disposable>;
  /** Drops idle registrations: of one buffer, or all. */
  evict(bytes?: Bytes): void;
  /** Releases every registration, queue and device descriptor, as a checkpoint needs. */
  suspend(options?: { timeout?: number | undefined } & Abortable): Promise<void>;
  resume(): Promise<void>;
  stats(): Stats;
  close(options?: Abortable): Promise<void>;
}

export interface Server extends AsyncIterable<Connection>, AsyncDisposable {
  address(): { address: string; family: string; port: number };
  accept(options?: Abortable): Promise<Connection>;
  /** Stops accepting. Accepted connections live on. */
  close(): Promise<void>;
}

export interface Connection extends AsyncIterable<Message>, AsyncDisposable {
  readonly info: {
    transport: 'rdma' | 'tcp';
    device?: string | undefined;
    mtu?: number | undefined;
    verify: boolean;
    remoteAddress: string;
    remotePort: number;
  };
  /** Resolves to undefined after a clean end, and otherwise to the reason. Never rejects. */
  readonly closed: Promise<RdmaError | undefined>;
  /** Resolves when `data` may be reused. An array arrives as one message. */
  send(data: Bytes | readonly Bytes[], options?: { tag?: number | undefined } & Abortable): Promise<void>;
  receive(options?: { tag?: number | undefined; into?: Bytes | undefined } & Abortable): Promise<Message>;
  /** Drops the earliest queued match, and says whether there was one. */
  discard(options?: { tag?: number | undefined }): boolean;
  /** Resolves when the peer has verified everything sent before. */
  flush(options?: Abortable): Promise<void>;
  /** Takes over the whole connection as a stream of raw bytes, in which a cut-off is an error and never an end. */
  stream(): RdmaStream;
  /** Like `stream`, but it ends as a `net.Socket` does. For HTTP, TLS and other protocols that frame themselves. */
  socket(): RdmaStream;
  close(options?: Abortable): Promise<void>;
  destroy(): void;
}

/** A connection as a `Duplex`, with the members of `net.Socket` that libraries use. */
export interface RdmaStream extends Duplex {
  readonly remoteAddress: string | undefined;
  readonly remotePort: number | undefined;
  readonly remoteFamily: string | undefined;
  readonly localAddress: string | undefined;
  readonly localPort: number | undefined;
  readonly bytesRead: number;
  readonly bytesWritten: number;
  /** The local end of the TCP connection that set this one up. Empty once that has closed. */
  address(): ReturnType<Socket['address']>;
  /** Emits 'timeout' after this many milliseconds without traffic, and closes nothing. 0 turns it off. */
  setTimeout(timeout: number, callback?: () => void): this;
  /** Does nothing, since writes are never delayed. */
  setNoDelay(noDelay?: boolean): this;
  /** Does nothing, since the connection watches its peer already. */
  setKeepAlive(enable?: boolean, initialDelay?: number): this;
  /** Undoes `unref`. */
  ref(): this;
  /** Lets the process exit while this stream is open and has nothing to send. */
  unref(): this;
  /** Ends the writing side, and destroys the stream at 'finish'. */
  destroySoon(): void;
}

export interface Message {
  tag: number;
  /** With `into`, a byte view of it. */
  data: Buffer;
}

export interface DeviceInfo {
  name: string;
  guid: string;
  ports: {
    number: number;
    state: string;
    linkLayer: 'infiniband' | 'ethernet';
    mtu: number;
    lid: number;
    gids: { index: number; gid: string; type: 'ib' | 'roce-v1' | 'roce-v2'; netdev?: string | undefined }[];
  }[];
}

/** `pinnedBytes`, `pinLimit`, `cache.entries` and `cache.bytes` are levels; the rest only grow. */
export interface Stats {
  pinnedBytes: number;
  pinLimit: number;
  registrationFailures: number;
  reconnects: number;
  cache: { entries: number; bytes: number; hits: number; misses: number; evictions: number };
  messages: { sent: number; received: number; eager: number; rendezvous: number };
  bytes: { sent: number; received: number; copied: number };
  verification: { mismatches: number; repaired: number };
}
