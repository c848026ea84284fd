import { readFileSync } from 'node:fs';
import { parseArgs } from 'node:util';
import type { ContextOptions } from '../index.js';

export const DEFAULT_PORT = 18520;
const TRANSPORTS = ['rdma', 'auto', 'tcp'] as const;

/** Every option of every command. One with a `value` takes one. */
export const OPTIONS = {
  host: { value: 'ADDRESS', help: 'listen on this address (default: all)' },
  port: { value: 'PORT', help: `listen on this port (default: ${DEFAULT_PORT}; 0 picks one)` },
  once: { help: 'serve one peer, then exit with the outcome' },
  overwrite: { help: 'replace existing files and links' },
  sizes: { value: 'LIST', help: 'message sizes, such as 64,4K,1M (at most 64M)' },
  seconds: { value: 'SECONDS', help: 'time for each measurement (default: 0.5)' },
  'secret-file': { value: 'FILE', help: 'read the secret from FILE, not from PINDOWN_SECRET' },
  device: { value: 'NAME[:PORT]', help: 'use this RDMA device (default: automatic)' },
  transport: { value: TRANSPORTS.join('|'), help: 'auto falls back to TCP (default: rdma)' },
  json: { help: 'print only JSON on standard output' },
  help: { help: 'print this help' },
  version: { help: 'print the version' },
} as const;

export type OptionName = keyof typeof OPTIONS;
export type Options = {
  [Name in OptionName]?: (typeof OPTIONS)[Name] extends { value: string } ? string : true;
};

export const COMMON_OPTIONS: readonly OptionName[] = ['device', 'transport', 'json', 'help', 'version'];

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

export function contextOptions({ transport = 'rdma', device }: Options): ContextOptions {
  const choice = TRANSPORTS.find((each) => each === transport);
  if (!choice)
    throw new UsageError(`--transport must be one of ${TRANSPORTS.join(', ')}, not "${transport}".`);
  if (device !== undefined && !/^[^:\s]+(:[1-9]\d{0,2})?$/.test(device)) {
    throw new UsageError(`--device must look like mlx5_0 or mlx5_0:1, not "${device}".`);
  }
  return { transport: choice, device };
}
