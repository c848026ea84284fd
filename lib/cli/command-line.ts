import { readFileSync } from 'node:fs';
import { parseArgs } from 'node:util';
import { messageOf } from '../errors.js';
import type { ContextOptions } from '../index.js';
import { TRANSPORTS, readSettings } from '../settings.js';

export const DEFAULT_PORT = 18520;

/** Every option of every command. One with a `value` takes one. */
export const OPTIONS = {
  host: { value: 'ADDRESS', help: 'listen on this address (default: all)' },
  port: { value: 'PORT', help: `listen on this port (default: ${DEFAULT_PORT}; 0 picks one)` },
  once: { help: 'serve one peer, then exit with the outcome' },
  overwrite: { help: 'replace existing files and links' },
  sizes: { value: 'LIST', help: 'message sizes, such as 64,4K,1M (at most 64M)' },
  seconds: { value: 'SECONDS', help: 'time for each measurement (default: 0.5)' },
  'secret-file': { value: 'FILE', help: 'read the secret from FILE, not from PINDOWN_SECRET' },
  device: { value: 'NAME[:PORT],...', help: 'use one of these RDMA devices (default: any)' },
  'gid-index': { value: 'N', help: "use this one of the port's addresses (default: chosen)" },
  pkey: { value: 'KEY', help: 'InfiniBand partition, such as 0x8001 (default: chosen)' },
  'traffic-class': { value: 'N', help: 'RoCE traffic class, 0 to 255 (default: 0)' },
  'service-level': { value: 'N', help: 'InfiniBand service level, 0 to 15 (default: 0)' },
  transport: { value: TRANSPORTS.join('|'), help: 'auto falls back to TCP (default: rdma)' },
  json: { help: 'print only JSON on standard output' },
  help: { help: 'print this help' },
  version: { help: 'print the version' },
} as const;

export type OptionName = keyof typeof OPTIONS;
export type Options = {
  [Name in OptionName]?: (typeof OPTIONS)[Name] extends { value: string } ? string : true;
};

/** The flags that fit a command to a fabric, each with the context option that it sets. */
const FABRIC_OPTIONS = {
  device: 'device',
  'gid-index': 'gidIndex',
  pkey: 'pkey',
  'traffic-class': 'trafficClass',
  'service-level': 'serviceLevel',
  transport: 'transport',
} as const;
const FABRIC_FLAGS = Object.keys(FABRIC_OPTIONS) as (keyof typeof FABRIC_OPTIONS)[];

/** The options that every command takes. */
export const COMMON_OPTIONS: readonly OptionName[] = [...FABRIC_FLAGS, 'json', 'help', 'version'];

export interface Command {
  name: string;
  operands: string;
  summary: string;
  details: string;
  options: readonly OptionName[];
  /** Resolves to the exit status. */
  run(options: Options, operands: Buffer[], signal: AbortSignal): Promise<number>;
}

export class UsageError extends Error {
  constructor(fault: string) {
    super(`${fault} See "pindown --help".`);
  }
}

/** The arguments as bytes: `process.argv` has lost any that are not valid UTF-8, and a file's name may not be. */
export function rawArguments(): Buffer[] {
  const decoded = process.argv.slice(2);
  if (!decoded.some((argument) => argument.includes('\uFFFD')))
    return decoded.map((each) => Buffer.from(each));
  const all = readFileSync('/proc/self/cmdline', 'latin1').split('\0').slice(0, -1);
  return all.slice(-decoded.length).map((each) => Buffer.from(each, 'latin1'));
}

export function parseCommandLine(command: Command, args: Buffer[]): { options: Options; operands: Buffer[] } {
  const names = [...command.options, ...COMMON_OPTIONS];
  const takesValue = (name: OptionName) => 'value' in OPTIONS[name];
  const { values, tokens } = parseArgs({
    args: args.map(String),
    options: {
      ...Object.fromEntries(names.map((name) => [name, { type: takesValue(name) ? 'string' : 'boolean' }])),
      help: { type: 'boolean', short: 'h' },
    },
    // Checked below, where the messages can be about this command.
    strict: false,
    tokens: true,
  });
  for (const token of tokens) {
    if (token.kind !== 'option') continue;
    const name = names.find((each) => each === token.name);
    if (!name) throw new UsageError(`${token.rawName} is not an option of "pindown ${command.name}".`);
    if (!takesValue(name) && token.value !== undefined) throw new UsageError(`--${name} takes no value.`);
    if (takesValue(name) && (!token.value || (!token.inlineValue && token.value.startsWith('--')))) {
      throw new UsageError(`--${name} needs a value.`);
    }
  }
  const operands = tokens.flatMap((token) => (token.kind === 'positional' ? (args[token.index] ?? []) : []));
  return { options: values as Options, operands };
}

function fabricValue(flag: keyof typeof FABRIC_OPTIONS, text: string): unknown {
  if (flag === 'device') return text.includes(',') ? text.split(',').map((name) => name.trim()) : text;
  if (flag !== 'transport') return /^(\d+|0x[\da-f]+)$/i.test(text) ? Number(text) : text;
  if (TRANSPORTS.some((each) => each === text)) return text;
  throw new UsageError(`--transport must be one of ${TRANSPORTS.join(', ')}, not "${text}".`);
}

/**
 * The context options that the flags ask for. A flag that is absent sets nothing, so that its PINDOWN_
 * variable applies. Throws a UsageError that names a bad flag or variable.
 */
export function contextOptions(options: Options): ContextOptions {
  const chosen: Record<string, unknown> = {};
  for (const flag of FABRIC_FLAGS) {
    const text = options[flag];
    if (text !== undefined) chosen[FABRIC_OPTIONS[flag]] = fabricValue(flag, text);
  }
  try {
    readSettings(chosen);
  } catch (error) {
    const asFlag = (message: string, flag: keyof typeof FABRIC_OPTIONS) =>
      message.replace(new RegExp(`^"${FABRIC_OPTIONS[flag]}(\\[\\d+\\])?"`), `--${flag}`);
    throw new UsageError(FABRIC_FLAGS.reduce(asFlag, messageOf(error)));
  }
  return chosen;
}

/** The transport in force: the flag's, the variable's or the default. */
export function transportOf(options: Options): (typeof TRANSPORTS)[number] {
  return readSettings(contextOptions(options)).transport;
}
