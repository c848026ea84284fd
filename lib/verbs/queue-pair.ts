import { randomInt } from 'node:crypto';
import { checkInteger, checkOptions, wrongType } from '../common/arguments.js';
import { checkAccess } from './access.js';
import { type NativeQueuePair, type PortDetails, addon } from '../binding/addon.js';
import { INLINE_SIZE } from '../binding/defaults.js';
import { formatKey, readPartitions, whyUnsupported } from '../binding/ports.js';
import { RdmaError } from '../api/errors.js';
import { CONTEXT_OPTIONS } from '../api/options.js';
import { CompletionQueue } from './completion-queue.js';
import type { Device } from './device.js';
import { MAX_24_BITS, type Origin, checkOrigin, checkRoute } from './endpoint.js';
import { callNative } from './native-errors.js';
import { ProtectionDomain } from './protection-domain.js';
import { checkReceive, checkSend } from './requests.js';
import { Resource } from './resource.js';
import type { AccessRight, ConnectOptions, Endpoint, ReceiveRequest, SendRequest } from './types.js';
import { WorkQueue } from './work-queue.js';

// A pair reports to a completion queue, whose completions name the pair. Adding that field here keeps imports one way.
declare module './types.js' {
  interface Completion {
    /** Where the request was posted. */
    queuePair: QueuePair;
  }
}

/** Where a new queue pair reports, which port it uses, and how much work it holds. */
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

const OPTIONS = [
  'sendQueue',
  'receiveQueue',
  'port',
  'gidIndex',
  'sendDepth',
  'receiveDepth',
  'maxSegments',
  'access',
] as const;

function checkQueue(queue: unknown, name: string): CompletionQueue {
  if (!(queue instanceof CompletionQueue)) throw wrongType(name, 'a CompletionQueue', queue);
  return queue;
}

/** The first entry of the table, unless the operator has named a partition. */
function partitionIndex(device: Device, port: PortDetails): number {
  const wanted = CONTEXT_OPTIONS.pkey(undefined, 'pkey');
  if (wanted === undefined || port.linkLayer !== 'infiniband') return 0;
  const [found] = callNative(() => readPartitions(device.native, port, wanted));
  if (found !== undefined) return found.index;
  throw new RdmaError(
    'ERR_RDMA_VERBS',
    `${device.name}:${port.number} is not in partition ${formatKey(wanted)} (PINDOWN_PKEY). "npx pindown doctor" lists those that it is in.`,
  );
}

function checkPairOptions(domain: ProtectionDomain, options: unknown) {
  const given = checkOptions(options, OPTIONS);
  const { sendQueue, receiveQueue = sendQueue, port = 1, gidIndex, access = [] } = given;
  const device = domain.device.details();
  const obstacle = whyUnsupported(domain.device.name, device);
  if (obstacle !== undefined) throw new RdmaError('ERR_RDMA_VERBS', obstacle);
  const { sendDepth = 128, receiveDepth = 128, maxSegments = Math.min(4, device.maxSegments) } = given;
  const origin = checkOrigin(device, port, gidIndex);
  return {
    sendQueue: checkQueue(sendQueue, 'sendQueue'),
    receiveQueue: checkQueue(receiveQueue, 'receiveQueue'),
    origin,
    shape: {
      port: origin.port.number,
      partitionIndex: partitionIndex(domain.device, origin.port),
      sendDepth: checkInteger(sendDepth, 'sendDepth', 1, device.maxWorkRequests),
      receiveDepth: checkInteger(receiveDepth, 'receiveDepth', 1, device.maxWorkRequests),
      maxSegments: checkInteger(maxSegments, 'maxSegments', 1, device.maxSegments),
      maxInline: INLINE_SIZE.payload,
      access: checkAccess(access),
    },
  };
}

function listOf(requests: unknown): unknown[] {
  return Array.isArray(requests) ? Array.from<unknown>(requests) : [requests];
}

/** One end of a reliable connection. Receives may be posted before it is connected. */
export class QueuePair extends Resource {
  /** Give this to the other end's `connect`. */
  readonly endpoint: Endpoint;
  /** @internal */
  readonly native: NativeQueuePair;
  readonly #origin: Origin;
  readonly #sends: WorkQueue;
  readonly #receives: WorkQueue;

  constructor(domain: ProtectionDomain, options: QueuePairOptions) {
    if (!(domain instanceof ProtectionDomain)) throw wrongType('domain', 'a ProtectionDomain', domain);
    const { sendQueue, receiveQueue, origin, shape } = checkPairOptions(domain, options);
    const native = callNative(
      () => new (addon().QueuePair)(domain.native, sendQueue.native, receiveQueue.native, shape),
    );
    super([domain, sendQueue, receiveQueue]);
    this.native = native;
    this.#origin = origin;
    const [postSend, postReceive] = [native.postSend.bind(native), native.postReceive.bind(native)];
    this.#sends = new WorkQueue(this, 'send', shape.sendDepth, sendQueue.ledger, postSend);
    this.#receives = new WorkQueue(this, 'receive', shape.receiveDepth, receiveQueue.ledger, postReceive);
    this.endpoint = Object.freeze({
      number: native.number,
      sequence: randomInt(MAX_24_BITS + 1),
      lid: origin.port.lid,
      gid: origin.gid?.gid,
      mtu: origin.port.mtu,
    });
  }

  /** Makes the pair ready to receive and to send. It exchanges nothing with the peer. */
  connect(remote: Endpoint, options?: ConnectOptions): void {
    const route = checkRoute(this.#origin, this.endpoint, remote, options);
    callNative(() => this.native.connect(route));
  }

  /** Posts one request or a chain of them: all, or none if it throws. */
  postSend(requests: SendRequest | readonly SendRequest[]): void {
    this.#sends.post(listOf(requests).map(checkSend));
  }

  /** Posts one request or a chain of them: all, or none if it throws. */
  postReceive(requests: ReceiveRequest | readonly ReceiveRequest[]): void {
    this.#receives.post(listOf(requests).map(checkReceive));
  }

  /** Moves to the error state, in which unfinished work completes with 'IBV_WC_WR_FLUSH_ERR'. */
  fail(): void {
    callNative(() => this.native.fail());
  }

  /** @internal */
  protected release(): void {
    this.native.close();
    this.#sends.finishThrough(Infinity);
    this.#receives.finishThrough(Infinity);
  }
}
