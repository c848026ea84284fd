import type { RdmaError } from '../errors.js';
import type { CompletionQueue } from './completion-queue.js';
import type { MemoryRegion } from './memory-region.js';
import type { QueuePair } from './queue-pair.js';

export type AccessRight = 'localWrite' | 'remoteWrite' | 'remoteRead' | 'remoteAtomic';

export interface QueuePairOptions {
  sendQueue: CompletionQueue;
  /** Default `sendQueue`. */
  receiveQueue?: CompletionQueue | undefined;
  /** Default 1. */
  port?: number | undefined;
  /** By default, a routable RoCE v2 GID on Ethernet, and no GID on InfiniBand. */
  gidIndex?: number | undefined;
  /** Default 128. */
  sendDepth?: number | undefined;
  /** Default 128. */
  receiveDepth?: number | undefined;
  /** Segments in one request. Default 4. */
  maxSegments?: number | undefined;
  /** What the peer may do besides sending. By default, nothing. */
  access?: readonly AccessRight[] | undefined;
}

/** What the other end needs in order to connect. It survives JSON. */
export interface Endpoint {
  /** The queue pair's number. */
  readonly number: number;
  /** The first packet sequence number. */
  readonly sequence: number;
  readonly lid: number;
  /** Written as an IPv6 address. */
  readonly gid?: string | undefined;
  /** In bytes. The smaller of the two ends' is used. */
  readonly mtu: number;
}

export interface ConnectOptions {
  /** Each try waits 4.096 µs × 2 ** timeout. Default 18, about a second. */
  timeout?: number | undefined;
  /** Default 6. */
  retryCount?: number | undefined;
  /** Tries when the peer has no receive posted. Default 7, which is for ever. */
  rnrRetry?: number | undefined;
  /** Reads and atomics in flight, each way. Default 16, or the device's limit if that is lower. */
  maxReads?: number | undefined;
  trafficClass?: number | undefined;
  serviceLevel?: number | undefined;
}

/** A whole region, or a range counted from its start. */
export type Segment =
  MemoryRegion | { region: MemoryRegion; offset?: number | undefined; length?: number | undefined };

export interface RemoteMemory {
  address: bigint;
  key: number;
}

export interface ReceiveRequest {
  /** Comes back in the completion. Default 0. */
  id?: number | undefined;
  /** With none, the message is empty. */
  segments?: readonly Segment[] | undefined;
}

export type SendRequest = ReceiveRequest & {
  /** Default true. Otherwise only a failure gives a completion. */
  signaled?: boolean | undefined;
} & (
    | { opcode?: 'send' | undefined; immediate?: number | undefined }
    | { opcode: 'write'; remote: RemoteMemory; immediate?: number | undefined }
    | { opcode: 'read'; remote: RemoteMemory }
    | { opcode: 'compareAndSwap'; remote: RemoteMemory; compare: bigint; swap: bigint }
    | { opcode: 'fetchAndAdd'; remote: RemoteMemory; add: bigint }
  );

export interface Completion {
  id: number;
  queuePair: QueuePair;
  /** 'receiveWrite' is a receive that the peer's write with immediate data used up. */
  opcode: NonNullable<SendRequest['opcode']> | 'receive' | 'receiveWrite';
  /** 'IBV_WC_SUCCESS', or the name of the failure. */
  status: string;
  /** Bytes moved; 0 after a failure. */
  length: number;
  immediate: number | undefined;
  /** Set if the work failed. Its message gives the status and the likely cause. */
  error: RdmaError | undefined;
}
