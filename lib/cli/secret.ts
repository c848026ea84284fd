import { randomBytes } from 'node:crypto';
import { readFile } from 'node:fs/promises';
import { RdmaError } from '../api/errors.js';
import { type LabelledSecret, defaultSecret, parseSecretFile } from '../common/secret.js';
import { reasonOf } from '../files/fs/file-system.js';
import { type Options, UsageError } from './command-line.js';

/** The secret in --secret-file, or else the library's default. No option takes one, since any user can read arguments. */
export async function givenSecret({ 'secret-file': path }: Options): Promise<LabelledSecret> {
  try {
    return path === undefined ? defaultSecret() : parseSecretFile(await readFile(path), path);
  } catch (error) {
    throw new UsageError(
      error instanceof RdmaError
        ? error.message
        : `Cannot read the secret file "${path}": ${reasonOf(error)}.`,
    );
  }
}

/** A random secret for one use. */
export function makeSecret(): string {
  return randomBytes(16).toString('hex');
}
