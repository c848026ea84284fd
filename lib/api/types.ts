import type { Socket } from 'node:net';
import type { Duplex } from 'node:stream';
import type { RdmaError } from './errors.js';

/** Memory to send from or receive into: a Buffer, typed array, DataView, ArrayBuffer or SharedArrayBuffer. */
export type Bytes = ArrayBufferView | ArrayBuffer | SharedArrayBuffer;

/** The buffer that some bytes lie in. */
type MemoryOf<Into extends Bytes> =
  Into extends ArrayBufferView<infer Memory> ? Memory : Extract<Into, ArrayBufferLike>;

/**
 * What both ends must have. By default it is PINDOWN_SECRET, or else the file ~/.config/pindown/secret, which the first
 * use makes. With `false` at both ends, anyone may connect.
 */
export type Secret = string | Bytes | false;

/** The options of `createContext`. A misspelt one is a TypeError. */
export interface ContextOptions {
  /** Default 'rdma', which never falls back. 'auto' prefers RDMA and warns once when it uses TCP. */
  transport?: 'rdma' | 'auto' | 'tcp' | undefined;
  /** 'mlx5_0', 'mlx5_0:1' or a list of those, to use, or after a leading ^ to leave out. By default, all are used. */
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
  /** Encrypt RDMA traffic too. On if either end says so. Default false, or PINDOWN_ENCRYPT. */
  encrypt?: boolean | undefined;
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
  /** Extra threads that checksum large transfers. By default half the CPUs that the process may use, and at most 3. */
  checksumThreads?: number | undefined;
}

/** An option of everything that can wait. An aborted call rejects with the signal's reason. */
export interface Abortable {
  signal?: AbortSignal | undefined;
}

/** Owns servers, connections and pinned memory. `await using` destroys whatever is still open. */
export interface Context extends AsyncDisposable {
  /** Listens on a TCP port, as `node:net` does. Only dialers that have the same secret are accepted. */
  listen(options: { host?: string | undefined; port: number; secret?: Secret | undefined }): Promise<Server>;
  /** Tries to reach a listener, for `timeout` milliseconds (10,000). Rejects with ERR_RDMA_CONNECT or ERR_RDMA_AUTH. */
  connect(
    options: {
      host: string;
      port: number;
      secret?: Secret | undefined;
      timeout?: number | undefined;
      /** Dial again until `timeout`, while nobody listens. Default false. */
      retry?: boolean | undefined;
      /** Lets this server open what the context exposes. */
      allowReads?: boolean | undefined;
    } & Abortable,
  ): Promise<Connection>;
  /** Finds the other processes that a launcher has started with this one. With no launcher, the group is of one. */
  join(options?: JoinOptions): Promise<Group>;
  /** Registers ahead of use and holds until disposed. Rejects rather than waits. */
  pin(bytes: Bytes): Promise<Disposable>;
  /** Lets accepted peers, and those dialled with `allowReads`, `open` this name and read these bytes. */
  expose(name: string, bytes: Bytes, options?: Abortable): Promise<Exposure>;
  /** Drops idle registrations: of one buffer, or all. */
  evict(bytes?: Bytes): void;
  /** Releases every registration, queue and device descriptor, as a checkpoint needs. */
  suspend(options?: { timeout?: number | undefined } & Abortable): Promise<void>;
  /** Takes the devices again after `suspend`. If it rejects, the context stays suspended and it can be called again. */
  resume(): Promise<void>;
  /** A snapshot of the counters of all its connections, and of its pinned memory. */
  stats(): Stats;
  /** Closes its servers and its open connections, and rejects if one of those has lost a message. */
  close(options?: { drain?: boolean | undefined } & Abortable): Promise<void>;
}

/** The options of `join`. Under a launcher none is needed, and each outranks what the launcher says. */
export interface JoinOptions extends Abortable {
  /** This process's number, from 0. */
  rank?: number | undefined;
  /** How many processes there are. */
  size?: number | undefined;
  /** The host of rank 0. */
  host?: string | undefined;
  /** A port on which rank 0 can listen. */
  port?: number | undefined;
  secret?: Secret | undefined;
  /** Milliseconds to wait for the other ranks. Default 60,000. */
  timeout?: number | undefined;
}

/**
 * The processes of one job. All must call the same collectives in the same order, or each gets ERR_RDMA_MISMATCH.
 * When a rank dies or aborts a call, the group ends with an error that names it. `await using` leaves it.
 */
export interface Group extends AsyncDisposable {
  /** This process's number, from 0 to `size - 1`. */
  readonly rank: number;
  readonly size: number;
  /** The application's own connection with another rank, which gets its end in the same way. Always the same object. */
  peer(rank: number, options?: Abortable): Promise<Connection>;
  /** Resolves once every rank has called it. */
  barrier(options?: Abortable): Promise<void>;
  /** Fills `bytes` with those of the rank `root` (0). */
  broadcast(bytes: Bytes, options?: { root?: number | undefined } & Abortable): Promise<void>;
  /** Resolves to every rank's bytes, by rank. Their sizes may differ. */
  allGather(bytes: Bytes, options?: Abortable): Promise<Buffer[]>;
  /** Replaces each element with its sum, least or greatest over all ranks. Every rank gets the same bits. */
  allReduce(
    array:
      | Int8Array
      | Uint8Array
      | Uint8ClampedArray
      | Int16Array
      | Uint16Array
      | Int32Array
      | Uint32Array
      | Float32Array
      | Float64Array
      | BigInt64Array
      | BigUint64Array,
    options?: { op?: 'sum' | 'min' | 'max' | undefined } & Abortable,
  ): Promise<void>;
  /** Closes the connections from `peer`, and resolves once every rank has called it. */
  close(options?: Abortable): Promise<void>;
}

/** Bytes that peers can read. `await using` closes it. */
export interface Exposure extends AsyncDisposable {
  readonly name: string;
  readonly size: number;
  /** Makes changed bytes readable: a range, or all. Until then, reading them gives ERR_RDMA_BUFFER_CHANGED. */
  publish(range?: { offset: number; length: number }): Promise<void>;
  /** Once this resolves, no peer reads the bytes. */
  close(): Promise<void>;
}

/** Bytes that the peer has exposed. */
export interface RemoteBuffer {
  readonly size: number;
  /** Whether reads now bypass the owner's CPU. */
  readonly oneSided: boolean;
  /**
   * Fills each `into` with the published bytes at its `offset`. Rejects with ERR_RDMA_NOT_EXPOSED if the exposure has
   * been closed, and with ERR_RDMA_BUFFER_CHANGED if the owner has changed the bytes without publishing them.
   */
  read(ranges: readonly { offset: number; into: Bytes }[], options?: Abortable): Promise<void>;
}

/** Hands out the connections whose handshakes have succeeded, by `accept` or `for await`. */
export interface Server extends AsyncIterable<Connection>, AsyncDisposable {
  /** Where it listens, which tells the port if that was 0. */
  address(): { address: string; family: string; port: number };
  /** The next connection. Rejects with ERR_RDMA_CLOSED once the server is closed. */
  accept(options?: Abortable): Promise<Connection>;
  /** Stops accepting. Accepted connections live on. */
  close(): Promise<void>;
}

/** One end of a reliable connection. `for await` receives its messages until the peer closes it. */
export interface Connection extends AsyncIterable<Message>, AsyncDisposable {
  /** What carries the connection, and who is at the other end. */
  readonly info: {
    transport: 'rdma' | 'tcp';
    device?: string | undefined;
    mtu?: number | undefined;
    verify: boolean;
    /** Whether messages are encrypted: always over TCP, and over RDMA with `encrypt`. */
    encrypted: boolean;
    remoteAddress: string;
    remotePort: number;
  };
  /** Resolves to undefined after a clean end, and otherwise to the reason. Never rejects. */
  readonly closed: Promise<RdmaError | undefined>;
  /**
   * Sends a message, and resolves when `data` may be reused. An array arrives as one message. A small message is
   * copied, and only `flush` tells that it arrived. A large one waits for the peer's `receive`.
   */
  send(data: Bytes | readonly Bytes[], options?: { tag?: number | undefined } & Abortable): Promise<void>;
  /** Receives one message into several buffers, filling each in turn. */
  receive(
    options: { tag?: number | undefined; into: readonly Bytes[] } & Abortable,
  ): Promise<{ tag: number; size: number }>;
  /** The earliest message with this tag, or with any. One that does not fit rejects with ERR_RDMA_TOO_LARGE, and stays queued. */
  receive(options?: { tag?: number | undefined; into?: undefined } & Abortable): Promise<Message>;
  /** The same, into memory of yours. No pending call may be filling any of it. */
  receive<Into extends Bytes>(
    options?: { tag?: number | undefined; into?: Into | undefined } & Abortable,
  ): Promise<Message<MemoryOf<Into>>>;
  /** Has the peer's `serve` handle `data`, and resolves to its reply. If the handler throws, rejects with ERR_RDMA_REMOTE. */
  request(
    data: Bytes | readonly Bytes[],
    options?: { tag?: number | undefined; into?: undefined } & Abortable,
  ): Promise<Buffer<ArrayBuffer>>;
  /** The same, with the reply in memory of yours. */
  request<Into extends Bytes>(
    data: Bytes | readonly Bytes[],
    options?: { tag?: number | undefined; into?: Into | undefined } & Abortable,
  ): Promise<Buffer<MemoryOf<Into>>>;
  /**
   * Answers the peer's requests, `concurrency` (64) at a time. A request's `signal` fires when its caller gives up,
   * and `replied` resolves when the buffer of its reply is free, which matters only above 1 MiB.
   * Resolves at a clean end or when its own `signal` fires, and rejects if the connection fails.
   */
  serve(
    handler: (request: Message & { signal: AbortSignal; replied: Promise<void> }) => Reply | Promise<Reply>,
    options?: { concurrency?: number | undefined } & Abortable,
  ): Promise<void>;
  /** Opens what the peer has exposed under this name. Rejects with ERR_RDMA_NOT_EXPOSED if there is no such thing. */
  open(name: string, options?: Abortable): Promise<RemoteBuffer>;
  /** Drops the earliest queued match, and says whether there was one. */
  discard(options?: { tag?: number | undefined }): boolean;
  /** Resolves when the peer has verified everything sent before. */
  flush(options?: Abortable): Promise<void>;
  /** Takes over the whole connection as a stream of raw bytes, in which a cut-off is an error and never an end. */
  stream(): RdmaStream;
  /** Like `stream`, but it ends as a `net.Socket` does. For HTTP, TLS and other protocols that frame themselves. */
  socket(): RdmaStream;
  /** A snapshot of what it is doing, and of what it is waiting for. */
  stats(): ConnectionStats;
  /**
   * Delivers what was sent and ends the connection. Rejects if a message whose `send` had resolved may be lost. With
   * `drain`, it first lets running handlers finish and their replies arrive.
   */
  close(options?: { drain?: boolean | undefined } & Abortable): Promise<void>;
  /** Ends the connection at once. Pending calls reject with ERR_RDMA_CLOSED, and the peer gets ERR_RDMA_PEER_LOST. */
  destroy(): void;
}

/** What a handler of `serve` answers with. Undefined is an empty reply. */
export type Reply = Bytes | readonly Bytes[] | undefined;

/** The result of `connection.stats()`. */
export interface ConnectionStats {
  state: 'open' | 'recovering' | 'suspended' | 'closing' | 'closed';
  /** Calls that have not settled. */
  pending: { sends: number; receives: number; requests: number; reads: number };
  /** Queued here, with no receive for them. */
  unreceived: { messages: number; bytes: number };
  /** Why the oldest send does not move: the peer has no receive for it, the peer's queue is full, or the link is busy or down. */
  sendsWaitFor?: 'receive' | 'window' | 'link' | undefined;
  messages: { sent: number; received: number };
  /** `sent` and `failed` count this end's calls of `request`, and `served` its handler's. */
  requests: { sent: number; served: number; failed: number };
  /** This end's calls of `read` that have resolved. */
  reads: { calls: number; bytes: number };
  /** Those of messages, requests and replies. */
  bytes: { sent: number; received: number };
  /** Broken links that were rebuilt. */
  reconnects: number;
  /** Its own buffers and queues, and the memory that its transfers are using now. */
  pinnedBytes: number;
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

/** What `receive` resolves to. */
export interface Message<Memory extends ArrayBufferLike = ArrayBuffer> {
  tag: number;
  /** With `into`, a byte view of it. */
  data: Buffer<Memory>;
}

/** An RDMA adapter, as `devices()` lists it. */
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
  requests: ConnectionStats['requests'];
  reads: ConnectionStats['reads'];
  bytes: { sent: number; received: number; copied: number };
  verification: { mismatches: number; repaired: number };
}
