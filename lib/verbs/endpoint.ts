import { checkInteger, checkOptions, checkText } from '../common/arguments.js';
import type {
  DeviceAttributes,
  DeviceDetails,
  GidAttributes,
  PortDetails,
  QueuePairRoute,
} from '../binding/addon.js';
import { RETRIES, gidPreference } from '../binding/defaults.js';
import type { Endpoint } from './types.js';

/** The highest queue pair number or packet sequence number. */
export const MAX_24_BITS = 0xffffff;
const MTUS = [256, 512, 1024, 2048, 4096];

/** The near end of a queue pair. */
export interface Origin {
  device: DeviceAttributes;
  port: PortDetails;
  gid: GidAttributes | undefined;
}

const preference = (gid: GidAttributes) => 2 * gidPreference(gid) + Number(/^(0000:){5}ffff:/.test(gid.gid));

const needsGid = (port: PortDetails) => port.linkLayer === 'ethernet' || port.needsGlobalRoute;

/** Checks the `port` and `gidIndex` options, and picks a GID if the port needs one. */
export function checkOrigin(device: DeviceDetails, portNumber: unknown, gidIndex: unknown): Origin {
  const port = device.ports[checkInteger(portNumber, 'port', 1, device.ports.length) - 1] as PortDetails;
  if (gidIndex === undefined) {
    const candidates = needsGid(port) ? port.gids : [];
    return { device, port, gid: candidates.toSorted((a, b) => preference(b) - preference(a))[0] };
  }
  const wanted = checkInteger(gidIndex, 'gidIndex', 0, 255);
  const gid = port.gids.find(({ index }) => index === wanted);
  if (gid === undefined) {
    const indexes = port.gids.map(({ index }) => index).join(', ');
    throw new RangeError(`"gidIndex" is ${wanted}, but port ${port.number} has only these GIDs: ${indexes}.`);
  }
  return { device, port, gid };
}

/** Checks the arguments of `connect`, and fills in its defaults. */
export function checkRoute(
  origin: Origin,
  local: Endpoint,
  remote: unknown,
  options: unknown,
): QueuePairRoute {
  const known = ['number', 'sequence', 'lid', 'gid', 'mtu'] as const;
  const { number, sequence, lid, gid, mtu } = checkOptions(remote, known, 'remote');
  const remoteNumber = checkInteger(number, 'remote.number', 0, MAX_24_BITS);
  const remoteMtu = checkInteger(mtu, 'remote.mtu', 0);
  if (!MTUS.includes(remoteMtu)) {
    throw new RangeError(`"remote.mtu" must be one of ${MTUS.join(', ')}, but is ${remoteMtu}.`);
  }
  if (gid === undefined && origin.port.linkLayer === 'infiniband' && origin.port.needsGlobalRoute) {
    throw new TypeError(
      `"remote.gid" is missing, and port ${origin.port.number} can send only to a GID. Create the other end's queue pair with { gidIndex: 0 }.`,
    );
  }

  const deviceReads = Math.min(origin.device.maxReadsInitiated, origin.device.maxReadsServed, 255);
  const {
    timeout = RETRIES.timeout,
    retryCount = RETRIES.retryCount,
    rnrRetry = 7,
    maxReads = Math.min(16, deviceReads),
    trafficClass = 0,
    serviceLevel = 0,
  } = checkOptions(options, [
    'timeout',
    'retryCount',
    'rnrRetry',
    'maxReads',
    'trafficClass',
    'serviceLevel',
  ]);
  const reads = checkInteger(maxReads, 'maxReads', 0, deviceReads);

  return {
    mtu: Math.min(local.mtu, remoteMtu),
    localSequence: local.sequence,
    remoteSequence: checkInteger(sequence, 'remote.sequence', 0, MAX_24_BITS),
    remoteNumber,
    remoteLid: checkInteger(lid, 'remote.lid', 0, 0xffff),
    remoteGid: gid !== undefined || needsGid(origin.port) ? checkText(gid, 'remote.gid') : undefined,
    gidIndex: origin.gid?.index ?? 0,
    trafficClass: checkInteger(trafficClass, 'trafficClass', 0, 255),
    serviceLevel: checkInteger(serviceLevel, 'serviceLevel', 0, 15),
    timeout: checkInteger(timeout, 'timeout', 0, 31),
    retryCount: checkInteger(retryCount, 'retryCount', 0, 7),
    rnrRetry: checkInteger(rnrRetry, 'rnrRetry', 0, 7),
    readsInitiated: reads,
    readsServed: reads,
  };
}
