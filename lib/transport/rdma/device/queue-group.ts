import type { Settings } from '../../../api/options.js';
import {
  addon,
  type NativeCompletionQueue,
  type NativeProtectionDomain,
  type NativeQueuePair,
  type QueuePairRoute,
  type QueuePairShape,
} from '../../../binding/addon.js';
import { RETRIES } from '../../../binding/defaults.js';
import type { DeviceEvents, QueueListener } from '../../../binding/device-events.js';
import type { OpenDevice } from './open-device.js';
import { formatGid, goesByLid, type Path } from '../path/paths.js';

type PairShape = Omit<QueuePairShape, 'port' | 'partitionIndex' | 'access'> & { access?: number };

/** A completion queue, and the queue pairs that report to it. They may be in any protection domain of the device. */
export class QueueGroup {
  readonly completions: NativeCompletionQueue;
  readonly #events: DeviceEvents;
  readonly #id: number;
  readonly #listener: QueueListener | undefined;
  readonly #pairs: NativeQueuePair[] = [];

  /** `listener` hears the events of them all, until the group is closed. */
  constructor({ native, events }: OpenDevice, depth: number, listener?: QueueListener) {
    this.#events = events;
    this.#id = events.nextId++;
    this.#listener = listener;
    this.completions = new (addon().CompletionQueue)(native, depth, this.#id);
    if (listener !== undefined) events.completionQueues.set(this.#id, listener);
  }

  /** Creates a queue pair on the path's port and partition. Without `access`, the peer may only send to it. */
  addPair(
    domain: NativeProtectionDomain,
    { local, partitionIndex }: Path,
    shape: PairShape,
  ): NativeQueuePair {
    const placed = { access: 0, ...shape, port: local.port.port, partitionIndex };
    const pair = new (addon().QueuePair)(domain, this.completions, this.completions, placed);
    this.#pairs.unshift(pair);
    if (this.#listener !== undefined) this.#events.queuePairs.set(pair.number, this.#listener);
    return pair;
  }

  close(): void {
    for (const pair of this.#pairs.splice(0)) {
      this.#events.queuePairs.delete(pair.number);
      pair.close();
    }
    this.#events.completionQueues.delete(this.#id);
    this.completions.close();
  }
}

/** What connects such a pair to the peer's. `sequence` is each end's first packet sequence number. */
export function routeOf(
  path: Path,
  { trafficClass, serviceLevel }: Pick<Settings, 'trafficClass' | 'serviceLevel'>,
  sequence: number,
  peer: { number: number; sequence: number },
): QueuePairRoute {
  const { local, remote, mtu } = path;
  return {
    ...RETRIES,
    rnrRetry: 6,
    mtu,
    trafficClass,
    serviceLevel,
    localSequence: sequence,
    remoteSequence: peer.sequence,
    remoteNumber: peer.number,
    remoteLid: remote.port.lid,
    remoteGid: goesByLid(path) ? undefined : formatGid(remote.gid.gid),
    gidIndex: local.gid.index,
    readsInitiated: 1,
    readsServed: 1,
  };
}
