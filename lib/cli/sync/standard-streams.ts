import {
  constants,
  createReadStream,
  createWriteStream,
  fstatSync,
  fsyncSync,
  readFileSync,
  statSync,
} from 'node:fs';
import { Socket } from 'node:net';
import type { Readable, Writable } from 'node:stream';
import { reasonOf } from '../../files/fs/file-system.js';

// Node's own standard streams serve pipes, sockets and terminals. For a file they ignore a short write, and for
// anything else they read nothing and write nowhere, without an error. So those are read and written directly.

/** Node puts /dev/null, open both ways, in the place of a closed stream. A shell opens it one way. */
function refuseIfClosed(fd: 0 | 1): void {
  const stats = fstatSync(fd);
  if (!stats.isCharacterDevice() || stats.rdev !== statSync('/dev/null').rdev) return;
  const [, flags = ''] = /^flags:\s*(\d+)/m.exec(readFileSync(`/proc/self/fdinfo/${fd}`, 'latin1')) ?? [];
  if ((parseInt(flags, 8) & constants.O_RDWR) === 0) return;
  const [name, sign] = fd === 0 ? ['input', '<'] : ['output', '>'];
  throw new Error(`Standard ${name} is closed. If you do mean /dev/null, add ${sign}/dev/null.`);
}

/** Standard input as a source. Throws if it cannot be one. */
export function openInput(): Readable {
  refuseIfClosed(0);
  if (fstatSync(0).isDirectory())
    throw new Error('Standard input is a folder. Name it as the source, in place of "-".');
  if (process.stdin instanceof Socket) return process.stdin;
  return createReadStream('', { fd: 0, autoClose: false, highWaterMark: 2 ** 20 });
}

/** Standard output as a destination. Throws if it cannot be one. */
export function openOutput(): Writable {
  refuseIfClosed(1);
  const output: Writable = process.stdout;
  if (output instanceof Socket) return output;
  // Each write's callback hears of a failure.
  return createWriteStream('', { fd: 1, autoClose: false }).on('error', () => undefined);
}

/** A network file system may say only now that the disk is full. */
export function syncOutput(): void {
  try {
    if (fstatSync(1).isFile()) fsyncSync(1);
  } catch (cause) {
    throw new Error(`Cannot write to standard output: ${reasonOf(cause)}.`, { cause });
  }
}
