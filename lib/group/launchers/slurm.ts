import { execFile } from 'node:child_process';
import { lookup } from 'node:dns/promises';
import { promisify } from 'node:util';
import { abortable } from '../../common/abort.js';
import { expandHostList } from '../../common/host-list.js';

/** Where a step's rank 0 runs. A node's name need not be a host's, and then only Slurm knows its address. */
export async function firstSlurmHost(list: string, signal: AbortSignal): Promise<string> {
  const [node = list] = expandHostList(list);
  const askSlurm = async () => {
    const { stdout } = await promisify(execFile)('scontrol', ['show', 'node', node], { signal });
    return /\bNodeAddr=(\S+)/.exec(stdout)?.[1] ?? node;
  };
  const found = lookup(node).then(() => node, askSlurm);
  // Connecting then fails, and says why.
  return abortable(
    found.catch(() => node),
    signal,
  );
}
