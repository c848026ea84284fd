import { hash } from 'node:crypto';
import { type BigIntStats, constants, readFileSync, readlinkSync } from 'node:fs';
import { copyFile } from 'node:fs/promises';
import { hostname } from 'node:os';
import { setTimeout as sleep } from 'node:timers/promises';
import { codeOf } from '../../api/errors.js';
import {
  asLatin1,
  bootId,
  fromLatin1,
  joinPath,
  timesOf,
  tolerate,
  withPinnedName,
} from '../fs/file-system.js';
import { system } from '../fs/system-calls.js';

// A file is written as .pindown-2-<digest of its name>-<place>-<pid>-<start>-<serial>.part. The digest lets
// a later run find it. The place (a kernel and its pid namespace), the pid and the time at which that process
// started tell whether the writer still lives. A writer that gives up renames the file to pid 0.
const PARTIAL = /^\.pindown-2-([0-9a-f]{16})-([0-9a-f]{12})-(\d+)-(\d+)-\d+\.part$/;
/** Stands for the digest where no run would go on from the file, as with a small one. */
const NO_DIGEST = '0'.repeat(16);
/** Stands for it in a probe: an empty file that exists for a moment, to learn something about its folder. */
const PROBE_DIGEST = 'f'.repeat(16);
const PROBE_PREFIX = `.pindown-2-${PROBE_DIGEST}-`;
/** Milliseconds without a change after which a writer that cannot be seen counts as gone. */
const STALE_AFTER = 10 * 60 * 1000;
/** The same for a partial file that is watched in order to go on from it. Its writer would have touched it. */
const STILL_AFTER = 4000;

const digestOf = (bytes: Buffer | string, digits: number) => hash('sha256', bytes).slice(0, digits);

/** The pid and start time of a process, or undefined if it has ended. */
function processAt(pid: string): string | undefined {
  try {
    const stat = readFileSync(`/proc/${pid}/stat`, 'latin1');
    const fields = stat.slice(stat.lastIndexOf(')') + 2).split(' ');
    // A zombie's other threads may still be finishing a write.
    const hasEnded = fields[0] === 'Z' && fields[17] === '1';
    return hasEnded ? undefined : `${parseInt(stat)}-${fields[19]}`;
  } catch {
    return undefined;
  }
}

let self: { place: string; process: string } | undefined;
let serial = 0;

function thisWriter() {
  return (self ??= {
    place: digestOf(`${bootId() || hostname()} ${readlinkSync('/proc/self/ns/pid')}`, 12),
    process: processAt('self') ?? `${process.pid}-0`,
  });
}

function stemFor(digest: string): string {
  const { place, process } = thisWriter();
  return `.pindown-2-${digest}-${place}-${process}-`;
}

/** A name to write `name` under, which no other writer will use, and by which a later run finds it. */
export const partialNameFor = (name: Buffer): string => `${stemFor(digestOf(name, 16))}${serial++}.part`;

/** The same for something that is not worth finding. */
export const temporaryName = (): string => `${batchStem()}0.part`;

export const probeName = (): string => `${stemFor(PROBE_DIGEST)}${serial++}.part`;

export const isProbe = (name: string): boolean => name.startsWith(PROBE_PREFIX);

/** Followed by a row's number and ".part", it is such a name for each file of a batch. */
export const batchStem = (): string => `${stemFor(NO_DIGEST)}${String(serial++).padStart(12, '0')}`;

/** Leaves a partial file that has been closed for any later run to take over. */
export async function releasePartial(path: Buffer): Promise<void> {
  const released = asLatin1(path).replace(/-(\d+)-(\d+)-(\d+)\.part$/, '-0-$2-$1$3.part');
  await system.rename(path, fromLatin1(released));
}

function isRunning(pid: string): boolean {
  try {
    return process.kill(Number(pid), 0);
  } catch (error) {
    return codeOf(error) === 'EPERM';
  }
}

function writerOf(name: string, stats: BigIntStats): 'gone' | 'alive' | 'unknown' {
  const [, , place, pid = '0', start] = PARTIAL.exec(name) ?? [];
  if (pid === '0') return 'gone';
  if (place === thisWriter().place) {
    const seen = processAt(pid);
    if (seen === `${pid}-${start}`) return 'alive';
    // Only another user's process may be hidden.
    if (seen || Number(stats.uid) === process.geteuid?.() || !isRunning(pid)) return 'gone';
  }
  return Date.now() - Number(stats.ctimeMs) < STALE_AFTER ? 'unknown' : 'gone';
}

/** Whether this is a partial file that another receiver may still be writing. */
export const mayBeInUse = (name: string, stats: BigIntStats): boolean => writerOf(name, stats) !== 'gone';

/** Whether a partial file stays as it is for longer than one with a writer would. */
async function staysStill(pinned: Buffer): Promise<boolean> {
  // Opening it makes a network file system ask its server.
  const look = async () => {
    const fd = await system.open(pinned, 'r');
    return (await system.fstat(fd).finally(() => system.close(fd))).ctimeNs;
  };
  const before = await look();
  await sleep(STILL_AFTER);
  return (await look()) === before;
}

/**
 * Has `fill` write `content` to the partial file at `path`, and meanwhile shows other hosts that it has a writer. If
 * that was held up, one of them may have taken the file over, and then nothing more is written.
 */
export async function whileOurs<Piece, Result>(
  path: Buffer,
  content: Iterable<Piece> | AsyncIterable<Piece>,
  fill: (content: AsyncIterable<Piece>) => Promise<Result>,
): Promise<Result> {
  let touched = Date.now();
  let touching: Promise<void> | undefined;
  const touch = async () => {
    const now = Date.now();
    await tolerate(system.lutimes(path, ...timesOf({ modified: now * 1000 })), 'EPERM', 'ENOTSUP', 'ENOSYS');
    touched = now;
  };
  const check = async () => {
    if (Date.now() - touched < STILL_AFTER / 2) return;
    await touch().catch((cause: unknown) => {
      throw codeOf(cause) === 'ENOENT' ? new Error('its partial file has been removed or taken over') : cause;
    });
  };
  async function* checked() {
    for await (const piece of content) yield (await check(), piece);
    await check();
  }
  const beat = () =>
    (touching ??= touch()
      .catch(() => undefined)
      .finally(() => (touching = undefined)));
  const timer = setInterval(() => void beat(), STILL_AFTER / 4);
  try {
    return await fill(checked());
  } finally {
    clearInterval(timer);
    await touching;
  }
}

/** The partial files that a folder held when a transfer entered it. */
export class Leftovers {
  readonly #folder: Buffer;
  readonly #byDigest = new Map<string, Set<string>>();
  readonly #superseded = new Set<string>([NO_DIGEST]);

  constructor(folder: Buffer, names: readonly string[]) {
    this.#folder = folder;
    for (const name of names) {
      const digest = digestIn(name);
      if (digest) this.#byDigest.set(digest, (this.#byDigest.get(digest) ?? new Set<string>()).add(name));
    }
  }

  get isEmpty(): boolean {
    return this.#byDigest.size === 0;
  }

  /** Call for each name that is sent, in Latin-1. One that only looks like a partial file is never touched. */
  notice(name: string): void {
    if (this.isEmpty) return;
    this.#byDigest.get(digestIn(name) ?? '')?.delete(name);
    const digest = this.#hasDigests && digestOf(fromLatin1(name), 16);
    if (digest && this.#byDigest.has(digest)) this.#superseded.add(digest);
  }

  /** Whether `name` is one that `clear` would remove. */
  isSuperseded(name: string): boolean {
    return this.#superseded.has(digestIn(name) ?? '');
  }

  has(name: Buffer): boolean {
    return Boolean(this.#partialsOf(name)?.size);
  }

  /**
   * Puts the longest partial file of `name` at `path`, and says whether it did. One that may still have a writer is
   * copied, since a late write would spoil what has proved equal.
   */
  async claim(name: Buffer, path: Buffer): Promise<boolean> {
    // Under root squash, this user's files belong to another.
    const trial = await system.open(path, 'wx', 0o600);
    const { uid: us } = await system.fstat(trial).finally(() => system.close(trial));
    await system.unlink(path);
    const candidates = [];
    for (const each of this.#partialsOf(name) ?? []) {
      candidates.push({ each, size: Number((await system.lstat(this.#pathOf(each)))?.size ?? 0) });
    }
    for (const { each } of candidates.sort((one, other) => other.size - one.size)) {
      const claimed = withPinnedName(this.#pathOf(each), async (pinned, stats) => {
        if (!stats.isFile()) return false;
        const writer = writerOf(each, stats);
        const isFree = async () => writer === 'gone' || (writer === 'unknown' && staysStill(pinned));
        if (stats.uid === us && stats.nlink === 1n && (await isFree())) {
          await system.rename(this.#pathOf(each), path);
          await tolerate(system.chmod(pinned, 0o600), 'EPERM', 'ENOTSUP');
        } else {
          // A copy takes the mode, and must not show the new content to more people than a new file would.
          if ((stats.mode & 0o7777n) !== 0o600n) return false;
          await copyFile(pinned, path, constants.COPYFILE_EXCL | constants.COPYFILE_FICLONE);
        }
        return true;
      });
      if (await tolerate(claimed, 'ENOENT', 'EACCES', 'EPERM')) return true;
    }
    return false;
  }

  /** Removes those of the names that were sent. Call at the end of the folder, when all are known. */
  async clear(remove: (path: Buffer) => Promise<void>): Promise<void> {
    if (this.isEmpty) return;
    for (const name of [...this.#superseded].flatMap((digest) => [...(this.#byDigest.get(digest) ?? [])])) {
      const stats = await system.lstat(this.#pathOf(name));
      if (stats && !mayBeInUse(name, stats)) await remove(this.#pathOf(name));
    }
  }

  get #hasDigests(): boolean {
    return this.#byDigest.size > (this.#byDigest.has(NO_DIGEST) ? 1 : 0);
  }

  #partialsOf(name: Buffer): Set<string> | undefined {
    return this.#hasDigests ? this.#byDigest.get(digestOf(name, 16)) : undefined;
  }

  #pathOf(name: string): Buffer {
    return joinPath(this.#folder, fromLatin1(name));
  }
}

function digestIn(name: string): string | undefined {
  const digest = name.startsWith('.pindown-') ? PARTIAL.exec(name)?.[1] : undefined;
  return digest === PROBE_DIGEST ? NO_DIGEST : digest;
}
