import { randomBytes } from 'node:crypto';
import { readFile } from 'node:fs/promises';
import { reasonOf } from '../files/file-system.js';
import { type Options, UsageError } from './command-line.js';

/** The secret that the operator gave, if any. No option takes one, since any user can read arguments. */
export async function givenSecret({ 'secret-file': path }: Options): Promise<Buffer | undefined> {
  if (path === undefined) {
    const secret = process.env.PINDOWN_SECRET;
    if (secret === '') throw new UsageError('PINDOWN_SECRET is empty. Give it a value, or unset it.');
    return secret === undefined ? undefined : Buffer.from(secret);
  }
  const content = await readFile(path, 'latin1').catch((error: unknown) => {
    throw new UsageError(`Cannot read the secret file "${path}": ${reasonOf(error)}.`);
  });
  const secret = Buffer.from(content.replace(/\r?\n$/, ''), 'latin1');
  if (secret.length === 0) throw new UsageError(`The secret file "${path}" is empty.`);
  return secret;
}

export function makeSecret(): string {
  return randomBytes(16).toString('hex');
}
