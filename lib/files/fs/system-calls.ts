import fs, { type BigIntStats } from 'node:fs';
import { setImmediate as nextTurn } from 'node:timers/promises';
import { promisify } from 'node:util';
import { codeOf } from '../../api/errors.js';
import { SMALL_FILE } from '../protocol/records.js';

// A trip through Node's thread pool costs several times what a cached system call does, but only the
// pool lets slow calls, as on a network file system, run side by side. So each kind of call is timed: it
// runs on this thread while it is quick, and in the pool for a while after it has been slow.

/** Milliseconds from which a call counts as slow. */
const SLOW = 0.1;
/** A slow call adds this much doubt and a quick one takes 1 away, so that one preemption changes nothing. */
const DOUBT_PER_SLOW_CALL = 4;
const MAX_DOUBT = 2 * DOUBT_PER_SLOW_CALL;
const POOLED_CALLS_BETWEEN_TRIALS = 128;
/** Milliseconds of calls on this thread before the event loop, and so the network, gets a turn. */
const TIME_SLICE = 3;

let sliceEnd = 0;
let nextSlice: Promise<void> | undefined;

async function yieldToEventLoop(): Promise<void> {
  await nextTurn();
  sliceEnd = performance.now() + TIME_SLICE;
  nextSlice = undefined;
}

/** A call that is made in whichever of its two forms has lately been the better. */
export function adaptive<Arguments extends unknown[], Result>(
  direct: (...args: Arguments) => Result,
  pooled: (...args: Arguments) => Promise<Result>,
): (...args: Arguments) => Promise<Result> {
  let doubt = 0;
  let pooledCallsLeft = 0;
  return async (...args) => {
    let start = performance.now();
    if (start > sliceEnd && pooledCallsLeft === 0) {
      await (nextSlice ??= yieldToEventLoop());
      start = performance.now();
    }
    if (pooledCallsLeft > 0) {
      pooledCallsLeft--;
      return pooled(...args);
    }
    try {
      return direct(...args);
    } finally {
      const wasSlow = performance.now() - start >= SLOW;
      doubt = wasSlow ? Math.min(doubt + DOUBT_PER_SLOW_CALL, MAX_DOUBT) : Math.max(doubt - 1, 0);
      if (doubt === MAX_DOUBT) pooledCallsLeft = POOLED_CALLS_BETWEEN_TRIALS;
    }
  };
}

const { promises } = fs;
const BIG = { bigint: true } as const;
const BIG_IF_THERE = { bigint: true, throwIfNoEntry: false } as const;

function ifThere(stats: Promise<BigIntStats>): Promise<BigIntStats | undefined> {
  return stats.catch((error: unknown) => (codeOf(error) === 'ENOENT' ? undefined : Promise.reject(error)));
}

/** A network file system may list a name twice. */
const inOrder = (names: string[]) => names.sort().filter((name, index) => name !== names[index - 1]);

const [readInPool, writeInPool] = [promisify(fs.read), promisify(fs.write)];
const pooled = {
  open: promisify(fs.open),
  close: promisify(fs.close),
  fstat: promisify(fs.fstat),
  fsync: promisify(fs.fsync),
  ftruncate: promisify(fs.ftruncate),
  read: async (fd: number, into: Buffer, position: number) =>
    (await readInPool(fd, into, 0, into.length, position)).bytesRead,
  write: async (fd: number, bytes: Buffer, position: number) =>
    (await writeInPool(fd, bytes, 0, bytes.length, position)).bytesWritten,
};

const readSmall = adaptive((fd, into, at) => fs.readSync(fd, into, 0, into.length, at), pooled.read);
const writeSmall = adaptive((fd, bytes, at) => fs.writeSync(fd, bytes, 0, bytes.length, at), pooled.write);

/** The file system calls of a transfer, on plain descriptors. Those that are always long use the pool. */
export const system = {
  open: adaptive<[Buffer, number | string, number?], number>(fs.openSync, pooled.open),
  close: adaptive<[number], void>(fs.closeSync, pooled.close),
  fstat: adaptive(
    (fd: number) => fs.fstatSync(fd, BIG),
    (fd) => pooled.fstat(fd, BIG),
  ),
  /** Undefined where there is no such name. */
  lstat: adaptive(
    (path: Buffer) => fs.lstatSync(path, BIG_IF_THERE),
    (path) => ifThere(promises.lstat(path, BIG)),
  ),
  /** Undefined where there is no such name, or it is a link that leads nowhere. */
  stat: adaptive(
    (path: Buffer) => fs.statSync(path, BIG_IF_THERE),
    (path) => ifThere(promises.stat(path, BIG)),
  ),
  /** The names in order, and in Latin-1, which maps bytes to characters one to one, and sorts as they do. */
  readdir: adaptive(
    (path: Buffer) => inOrder(fs.readdirSync(path, 'latin1')),
    (path) => promises.readdir(path, 'latin1').then(inOrder),
  ),
  readlink: adaptive(
    (path: Buffer) => fs.readlinkSync(path, 'buffer'),
    (path) => promises.readlink(path, 'buffer'),
  ),
  read: (fd: number, into: Buffer, position: number) =>
    (into.length > SMALL_FILE ? pooled.read : readSmall)(fd, into, position),
  write: (fd: number, bytes: Buffer, position: number) =>
    (bytes.length > SMALL_FILE ? pooled.write : writeSmall)(fd, bytes, position),
  chmod: adaptive<[Buffer, number], void>(fs.chmodSync, promises.chmod),
  chown: adaptive<[Buffer, number, number], void>(fs.chownSync, promises.chown),
  lchown: adaptive<[Buffer, number, number], void>(fs.lchownSync, promises.lchown),
  utimes: adaptive<[Buffer, string, string], void>(fs.utimesSync, promises.utimes),
  lutimes: adaptive<[Buffer, string, string], void>(fs.lutimesSync, promises.lutimes),
  fsync: adaptive<[number], void>(fs.fsyncSync, pooled.fsync),
  fsyncLarge: pooled.fsync,
  ftruncate: pooled.ftruncate,
  mkdir: adaptive<[Buffer, number], unknown>(fs.mkdirSync, promises.mkdir),
  rmdir: adaptive<[Buffer], void>(fs.rmdirSync, promises.rmdir),
  link: adaptive<[Buffer, Buffer], void>(fs.linkSync, promises.link),
  symlink: adaptive<[Buffer, Buffer], void>(fs.symlinkSync, promises.symlink),
  rename: adaptive<[Buffer, Buffer], void>(fs.renameSync, promises.rename),
  unlink: adaptive<[Buffer], void>(fs.unlinkSync, promises.unlink),
};
