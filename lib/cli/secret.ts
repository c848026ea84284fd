import { randomBytes } from 'node:crypto';
import { readFile } from 'node:fs/promises';
import { RdmaError } from '../api/errors.js';
import { reasonOf } from '../files/fs/file-system.js';
import { type Options, UsageError } from './command-line.js';

/** What editors and shells add unseen. It stays part of the secret, since the other end may have it too. */
const ODDITIES: [RegExp, string][] = [
  [/^(\xff\xfe|\xfe\xff)|^([^\0]\0){2,}$|^(\0[^\0]){2,}/, 'is in UTF-16'],
  [/^\xef\xbb\xbf/, 'begins with a byte order mark (BOM)'],
  [/[\r\n]$/, 'ends with an extra line break'],
  [/\n/, 'has more than one line'],
  [/^[ \t]|[ \t]$|^\xc2\xa0|\xc2\xa0$/, 'begins or ends with a blank'],
  [/^PINDOWN_SECRET=/, 'begins with "PINDOWN_SECRET="'],
  [/^(["']).*\1$/, 'is in quotes'],
];

const hints = new WeakMap<Options, string>();

function noteOddity(options: Options, secret: Buffer, source: string): Buffer {
  const [, oddity] = ODDITIES.find(([pattern]) => pattern.test(secret.toString('latin1'))) ?? [];
  const hint = `The secret in ${source} ${oddity}, which counts as part of it. Make it one line of plain UTF-8 with nothing around it.`;
  if (oddity) hints.set(options, hint);
  return secret;
}

/** Adds the likely cause to an error of differing secrets, where this end's looks mistyped. */
export function withSecretHint(error: unknown, options: Options): unknown {
  const hint = hints.get(options);
  if (!hint || !(error instanceof RdmaError) || error.code !== 'ERR_RDMA_AUTH') return error;
  return new RdmaError(error.code, `The two ends do not have the same secret. ${hint}`, { cause: error });
}

/** The secret that the operator gave, if any. No option takes one, since any user can read arguments. */
export async function givenSecret(options: Options): Promise<Buffer | undefined> {
  const path = options['secret-file'];
  if (path === undefined) {
    const secret = process.env.PINDOWN_SECRET;
    if (secret === '') throw new UsageError('PINDOWN_SECRET is empty. Give it a value, or unset it.');
    return secret === undefined ? undefined : noteOddity(options, Buffer.from(secret), 'PINDOWN_SECRET');
  }
  const content = await readFile(path, 'latin1').catch((error: unknown) => {
    throw new UsageError(`Cannot read the secret file "${path}": ${reasonOf(error)}.`);
  });
  const secret = Buffer.from(content.replace(/\r?\n$/, ''), 'latin1');
  if (secret.length === 0) throw new UsageError(`The secret file "${path}" is empty.`);
  return noteOddity(options, secret, `"${path}"`);
}

/** A random secret that is easy to copy. */
export function makeSecret(): string {
  return randomBytes(16).toString('hex');
}
