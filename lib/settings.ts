import { checkBoolean, checkChoice, checkInteger, checkOptions, checkText } from './common/arguments.js';

/** The longest that a timer can be. */
export const MAX_TIMEOUT = 2 ** 31 - 1;
/** A small message's frame has 24 bits for its size. */
export const MAX_EAGER_SIZE = 8 * 2 ** 20;

const OPTIONS = [
  'transport',
  'device',
  'gidIndex',
  'trafficClass',
  'serviceLevel',
  'pinLimit',
  'cache',
  'verify',
  'eagerLimit',
  'maxMessageSize',
  'maxUnreceived',
  'peerTimeout',
  'poll',
] as const;

export const TRANSPORTS = ['rdma', 'auto', 'tcp'] as const;

function parseDevice(value: unknown): { name: string; port: number | undefined } {
  const [, name, port] = /^([^:]+)(?::([1-9]\d{0,2}))?$/.exec(checkText(value, 'device')) ?? [];
  if (name === undefined)
    throw new RangeError(`"device" must look like 'mlx5_0' or 'mlx5_0:1', but is '${String(value)}'.`);
  return { name, port: port === undefined ? undefined : Number(port) };
}

/** Checks the options of a context and fills in the defaults, which are written only here. */
export function readSettings(options: unknown) {
  const {
    transport = 'rdma',
    device,
    gidIndex,
    trafficClass = 0,
    serviceLevel = 0,
    pinLimit,
    cache = true,
    verify = true,
    eagerLimit = 32 * 1024,
    maxMessageSize = 2 ** 30,
    maxUnreceived = 16 * 2 ** 20,
    peerTimeout = 30_000,
    poll = 'adaptive',
  } = checkOptions(options, OPTIONS);
  return {
    transport: checkChoice(transport, 'transport', TRANSPORTS),
    device: device === undefined ? undefined : parseDevice(device),
    gidIndex: gidIndex === undefined ? undefined : checkInteger(gidIndex, 'gidIndex', 0, 255),
    trafficClass: checkInteger(trafficClass, 'trafficClass', 0, 255),
    serviceLevel: checkInteger(serviceLevel, 'serviceLevel', 0, 15),
    pinLimit: pinLimit === undefined ? undefined : checkInteger(pinLimit, 'pinLimit', 0),
    cache: checkBoolean(cache, 'cache'),
    verify: checkBoolean(verify, 'verify'),
    eagerLimit: checkInteger(eagerLimit, 'eagerLimit', 0, MAX_EAGER_SIZE),
    maxMessageSize: checkInteger(maxMessageSize, 'maxMessageSize', 0),
    maxUnreceived: checkInteger(maxUnreceived, 'maxUnreceived', 1),
    peerTimeout: checkInteger(peerTimeout, 'peerTimeout', 1, MAX_TIMEOUT),
    poll: checkChoice(poll, 'poll', ['adaptive', 'event', 'busy']),
  };
}

export type Settings = Readonly<ReturnType<typeof readSettings>>;
