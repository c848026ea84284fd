import { availableParallelism } from 'node:os';
import { inspect } from 'node:util';
import { checkBoolean, checkChoice, checkInteger, checkOptions, checkText } from './common/arguments.js';

/** The longest that a timer can be. */
export const MAX_TIMEOUT = 2 ** 31 - 1;
/** A small message's frame has 24 bits for its size. */
export const MAX_EAGER_SIZE = 8 * 2 ** 20;

const OPTIONS = [
  'transport',
  'device',
  'gidIndex',
  'pkey',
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
  'checksumThreads',
] as const;

export const TRANSPORTS = ['rdma', 'auto', 'tcp'] as const;

/** A device that may be used. Without a port, all of its ports may. */
export interface AllowedDevice {
  name: string;
  port: number | undefined;
}

function checkDevice(value: unknown, option: string): AllowedDevice {
  const [, name, port] = /^([^:]+)(?::([1-9]\d{0,2}))?$/.exec(checkText(value, option)) ?? [];
  if (name === undefined)
    throw new RangeError(`"${option}" must look like 'mlx5_0' or 'mlx5_0:1', but is ${inspect(value)}.`);
  return { name, port: port === undefined ? undefined : Number(port) };
}

function checkDevices(value: unknown, name: string): AllowedDevice[] {
  if (!Array.isArray(value)) return [checkDevice(value, name)];
  if (value.length === 0)
    throw new RangeError(`"${name}" is an empty list. Leave it out to allow every device.`);
  return Array.from(value, (each) => checkDevice(each, name));
}

/** The top bit of a key tells full members from limited ones. That is the port's affair, so it is dropped. */
function checkPartition(value: unknown, name: string): number {
  const partition = checkInteger(value, name, 1, 0xffff) & 0x7fff;
  if (partition === 0) throw new RangeError(`"${name}" is 0x8000, which names no partition.`);
  return partition;
}

const parseNumber = (text: string) => (/^(\d+|0x[\da-f]+)$/i.test(text) ? Number(text) : text);
const parseList = (text: string) => text.split(',').map((each) => each.trim());

function fabricOption<Value>(
  variable: string,
  parse: (text: string) => unknown,
  check: (value: unknown, name: string) => Value,
) {
  return (value: unknown, name: string): Value | undefined => {
    if (value !== undefined) return check(value, name);
    const text = process.env[variable]?.trim();
    return text ? check(parse(text), variable) : undefined;
  };
}

const upTo = (most: number) => (value: unknown, name: string) => checkInteger(value, name, 0, most);

/** Each checks an option or, if that is absent, the environment variable with which an operator can set it. */
export const FABRIC_OPTIONS = {
  transport: fabricOption('PINDOWN_TRANSPORT', String, (value, name) => checkChoice(value, name, TRANSPORTS)),
  device: fabricOption('PINDOWN_DEVICE', parseList, checkDevices),
  gidIndex: fabricOption('PINDOWN_GID_INDEX', parseNumber, upTo(255)),
  pkey: fabricOption('PINDOWN_PKEY', parseNumber, checkPartition),
  trafficClass: fabricOption('PINDOWN_TRAFFIC_CLASS', parseNumber, upTo(255)),
  serviceLevel: fabricOption('PINDOWN_SERVICE_LEVEL', parseNumber, upTo(15)),
};

/** Half of the CPUs, which leaves some for the application. With three more, hashing outruns a 400 Gb/s link. */
function defaultChecksumThreads(): number {
  return Math.min(3, Math.floor(availableParallelism() / 2));
}

/** Checks the options of a context and fills in the defaults, which are written only here. */
export function readSettings(options: unknown) {
  const {
    transport,
    device,
    gidIndex,
    pkey,
    trafficClass,
    serviceLevel,
    pinLimit,
    cache = true,
    verify = true,
    eagerLimit = 32 * 1024,
    maxMessageSize = 2 ** 30,
    maxUnreceived = 16 * 2 ** 20,
    peerTimeout = 30_000,
    poll = 'adaptive',
    checksumThreads = defaultChecksumThreads(),
  } = checkOptions(options, OPTIONS);
  return {
    transport: FABRIC_OPTIONS.transport(transport, 'transport') ?? 'rdma',
    devices: FABRIC_OPTIONS.device(device, 'device'),
    gidIndex: FABRIC_OPTIONS.gidIndex(gidIndex, 'gidIndex'),
    pkey: FABRIC_OPTIONS.pkey(pkey, 'pkey'),
    trafficClass: FABRIC_OPTIONS.trafficClass(trafficClass, 'trafficClass') ?? 0,
    serviceLevel: FABRIC_OPTIONS.serviceLevel(serviceLevel, 'serviceLevel') ?? 0,
    pinLimit: pinLimit === undefined ? undefined : checkInteger(pinLimit, 'pinLimit', 0),
    cache: checkBoolean(cache, 'cache'),
    verify: checkBoolean(verify, 'verify'),
    eagerLimit: checkInteger(eagerLimit, 'eagerLimit', 0, MAX_EAGER_SIZE),
    maxMessageSize: checkInteger(maxMessageSize, 'maxMessageSize', 0),
    maxUnreceived: checkInteger(maxUnreceived, 'maxUnreceived', 1),
    peerTimeout: checkInteger(peerTimeout, 'peerTimeout', 1, MAX_TIMEOUT),
    poll: checkChoice(poll, 'poll', ['adaptive', 'event', 'busy']),
    checksumThreads: checkInteger(checksumThreads, 'checksumThreads', 0, 256),
  };
}

export type Settings = Readonly<ReturnType<typeof readSettings>>;
