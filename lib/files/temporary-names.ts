import { createHash, randomBytes } from 'node:crypto';
import { readdir } from 'node:fs/promises';
import { tolerate } from './file-system.js';

// A temporary name is .pindown-<digest of the real name>-<this process>-<serial>.part. The digest lets a
// later run find what a killed one left, without touching another receiver's work on other names.
const TEMPORARY_NAME = /^\.pindown-([0-9a-f]{16})-([0-9a-f]{12})-\d+\.part$/;
const THIS_PROCESS = randomBytes(6).toString('hex');
let serial = 0;

const digestOf = (name: Buffer) => createHash('sha256').update(name).digest('hex').slice(0, 16);

export function temporaryNameFor(name: Buffer): Buffer {
  return Buffer.from(`.pindown-${digestOf(name)}-${THIS_PROCESS}-${serial++}.part`);
}

/** Given a real name, the temporary files that other processes left for it. */
export type Leftovers = (name: Buffer) => Buffer[];

export async function findLeftovers(folder: Buffer): Promise<Leftovers> {
  const byDigest = new Map<string, Buffer[]>();
  for (const name of (await tolerate(readdir(folder), 'EACCES')) ?? []) {
    const [, digest, owner] = TEMPORARY_NAME.exec(name) ?? [];
    if (digest === undefined || owner === THIS_PROCESS) continue;
    byDigest.set(digest, [...(byDigest.get(digest) ?? []), Buffer.from(name)]);
  }
  return (name) => (byDigest.size === 0 ? [] : (byDigest.get(digestOf(name)) ?? []));
}
