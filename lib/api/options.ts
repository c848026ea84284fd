import { availableParallelism } from 'node:os';
import { inspect } from 'node:util';
import { checkBoolean, checkChoice, checkInteger, checkOptions, checkText } from '../common/arguments.js';

/** The longest that a timer can be. */
export const MAX_TIMEOUT = 2 ** 31 - 1;
/** A small message's frame has 24 bits for its size. */
export const MAX_EAGER_SIZE = 8 * 2 ** 20;

export const TRANSPORTS = ['rdma', 'auto', 'tcp'] as const;

/** A device in the `device` option. Without a port, it stands for all of its ports. */
export interface NamedDevice {
  name: string;
  port: number | undefined;
}

/** Takes what NCCL_IB_HCA does. There, `=` asks for whole names, which these always are. */
function checkDevices(value: unknown, option: string): { excludes: boolean; list: NamedDevice[] } {
  const texts = Array.from(Array.isArray(value) ? value : [value], (each) => checkText(each, option));
  if (texts.length === 0)
    throw new RangeError(`"${option}" is an empty list. Leave it out to allow every device.`);
  const excludes = texts[0]?.trimStart().startsWith('^') === true;
  const list = texts.flatMap(parseList).map((text) => {
    const [, caret, name, port] = /^(\^)?=?([^:^=]+)(?::([1-9]\d{0,2}))?$/.exec(text) ?? [];
    if (name === undefined)
      throw new RangeError(`"${option}" must look like 'mlx5_0' or 'mlx5_0:1', but is ${inspect(text)}.`);
    if (caret !== undefined && !excludes) {
      throw new RangeError(
        `"${option}" has ${inspect(text)} among devices to use. To leave devices out, begin the list with ^.`,
      );
    }
    return { name, port: port === undefined ? undefined : Number(port) };
  });
  return { excludes, list };
}

/** The top bit of a key tells full members from limited ones. That is the port's affair, so it is dropped. */
function checkPartition(value: unknown, name: string): number {
  const partition = checkInteger(value, name, 1, 0xffff) & 0x7fff;
  if (partition === 0) throw new RangeError(`"${name}" is 0x8000, which names no partition.`);
  return partition;
}

type OptionCheck<Value> = (value: unknown, name: string) => Value;

/** Text that is not a number stays as it is, for its check to refuse. */
export const parseNumber = (text: string) => (/^(\d+|0x[\da-f]+)$/i.test(text) ? Number(text) : text);
/** The same for text that is not 1, 0, true or false. */
const parseFlag = (text: string) => (/^(1|0|true|false)$/i.test(text) ? /^[1t]/i.test(text) : text);
/** Splits at commas. */
export const parseList = (text: string) => text.split(',').map((each) => each.trim());

function option<Value, Absent extends Value | undefined>(check: OptionCheck<Value>, absent: Absent) {
  return (value: unknown, name: string) => (value === undefined ? absent : check(value, name));
}

/** If the option is absent, this checks the environment variable with which an operator can set it. */
function orVariable<Value>(variable: string, parse: (text: string) => unknown, check: OptionCheck<Value>) {
  return (value: unknown, name: string): Value => {
    const text = value === undefined ? process.env[variable]?.trim() : undefined;
    return text ? check(parse(text), variable) : check(value, name);
  };
}

function within(least: number, most?: number): OptionCheck<number> {
  return (value, name) => checkInteger(value, name, least, most);
}

function among<Choice extends string>(choices: readonly Choice[]): OptionCheck<Choice> {
  return (value, name) => checkChoice(value, name, choices);
}

/** Half of the CPUs, which leaves some for the application. With three more, hashing outruns a 400 Gb/s link. */
function defaultChecksumThreads(): number {
  return Math.min(3, Math.floor(availableParallelism() / 2));
}

/** The options of a context, each with its check and its default, which is written only here. */
export const CONTEXT_OPTIONS = {
  transport: orVariable('PINDOWN_TRANSPORT', String, option(among(TRANSPORTS), 'rdma')),
  device: orVariable('PINDOWN_DEVICE', String, option(checkDevices, undefined)),
  gidIndex: orVariable('PINDOWN_GID_INDEX', parseNumber, option(within(0, 255), undefined)),
  pkey: orVariable('PINDOWN_PKEY', parseNumber, option(checkPartition, undefined)),
  trafficClass: orVariable('PINDOWN_TRAFFIC_CLASS', parseNumber, option(within(0, 255), 0)),
  serviceLevel: orVariable('PINDOWN_SERVICE_LEVEL', parseNumber, option(within(0, 15), 0)),
  pinLimit: option(within(0), undefined),
  cache: option(checkBoolean, true),
  verify: option(checkBoolean, true),
  encrypt: orVariable('PINDOWN_ENCRYPT', parseFlag, option(checkBoolean, false)),
  eagerLimit: option(within(0, MAX_EAGER_SIZE), 32 * 1024),
  maxMessageSize: option(within(0), 2 ** 30),
  maxUnreceived: option(within(1), 16 * 2 ** 20),
  peerTimeout: option(within(1, MAX_TIMEOUT), 30_000),
  poll: option(among(['adaptive', 'event', 'busy']), 'adaptive'),
  checksumThreads: (value: unknown = defaultChecksumThreads(), name: string) =>
    checkInteger(value, name, 0, 256),
};

type Checked = { [Name in keyof typeof CONTEXT_OPTIONS]: ReturnType<(typeof CONTEXT_OPTIONS)[Name]> };

/** Checks the options of a context and fills in the defaults. */
export function readSettings(options: unknown) {
  const given = checkOptions(options, Object.keys(CONTEXT_OPTIONS));
  const checked = Object.entries(CONTEXT_OPTIONS).map(([name, check]) => [name, check(given[name], name)]);
  const { device: devices, ...others } = Object.fromEntries(checked) as Checked;
  return { devices, ...others };
}

export type Settings = Readonly<ReturnType<typeof readSettings>>;
