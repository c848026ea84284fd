import type { RdmaError } from '../api/errors.js';
import type { MemoryRegion } from './memory-region.js';

/** What the adapter may do to a region, besides reading it for this end's own requests. */
export type AccessRight = 'localWrite' | 'remoteWrite' | 'remoteRead' | 'remoteAtomic';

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

/** How a queue pair retries, and which class of traffic it is. */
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

/** A place in the peer's memory: a region's `address`, plus any offset, and its `remoteKey`. */
export interface RemoteMemory {
  address: bigint;
  key: number;
}

/** Where to put the next message that the peer sends. */
export interface ReceiveRequest {
  /** Comes back in the completion. Default 0. */
  id?: number | undefined;
  /** With none, the message is empty. */
  segments?: readonly Segment[] | undefined;
}

/** Work for the send queue: a message, or a write, a read or an atomic operation on the peer's memory. */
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

/** The report that a request has finished. Check `error`, since failed work is reported in the same way. */
export interface Completion {
  id: number;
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
