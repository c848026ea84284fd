import { randomUUID } from 'node:crypto';
import { hostname, networkInterfaces } from 'node:os';
import { setTimeout as sleep } from 'node:timers/promises';
import { abortable } from '../../common/abort.js';

/** An entry must fit in one line of PMI. */
const MAX_ADDRESSES = 12;
const MAX_PAUSE = 500;

/** Where the ranks of a job meet. */
export interface Venue {
  /** The same for all of them, and for no other job on these hosts. */
  job: string;
  /** Names and addresses of rank 0's host, to be tried in turn. */
  hosts: string[];
}

/** An MPI launcher's place for one entry of this job. Unlike its barrier, it answers although a rank is missing. */
export interface NameService {
  publish(text: string): void | Promise<void>;
  lookUp(): string | undefined | Promise<string | undefined>;
  close(): void | Promise<void>;
}

/** Hosts need not know each other's names, so the addresses go too. */
function describeThisHost(): string {
  const addresses = Object.values(networkInterfaces())
    .flatMap((each = []) => each)
    .filter(({ internal, scopeid }) => !internal && !scopeid)
    .sort((one, other) => one.family.localeCompare(other.family))
    .map(({ address }) => address);
  return [randomUUID(), hostname(), ...addresses.slice(0, MAX_ADDRESSES), 'localhost'].join();
}

async function exchange(service: NameService, rank: number, signal: AbortSignal): Promise<Venue> {
  try {
    if (rank === 0) await service.publish(describeThisHost());
    for (let pause = 5; ; pause = Math.min(2 * pause, MAX_PAUSE)) {
      const [job, ...hosts] = (await service.lookUp())?.split(',') ?? [];
      if (job !== undefined) return { job, hosts };
      await sleep(pause);
      signal.throwIfAborted();
    }
  } finally {
    // The launcher ends the job if a process exits before this.
    await service.close();
  }
}

let known: Promise<Venue> | undefined;

/** A launcher talks to a process only once, so its answer is kept for later groups. */
export function askLauncher(
  open: () => NameService | Promise<NameService>,
  rank: number,
  signal: AbortSignal,
): Promise<Venue> {
  known ??= (async () => exchange(await open(), rank, signal))();
  return abortable(known, signal);
}
