import type { Platform } from '../common/platform.js';
import { type LoadedAddon, loadAddon } from './load.js';

// A failed system call throws an Error with `code` ('ENOMEM'), `errno` and `syscall` ('ibv_reg_mr').
// Every `close` may be repeated, any other use after it throws, and a child keeps its parent alive.

export interface GidAttributes {
  index: number;
  /** Eight groups of four hexadecimal digits, as sysfs prints it. */
  gid: string;
  type: 'ib' | 'roce-v1' | 'roce-v2';
  netdev?: string;
}

export interface PortAttributes {
  number: number;
  /** 'down', 'init', 'armed', 'active' and so on. */
  state: string;
  linkLayer: 'infiniband' | 'ethernet';
  /** The active MTU, in bytes. */
  mtu: number;
  lid: number;
  maxMessageSize: number;
  gids: GidAttributes[];
}

/** A device's limits and ports, as `Device.query` gives them. */
export interface DeviceAttributes {
  guid: string;
  maxWorkRequests: number;
  maxSegments: number;
  maxCompletions: number;
  maxReadsInitiated: number;
  maxReadsServed: number;
  ports: PortAttributes[];
}

/** A port, with what only the library needs to know. */
export interface PortDetails extends PortAttributes {
  /** Whether its packets must carry a global route header (GRH), as on an InfiniBand virtual function. */
  needsGlobalRoute: boolean;
  partitionTableLength: number;
  /** The speed of a lane and the number of lanes, in the codes of `ibv_port_attr`. */
  speedCode: number;
  widthCode: number;
}

/** A device, with what only the library needs to know. */
export interface DeviceDetails extends DeviceAttributes {
  /** 'ib' is the protocol of both InfiniBand and RoCE. */
  transport: 'ib' | 'iwarp' | 'other';
  /** Such as /sys/class/infiniband/mlx5_0. */
  sysfsPath: string;
  /** Such as /sys/class/infiniband_verbs/uverbs0. */
  verbsPath: string;
  ports: PortDetails[];
}

export interface NativeDevice {
  /** Reads ports and GID tables afresh. */
  query(): DeviceDetails;
  /** One entry of a port's partition table. */
  partitionKey(port: number, index: number): number;
  /**
   * Reports through the event loop. `onCompletion` gets the id of an armed completion queue.
   * `onEvent` gets a name such as 'IBV_EVENT_QP_FATAL', and the queue pair's number, completion queue's id or port.
   */
  watch(onCompletion: (queueId: number) => void, onEvent: (name: string, subject: number) => void): void;
  /** Whether watching holds the event loop open. It starts false. */
  keepAlive(enabled: boolean): void;
  close(): void;
}

export interface NativeProtectionDomain {
  /** Blocks while the pages are pinned, so it is for small ranges. */
  register(bytes: Uint8Array, access: number): NativeMemoryRegion;
  registerInBackground(bytes: Uint8Array, access: number): Promise<NativeMemoryRegion>;
  close(): void;
}

/** Keeps its bytes alive until it is closed or collected. */
export interface NativeMemoryRegion {
  /** Names the region in a work list. Never reused. */
  readonly id: number;
  readonly remoteKey: number;
  /** Ends the registration, but keeps the bytes alive until `close`. */
  deregister(): void;
  close(): void;
}

export interface NativeCompletionQueue {
  /** Fills `completions` as `CompletionCell` lays out, and returns how many it wrote. It looks up to `tries` (1) times. */
  poll(completions: Float64Array, tries?: number): number;
  /** Asks for one `onCompletion` call at the next completion. */
  arm(): void;
  close(): void;
}

export interface QueuePairShape {
  port: number;
  /** An index into the port's partition table. Default 0. */
  partitionIndex?: number | undefined;
  sendDepth: number;
  receiveDepth: number;
  maxSegments: number;
  maxInline: number;
  /** What the peer may do through this pair; 0 allows only sends. */
  access: number;
}

export interface QueuePairRoute {
  mtu: number;
  localSequence: number;
  remoteSequence: number;
  remoteNumber: number;
  remoteLid: number;
  /** With it, packets carry a global route header, as RoCE needs. */
  remoteGid?: string | undefined;
  gidIndex: number;
  trafficClass: number;
  serviceLevel: number;
  timeout: number;
  retryCount: number;
  rnrRetry: number;
  readsInitiated: number;
  readsServed: number;
}

/** Reliable connected. It starts in the INIT state, where receives may be posted. */
export interface NativeQueuePair {
  readonly number: number;
  /** What the device granted, which may be 0. A longer request's inline flag is ignored. */
  readonly maxInline: number;
  /** Moves through ready-to-receive to ready-to-send. */
  connect(route: QueuePairRoute): void;
  /**
   * The same on another thread: on RoCE the kernel waits up to a second for the peer's Ethernet address.
   * A `close` meanwhile takes effect when this settles.
   */
  connectInBackground(route: QueuePairRoute): Promise<void>;
  /**
   * Posts the first `length` cells of a work list as one chain. If any range is not wholly inside a live
   * region of this domain, nothing is posted, and the error has the code 'ERR_RDMA_UNREGISTERED' and names the range.
   */
  postSend(cells: Float64Array, length: number): void;
  postReceive(cells: Float64Array, length: number): void;
  /** Moves to the error state, which flushes outstanding work. */
  fail(): void;
  /** Once this returns, the adapter touches none of the pair's buffers. */
  close(): void;
}

/** A packet lies in a region, and begins with the checksum of its rest, which is seeded with the epoch and `position`. */
export interface NativePacketCalls {
  /** Writes the checksum and posts the packet, inline if it fits. */
  readonly send: (
    region: number,
    offset: number,
    length: number,
    position: number,
    id: number,
    signaled: boolean,
  ) => void;
  readonly isIntact: (region: number, offset: number, length: number, position: number) => boolean;
}

/**
 * While it is started, each turn of the event loop calls its function until that returns false. Promises and ticks run
 * between the calls, which belong to no AsyncLocalStorage context. It lasts as long as its thread.
 */
export interface NativeStepper {
  start(): void;
  stop(): void;
}

/** Lends memory to the application, and tells when V8 has freed what was lent. */
export interface NativeLoans {
  /**
   * A new, transferable ArrayBuffer over the first `length` of these bytes, which it keeps alive. V8 weighs its size
   * only if it is `counted`.
   */
  lend(bytes: Uint8Array, length: number, id: number, counted: boolean): ArrayBuffer;
  /** Fills `ids` with those of buffers that have been freed, on any thread. Returns how many it wrote. */
  takeReturned(ids: Float64Array): number;
}

type FileBatch = [paths: Uint8Array, cells: Float64Array, folder: number | undefined];

export interface Addon extends Platform {
  /** Empty on a host without RDMA. */
  deviceNames(): string[];
  Device: new (name: string) => NativeDevice;
  ProtectionDomain: new (device: NativeDevice) => NativeProtectionDomain;
  CompletionQueue: new (device: NativeDevice, depth: number, id: number) => NativeCompletionQueue;
  QueuePair: new (
    domain: NativeProtectionDomain,
    sendQueue: NativeCompletionQueue,
    receiveQueue: NativeCompletionQueue,
    shape: QueuePairShape,
  ) => NativeQueuePair;
  packetCalls(queuePair: NativeQueuePair, epoch: number): NativePacketCalls;
  /** Such as 'IBV_WC_RETRY_EXC_ERR'. */
  statusName(status: number): string;

  Stepper: new (step: () => boolean) => NativeStepper;
  Loans: new () => NativeLoans;
  /** Gives the whole pages among these bytes back to the system, without waiting for the collector. */
  discardPages(bytes: Uint8Array): void;
  /** Asks for huge pages where these bytes have none yet. */
  preferHugePages(bytes: Uint8Array): void;
  /** RLIMIT_MEMLOCK, whether CAP_IPC_LOCK lets the process pass it, and the host's memory. Sizes are in bytes. */
  memoryLimits(): { soft: number; hard: number; exempt: boolean; physical: number };
  /** RLIMIT_NOFILE. */
  descriptorLimit(): number;

  /**
   * Adds to the count of pinned bytes that all threads share, unless that would pass `limit`. A negative
   * amount always succeeds. A thread's part is taken off when it ends.
   */
  chargePinned(bytes: number, limit: number): boolean;
  pinnedByProcess(): number;

  /** Lets any other thread that is ready to run on this processor go first. */
  yieldProcessor(): void;

  /** By name or number. Undefined if this host has no such account. */
  findUser(key: string | number): { name: string; id: number; home?: string } | undefined;
  findGroup(key: string | number): { name: string; id: number } | undefined;
  /** Whether any process has this file open for writing, if the kernel will say. It waits out a write that is under way. */
  findWriter(descriptor: number): Promise<boolean | undefined>;
  /** On the thread pool, with no copy. `bytes` is not empty, and must not change meanwhile. */
  sha256InBackground(bytes: Uint8Array): Promise<Buffer>;
  // Each takes paths that are separated by NULs, and resolves to new cells. lib/files/fs/batches.ts describes them.
  statFiles(...batch: [...FileBatch, followsLinks: boolean]): Promise<Float64Array>;
  statFilesNow(...batch: [...FileBatch, followsLinks: boolean]): Float64Array;
  readFiles(...batch: [...FileBatch, followsLinks: boolean, content: Uint8Array]): Promise<Float64Array>;
  writeFiles(
    ...batch: [...FileBatch, content: Uint8Array, stem: string, replaces: boolean]
  ): Promise<Float64Array>;

  /** Combines `source` into `target`, which is as long. reduction.ts lists the types and the reductions. */
  reduce(target: Uint8Array, source: Uint8Array, type: number, reduction: number): void;
  /** A copy of another process's descriptor. */
  copyDescriptor(pid: number, descriptor: number): number;
  /** A session with Open MPI's daemon, through the libpmix at `path`. Each call blocks until that answers. */
  Pmix: new (path: string) => {
    publish(name: string, text: string): void;
    lookUp(name: string): string | undefined;
    close(): void;
  };

  /** Sets TCP keepalive, probing each second after `idleSeconds`, and TCP_USER_TIMEOUT (0 for none). */
  tuneSocket(descriptor: number, idleSeconds: number, userTimeout: number): void;
  /** Milliseconds since the peer's kernel last acknowledged anything, and the segments received so far. */
  socketActivity(descriptor: number): { silence: number; segments: number };
}

export const Access = { localWrite: 1, remoteWrite: 2, remoteRead: 4, remoteAtomic: 8 } as const;

/** An access flag for regions that are read only after a completion: the adapter's writes may land in any order. */
export const RELAXED_ORDERING = 1 << 20;

/** The cells of one completion. `immediate` is -1 when there is none, and `opcode` is -1 after a failure. */
export const CompletionCell = {
  id: 0,
  status: 1,
  opcode: 2,
  length: 3,
  immediate: 4,
  queuePair: 5,
  vendorError: 6,
  cells: 7,
} as const;

let loaded: LoadedAddon | undefined;

/** Loads on first use, so that importing opens nothing. Without libibverbs, it lists no device and has no classes. */
export function addon(): Addon {
  return (loaded ??= loadAddon()).exports as Addon;
}

/** If libibverbs is missing or too old, says so and what to install. Throws if no addon loads at all. */
export function missingLibibverbs(): string | undefined {
  return (loaded ??= loadAddon()).missingLibibverbs;
}
