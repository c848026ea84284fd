import { readFileSync } from 'node:fs';
import { parseArgs } from 'node:util';
import { messageOf } from '../api/errors.js';
import type { ContextOptions } from '../index.js';
import { TRANSPORTS, parseList, parseNumber, readSettings } from '../api/options.js';

/** Where the servers listen unless they are told otherwise. */
export const DEFAULT_PORT = 18520;

/** How an option is written. */
export interface OptionSpec {
  /** Set where it takes a value. */
  value?: string;
  short?: string;
  mayBeEmpty?: true;
  /** One without help is not listed. */
  help?: string;
}

/** Every option of every command, but for the flags that `sync` shares with rsync. */
export const OPTIONS = {
  host: { value: 'ADDRESS', help: 'listen on this address (default: all)' },
  port: { value: 'PORT', help: `listen on this port (default: ${DEFAULT_PORT}; 0 picks one)` },
  once: { help: 'serve one peer, then exit with the outcome' },
  overwrite: { help: 'replace existing files and links' },
  'copy-links': { short: 'L', help: 'copy what links lead to, not the links' },
  quiet: { short: 'q', help: 'print only problems' },
  rsh: { value: 'COMMAND', short: 'e', help: 'the remote shell (default: ssh)' },
  'remote-command': { value: 'COMMAND', help: 'how to run pindown there (default: pindown)' },
  'hosts-file': { value: 'FILE', help: 'copy to each host that FILE names' },
  timeout: { value: 'SECONDS', help: 'give up a silent host (default: 30 in a list, or never)' },
  'no-encrypt': { help: 'send the data unencrypted, which is faster' },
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
/** The options that were given. */
export type Options = {
  [Name in OptionName]?: (typeof OPTIONS)[Name] extends { value: string } ? string : true;
};

/** An option where it stood on the command line. Its value is bytes, in Latin-1, and empty if it takes none. */
export interface GivenOption {
  name: string;
  value: string;
}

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
  /** Options of its own, whose order matters. Their short forms outrank the others'. */
  flags?: Readonly<Record<string, OptionSpec>>;
  /** What to say of an option that it does not take, by how that was typed. */
  alternatives?: Readonly<Record<string, string>>;
  /** Resolves to the exit status. */
  run(options: Options, operands: Buffer[], signal: AbortSignal, flags: GivenOption[]): Promise<number>;
}

/** Every option that a command takes, by its long name. */
export function specsOf({ options, optionHelp, flags = {} }: Command): Map<string, OptionSpec> {
  const specs = new Map(Object.entries(flags));
  const shorts = Object.values(flags).map(({ short }) => short);
  for (const name of [...options, ...COMMON_OPTIONS]) {
    const spec: OptionSpec = { ...OPTIONS[name] };
    if (shorts.includes(spec.short)) delete spec.short;
    if (optionHelp?.[name]) spec.help = optionHelp[name];
    specs.set(name, spec);
  }
  return specs;
}

/** A command line that cannot be right. Its exit status is 2. */
export class UsageError extends Error {
  constructor(fault: string, command?: string) {
    super(`${fault} See "pindown ${command ? `${command} ` : ''}--help".`);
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

const asText = (bytes: string) => Buffer.from(bytes, 'latin1').toString();

/** Splits the arguments into operands, and options that are not checked yet. */
function tokenize(specs: Map<string, OptionSpec>, args: Buffer[]) {
  const texts = args.map((each) => each.toString('latin1'));
  // The time of parseArgs grows with the square of its input, so it is spared what can only be an operand.
  const places = [...texts.keys()].filter(
    (at) => texts[at]?.startsWith('-') || texts[at - 1]?.startsWith('-'),
  );
  const { tokens } = parseArgs({
    args: places.map((at) => texts[at] ?? ''),
    options: Object.fromEntries(
      [...specs].map(([name, { value, short }]) => [
        name,
        { type: value ? 'string' : 'boolean', ...(short && { short }) } as const,
      ]),
    ),
    strict: false,
    tokens: true,
  });
  const taken = new Set(places);
  for (const { kind, index } of tokens) if (kind === 'positional') taken.delete(places[index] ?? -1);
  return {
    tokens: tokens.filter((token) => token.kind === 'option'),
    operands: args.filter((_, at) => !taken.has(at)),
  };
}

/** Throws a UsageError for an option that `command` does not take, or takes in another way. */
export function parseCommandLine(
  command: Command,
  args: Buffer[],
): { options: Options; operands: Buffer[]; flags: GivenOption[] } {
  const specs = specsOf(command);
  const { tokens, operands } = tokenize(specs, args);
  const options: Record<string, string | true> = {};
  const flags: GivenOption[] = [];
  const refusal = (fault: string) => new UsageError(fault.trimEnd(), command.name);
  for (const { name, rawName, value, inlineValue } of tokens) {
    const spec = specs.get(name);
    if (!spec) {
      const alternative = command.alternatives?.[rawName] ?? '';
      throw refusal(`${asText(rawName)} is not an option of "pindown ${command.name}". ${alternative}`);
    }
    if (!spec.value && value !== undefined) throw refusal(`--${name} takes no value.`);
    const lacksValue = value === '' ? !spec.mayBeEmpty : !value || (!inlineValue && value.startsWith('--'));
    if (spec.value && lacksValue) throw refusal(`--${name} needs a value.`);
    if (command.flags?.[name]) flags.push({ name, value: value ?? '' });
    else options[name] = value === undefined || asText(value);
  }
  // Where -h means something else, it still asks for help when it stands alone.
  if (args.length === 1 && tokens.length === 1 && tokens[0]?.rawName === '-h') options.help = true;
  return { options, operands, flags };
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
