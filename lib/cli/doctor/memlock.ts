import type { memlock } from '../../memory/limits.js';
import { formatBytes } from '../terminal/format.js';
import { findingsOf, type Finding, type Fix } from './finding.js';

const MIB = 1024 * 1024;
/** Below this, an adapter's queues and the pool hardly fit. */
const WORKABLE = MIB;
/** Below this, large buffers are registered again for each message. */
const ROOMY = 256 * MIB;

const OTHER_SETTINGS: Fix[] = [
  { setting: 'systemd', advice: 'In the [Service] section:', lines: ['LimitMEMLOCK=infinity'] },
  { setting: 'docker', advice: 'Lift the limit:', lines: ['docker run --ulimit memlock=-1:-1 ...'] },
  {
    setting: 'kubernetes',
    advice:
      "Set LimitMEMLOCK=infinity for the node's container runtime or, for a container that runs as root:",
    lines: ['securityContext: { capabilities: { add: [IPC_LOCK] } }'],
  },
  {
    setting: 'slurm',
    advice: 'Set LimitMEMLOCK=infinity for slurmd, and in slurm.conf:',
    lines: ['PropagateResourceLimitsExcept=MEMLOCK'],
  },
];

function shellFix(hard: number): Fix {
  if (hard >= ROOMY) {
    const kibibytes = hard === Infinity ? 'unlimited' : Math.floor(hard / 1024);
    return {
      setting: 'shell',
      advice: 'Raise the soft limit to the hard one:',
      lines: [`ulimit -l ${kibibytes}`],
    };
  }
  return {
    setting: 'shell',
    advice: 'Put this in /etc/security/limits.d/rdma.conf, and log in again:',
    lines: ['* - memlock unlimited'],
  };
}

/** Whether the process may pin enough memory. */
export function checkMemlock({ soft, hard, exempt }: ReturnType<typeof memlock>): Finding {
  const { ok, warning, problem } = findingsOf('memlock');
  const limits = `Soft ${formatBytes(soft)}, hard ${formatBytes(hard)}`;
  if (exempt) return ok(`${limits}; CAP_IPC_LOCK lifts both.`);
  const facts = `${limits}, no CAP_IPC_LOCK.`;
  if (soft >= ROOMY) return ok(facts);
  const fixes = [shellFix(hard), ...OTHER_SETTINGS];
  return soft < WORKABLE
    ? problem(`${facts} Connections may fail below ${formatBytes(WORKABLE)}.`, fixes)
    : warning(`${facts} Messages of any size fit, but large ones are slower.`, fixes);
}
