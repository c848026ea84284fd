import { parseNumber } from '../../api/options.js';
import { checkInteger } from '../../common/arguments.js';
import { type Venue, askLauncher } from './name-service.js';
import { openPmi } from './pmi.js';
import { openPmix } from './pmix.js';
import { firstSlurmHost } from './slurm.js';

/** Rank 0 takes a TCP connection from each, and tells each where all the others are. */
export const MAX_RANKS = 4096;

/** What started this process, as one of several. */
export interface Launcher {
  rank: number;
  size: number;
  /** Finds out where the ranks meet. `host` is the application's own word for that. */
  locate(host: string | undefined, signal: AbortSignal): Venue | Promise<Venue>;
}

function variable(name: string): string | undefined {
  const text = process.env[name]?.trim();
  return text === '' ? undefined : text;
}

function required(name: string, because: string): string {
  const text = variable(name);
  if (text !== undefined) return text;
  throw new TypeError(
    `${because} is set, but ${name} is not. Set it, or give join() all of rank, size, host and port.`,
  );
}

function place(rankName: string, sizeName: string): { rank: number; size: number } {
  const size = checkInteger(parseNumber(required(sizeName, rankName)), sizeName, 1, MAX_RANKS);
  return { rank: checkInteger(parseNumber(required(rankName, sizeName)), rankName, 0, size - 1), size };
}

function torchrun(): Launcher {
  // The port tells jobs apart if torchrun holds it. A Slurm script that only sets the variables holds nothing.
  const job = `torchrun ${variable('MASTER_PORT')} ${variable('TORCHELASTIC_RUN_ID') ?? variable('SLURM_JOB_ID')}`;
  return {
    ...place('RANK', 'WORLD_SIZE'),
    locate: (host) => ({ job, hosts: [host ?? required('MASTER_ADDR', 'WORLD_SIZE')] }),
  };
}

function openMpi(): Launcher {
  const { rank, size } = place('OMPI_COMM_WORLD_RANK', 'OMPI_COMM_WORLD_SIZE');
  return { rank, size, locate: (_, signal) => askLauncher(openPmix, rank, signal) };
}

function mpich(): Launcher {
  const { rank, size } = place('PMI_RANK', 'PMI_SIZE');
  return { rank, size, locate: (_, signal) => askLauncher(openPmi, rank, signal) };
}

function slurm(): Launcher {
  const job = ['SLURM_JOB_ID', 'SLURM_STEP_ID', 'SLURM_RESTART_COUNT'].map(variable).join(' ');
  const list = () => required('SLURM_STEP_NODELIST', 'SLURM_PROCID');
  return {
    ...place('SLURM_PROCID', 'SLURM_STEP_NUM_TASKS'),
    locate: async (host, signal) => ({
      job: `srun ${job}`,
      hosts: [host ?? (await firstSlurmHost(list(), signal))],
    }),
  };
}

/** The innermost launcher, since `srun torchrun` and `mpirun` in a Slurm job leave the outer one's variables too. */
export function detectLauncher(): Launcher | undefined {
  const has = (name: string) => variable(name) !== undefined;
  const worldOfMany = has('WORLD_SIZE') && variable('WORLD_SIZE') !== '1';
  if (has('RANK') && (worldOfMany || has('TORCHELASTIC_RUN_ID'))) return torchrun();
  if (has('OMPI_COMM_WORLD_RANK')) return openMpi();
  // Under srun's own PMI, its variables serve better: PMI's barrier would hang on a missing rank.
  if (has('PMI_RANK') && (has('MPI_LOCALRANKID') || !has('SLURM_STEP_NUM_TASKS'))) return mpich();
  // Going on as a group of one would give each process a wrong sum.
  if (has('PMI_ID')) required('PMI_RANK', 'PMI_ID');
  if (has('SLURM_STEP_NUM_TASKS')) return slurm();
  if (has('PMIX_RANK')) required('OMPI_COMM_WORLD_RANK', 'PMIX_RANK');
  return worldOfMany ? torchrun() : undefined;
}
