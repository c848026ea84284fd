import { randomBytes } from 'node:crypto';
import fs from 'node:fs';
import { homedir } from 'node:os';
import { dirname, isAbsolute, join } from 'node:path';
import { types } from 'node:util';
import { RdmaError, codeOf, messageOf } from '../api/errors.js';
import { checkBytes } from './arguments.js';

/** What an end proves to its peer. An empty one admits anyone. It is bytes, so it can be passed as a `secret` option. */
export class LabelledSecret extends Uint8Array {
  /** Where it came from, for a refusal to name. */
  readonly source: string;

  constructor(content: string | Uint8Array, source: string) {
    super(typeof content === 'string' ? new TextEncoder().encode(content) : content);
    this.source = source;
  }
}

/** The secret in a file's content. Throws ERR_RDMA_AUTH. */
export function parseSecretFile(content: Uint8Array, path: string): LabelledSecret {
  const refuse = (fault: string) =>
    new RdmaError(
      'ERR_RDMA_AUTH',
      `The secret file "${path}" ${fault}. Put one line in it, such as the output of \`openssl rand -hex 32\`.`,
    );
  let text;
  try {
    text = new TextDecoder('utf-8', { fatal: true }).decode(content).trim();
  } catch {
    throw refuse('is not UTF-8 text');
  }
  if (text === '') throw refuse('is empty');
  return new LabelledSecret(text, `the secret in "${path}"`);
}

function defaultPath(): string {
  const { XDG_CONFIG_HOME = '' } = process.env;
  const folder = isAbsolute(XDG_CONFIG_HOME) ? XDG_CONFIG_HOME : join(homedir(), '.config');
  if (!isAbsolute(folder)) throw new Error('HOME is not an absolute path');
  return join(folder, 'pindown', 'secret');
}

/** The file gets its name only when it is whole, and only if no other process was first. */
function makeSecretFile(path: string): void {
  fs.mkdirSync(dirname(path), { recursive: true, mode: 0o700 });
  const draft = `${path}.${randomBytes(8).toString('hex')}`;
  try {
    fs.writeFileSync(draft, `${randomBytes(32).toString('hex')}\n`, { flag: 'wx', mode: 0o600, flush: true });
    fs.linkSync(draft, path);
  } catch (error) {
    if (codeOf(error) !== 'EEXIST') throw error;
  } finally {
    fs.rmSync(draft, { force: true });
  }
}

/** Synchronous, so that a thousand connects at once hold one descriptor between them. */
function readDefaultFile(): LabelledSecret {
  const path = defaultPath();
  if (!fs.existsSync(path)) makeSecretFile(path);
  const status = fs.statSync(path);
  if (!status.isFile()) throw new Error(`"${path}" is not a file`);
  if ((status.mode & 0o077) === 0) return parseSecretFile(fs.readFileSync(path), path);
  throw new RdmaError(
    'ERR_RDMA_AUTH',
    `The secret file "${path}" is open to other users (mode ${(status.mode & 0o777).toString(8)}). ` +
      'Run `chmod 600` on it, or if they may have read it, delete it to get a new one.',
  );
}

/** PINDOWN_SECRET, or else the user's file, which the first use makes. Throws ERR_RDMA_AUTH. */
export function defaultSecret(): LabelledSecret {
  const { PINDOWN_SECRET } = process.env;
  if (PINDOWN_SECRET?.trim() === '')
    throw new RdmaError('ERR_RDMA_AUTH', 'PINDOWN_SECRET is empty. Give it a value, or unset it.');
  if (PINDOWN_SECRET !== undefined) return new LabelledSecret(PINDOWN_SECRET, 'the secret in PINDOWN_SECRET');
  try {
    return readDefaultFile();
  } catch (cause) {
    if (cause instanceof RdmaError) throw cause;
    const remedy =
      codeOf(cause) === 'EMFILE'
        ? 'Close some files or connections, or raise `ulimit -n`.'
        : 'Set PINDOWN_SECRET to the same value at both ends, pass `secret`, or point XDG_CONFIG_HOME at a folder that you can write.';
    const text = `No secret was given, and the user's secret file cannot be used: ${messageOf(cause)}. ${remedy}`;
    throw new RdmaError('ERR_RDMA_AUTH', text, { cause });
  }
}

/** The secret that a `secret` option stands for. No message shows its value. */
export function checkSecret(option: unknown): LabelledSecret {
  if (option instanceof LabelledSecret) return option;
  if (option === undefined) return defaultSecret();
  if (option === false) return new LabelledSecret('', 'no secret (`secret: false`)');
  if (typeof option !== 'string' && !ArrayBuffer.isView(option) && !types.isAnyArrayBuffer(option))
    throw new TypeError('"secret" must be a string, bytes or false.');
  const bytes = typeof option === 'string' ? option : checkBytes(option, 'secret');
  if (bytes.length > 0) return new LabelledSecret(bytes, 'the `secret` that it was passed');
  throw new RangeError(
    '"secret" is empty. Leave it out to use the default one, or pass false to admit anyone.',
  );
}
