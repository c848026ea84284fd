import { hash } from 'node:crypto';
import { type BigIntStats, constants, readFileSync, readlinkSync } from 'node:fs';
import { chmod, copyFile } from 'node:fs/promises';
import { hostname } from 'node:os';
import { asLatin1, bootId, fromLatin1, joinPath, tolerate, withPinnedName } from '../fs/file-system.js';
import { system } from '../fs/system-calls.js';

// A file is written as .pindown-2-<digest of its name>-<place>-<pid>-<start>-<serial>.part. The digest lets
// a later run find it. The place (a kernel and its pid namespace), the pid and the time at which that process
// started tell whether the writer still lives. A writer that gives up renames the file to pid 0.
const PARTIAL = /^\.pindown-2-([0-9a-f]{16})-([0-9a-f]{12})-(\d+)-(\d+)-\d+\.part$/;
/** Milliseconds without a change after which a writer that cannot be seen counts as gone. */
const STALE_AFTER = 10 * 60 * 1000;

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

/** A name to write `name` under, which no other writer will use. */
export function partialNameFor(name: Buffer): string {
  const { place, process } = thisWriter();
  return `.pindown-2-${digestOf(name, 16)}-${place}-${process}-${serial++}.part`;
}

/** Leaves a partial file that has been closed for any later run to take over. */
export async function releasePartial(path: Buffer): Promise<void> {
  const released = asLatin1(path).replace(/-(\d+)-(\d+)-(\d+)\.part$/, '-0-$2-$1$3.part');
  await system.rename(path, fromLatin1(released));
}

const isOurs = ({ uid }: BigIntStats) => Number(uid) === process.geteuid?.();

function writerOf(name: string, stats: BigIntStats): 'gone' | 'alive' | 'unknown' {
  const [, , place, pid = '', start] = PARTIAL.exec(name) ?? [];
  if (pid === '0') return 'gone';
  if (place !== thisWriter().place) return 'unknown';
  if (processAt(pid) === `${pid}-${start}`) return 'alive';
  // Another user's processes may be hidden.
  return isOurs(stats) ? 'gone' : 'unknown';
}

/** Whether this is a partial file that another receiver may still be writing. */
export function mayBeInUse(name: string, stats: BigIntStats): boolean {
  if (!PARTIAL.test(name)) return false;
  const writer = writerOf(name, stats);
  return writer === 'alive' || (writer === 'unknown' && Date.now() - Number(stats.ctimeMs) < STALE_AFTER);
}

/** The partial files that a folder held when a transfer entered it. */
export class Leftovers {
  readonly #folder: Buffer;
  readonly #byDigest = new Map<string, Set<string>>();
  readonly #superseded: Set<string>[] = [];

  constructor(folder: Buffer, names: readonly string[]) {
    this.#folder = folder;
    for (const name of names) {
      const digest = digestIn(name);
      if (digest) this.#byDigest.set(digest, (this.#byDigest.get(digest) ?? new Set<string>()).add(name));
    }
  }

  /** Call for each name that is sent, in Latin-1. One that only looks like a partial file is never touched. */
  notice(name: string): void {
    if (this.#byDigest.size === 0) return;
    this.#byDigest.get(digestIn(name) ?? '')?.delete(name);
    const partials = this.#partialsOf(fromLatin1(name));
    if (partials) this.#superseded.push(partials);
  }

  has(name: Buffer): boolean {
    return Boolean(this.#partialsOf(name)?.size);
  }

  /**
   * Puts the longest partial file of `name` at `path`, and says whether it did. It is moved only where its
   * writer is surely gone. Otherwise it is copied, since a late write would spoil what has proved equal.
   */
  async claim(name: Buffer, path: Buffer): Promise<boolean> {
    const candidates = [];
    for (const each of this.#partialsOf(name) ?? []) {
      candidates.push({ each, size: Number((await system.lstat(this.#pathOf(each)))?.size ?? 0) });
    }
    for (const { each } of candidates.sort((one, other) => other.size - one.size)) {
      const claimed = withPinnedName(this.#pathOf(each), async (pinned, stats) => {
        if (!stats.isFile()) return false;
        if (isOurs(stats) && stats.nlink === 1n && writerOf(each, stats) === 'gone') {
          await system.rename(this.#pathOf(each), path);
          await tolerate(chmod(pinned, 0o600), 'EPERM', 'ENOTSUP');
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
    for (const name of this.#superseded.splice(0).flatMap((partials) => [...partials])) {
      const stats = await system.lstat(this.#pathOf(name));
      if (!stats || mayBeInUse(name, stats)) continue;
      await tolerate(remove(this.#pathOf(name)), 'ENOENT', 'EPERM', 'EACCES', 'EISDIR');
    }
  }

  #partialsOf(name: Buffer): Set<string> | undefined {
    return this.#byDigest.size === 0 ? undefined : this.#byDigest.get(digestOf(name, 16));
  }

  #pathOf(name: string): Buffer {
    return joinPath(this.#folder, fromLatin1(name));
  }
}

function digestIn(name: string): string | undefined {
  return name.startsWith('.pindown-') ? PARTIAL.exec(name)?.[1] : undefined;
}
