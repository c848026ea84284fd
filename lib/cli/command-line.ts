import { readFileSync } from 'node:fs';
import { parseArgs } from 'node:util';
import { messageOf } from '../api/errors.js';
import type { ContextOptions } from '../index.js';
import { TRANSPORTS, parseList, parseNumber, readSettings } from '../api/options.js';

/** Where the servers listen unless they are told otherwise. */
export const DEFAULT_PORT = 18520;

interface OptionSpec {
  /** Set where it takes a value. */
  value?: string;
  short?: string;
  repeats?: true;
  /** One without help is not listed. */
  help?: string;
}

/** Every option of every command. */
export const OPTIONS = {
  host: { value: 'ADDRESS', help: 'listen on this address (default: all)' },
  port: { value: 'PORT', help: `listen on this port (default: ${DEFAULT_PORT}; 0 picks one)` },
  once: { help: 'serve one peer, then exit with the outcome' },
  overwrite: { help: 'replace existing files and links' },
  'dry-run': { short: 'n', help: 'list what would change, and change nothing' },
  checksum: { short: 'c', help: 'skip files by content, not by size and time' },
  'copy-links': { short: 'L', help: 'copy what links lead to, not the links' },
  exclude: { value: 'PATTERN', repeats: true, help: 'leave out what matches; may be repeated' },
  delete: { help: 'delete what the source does not have' },
  verbose: { short: 'v', help: 'list what is copied and deleted' },
  quiet: { short: 'q', help: 'print only problems' },
  rsh: { value: 'COMMAND', short: 'e', help: 'the remote shell (default: ssh)' },
  'remote-command': { value: 'COMMAND', help: 'how to run pindown there (default: pindown)' },
  'no-encrypt': { help: 'send the data unencrypted, which is faster' },
  archive: { short: 'a', help: 'accepted out of habit, as are -r -l -p -t -P -S' },
  // What these ask of rsync, `sync` always does.
  recursive: { short: 'r' },
  links: { short: 'l' },
  perms: { short: 'p' },
  times: { short: 't' },
  sparse: { short: 'S' },
  progress: { short: 'P' },
  partial: {},
  'far-end': {},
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
  help: { short: 'h', help: 'print this help' },
  version: { help: 'print the version' },
} as const satisfies Record<string, OptionSpec>;

/** The long name of an option. */
export type OptionName = keyof typeof OPTIONS;
type ValueOf<Spec> = Spec extends { repeats: true }
  ? string[]
  : Spec extends { value: string }
    ? string
    : true;
/** The options that were given. The values of one that repeats are bytes, in Latin-1. */
export type Options = { [Name in OptionName]?: ValueOf<(typeof OPTIONS)[Name]> };

/** What there is to know of an option. */
export const specOf = (name: OptionName): OptionSpec => OPTIONS[name];

/** The flags that fit a command to a fabric, each with the context option that it sets. */
const SETTING_OF_FLAG = {
  device: 'device',
  'gid-index': 'gidIndex',
  pkey: 'pkey',
  'traffic-class': 'trafficClass',
  'service-level': 'serviceLevel',
  transport: 'transport',
} as const;
const FABRIC_FLAGS = Object.keys(SETTING_OF_FLAG) as (keyof typeof SETTING_OF_FLAG)[];

/** The options that every command takes. */
export const COMMON_OPTIONS: readonly OptionName[] = [...FABRIC_FLAGS, 'json', 'help', 'version'];

/** One of the commands of `pindown`. */
export interface Command {
  name: string;
  operands: string;
  summary: string;
  details: string;
  options: readonly OptionName[];
  /** For the options that mean something else here than elsewhere. */
  optionHelp?: Partial<Record<OptionName, string>>;
  /** Resolves to the exit status. */
  run(options: Options, operands: Buffer[], signal: AbortSignal): Promise<number>;
}

/** A command line that cannot be right. Its exit status is 2. */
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

/** Throws a UsageError for an option that `command` does not take, or takes in another way. */
export function parseCommandLine(command: Command, args: Buffer[]): { options: Options; operands: Buffer[] } {
  const names = [...command.options, ...COMMON_OPTIONS];
  const takesValue = (name: OptionName) => specOf(name).value !== undefined;
  const configure = (name: OptionName) => {
    const { short, repeats = false } = specOf(name);
    return [
      name,
      { type: takesValue(name) ? 'string' : 'boolean', multiple: repeats, ...(short && { short }) },
    ] as const;
  };
  const parseAs = (encoding: BufferEncoding) =>
    parseArgs({
      args: args.map((each) => each.toString(encoding)),
      options: Object.fromEntries(names.map(configure)),
      // Checked below, where the messages can be about this command.
      strict: false,
      tokens: true,
    });
  const { values, tokens } = parseAs('utf8');
  for (const name of names)
    if (specOf(name).repeats && name in values) values[name] = parseAs('latin1').values[name];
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
  return { options: values, operands };
}

/** A port number from `least` up, or the default. Throws a UsageError. */
export function parsePort(text: string | undefined, least: number): number {
  if (text === undefined) return DEFAULT_PORT;
  const port = /^\d+$/.test(text) ? Number(text) : NaN;
  if (port >= least && port <= 65535) return port;
  const hint = /[/~]/.test(text) ? ' To copy to a path on another host, use "pindown sync".' : '';
  throw new UsageError(`A port is a number from ${least} to 65535, not "${text}".${hint}`);
}

function fabricValue(flag: keyof typeof SETTING_OF_FLAG, text: string): unknown {
  if (flag === 'device') return text.includes(',') ? parseList(text) : text;
  if (flag !== 'transport') return parseNumber(text);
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
    if (text !== undefined) chosen[SETTING_OF_FLAG[flag]] = fabricValue(flag, text);
  }
  try {
    readSettings(chosen);
  } catch (error) {
    const asFlag = (message: string, flag: keyof typeof SETTING_OF_FLAG) =>
      message.replace(new RegExp(`^"${SETTING_OF_FLAG[flag]}(\\[\\d+\\])?"`), `--${flag}`);
    throw new UsageError(FABRIC_FLAGS.reduce(asFlag, messageOf(error)));
  }
  return chosen;
}

/** The transport in force: the flag's, the variable's or the default. */
export function transportOf(options: Options): (typeof TRANSPORTS)[number] {
  return readSettings(contextOptions(options)).transport;
}
