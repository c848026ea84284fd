import type { Settings } from '../../settings.js';
import {
  addon,
  type NativeCompletionQueue,
  type NativeProtectionDomain,
  type NativeQueuePair,
  type QueuePairRoute,
  type QueuePairShape,
} from '../../binding/addon.js';
import { RETRIES } from '../../binding/defaults.js';
import { formatGid, goesByLid, type Path } from './paths.js';

// Puts a queue pair on a path, in any protection domain of the path's device.

/** Creates a queue pair on the path's port and partition. Without `access`, the peer may only send to it. */
export function createQueuePair(
  domain: NativeProtectionDomain,
  completions: NativeCompletionQueue,
  { local, partitionIndex }: Path,
  shape: Omit<QueuePairShape, 'port' | 'partitionIndex' | 'access'> & { access?: number },
): NativeQueuePair {
  const placed = { access: 0, ...shape, port: local.port.port, partitionIndex };
  return new (addon().QueuePair)(domain, completions, completions, placed);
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
