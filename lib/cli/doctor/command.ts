import { readSettings } from '../../api/options.js';
import { parseAddress } from '../address.js';
import { type Command, UsageError, contextOptions } from '../command-line.js';
import { ExitStatus } from '../exit-status.js';
import { print, printJson } from '../terminal/output.js';
import { givenSecret } from '../secret.js';
import { checkAllocation, isOneOfSeveral } from './allocation.js';
import { examine } from './examine.js';
import { Host } from './host.js';
import { checkPaths } from './paths.js';
import { render } from './render.js';

const BRIEF_WORKLOAD = { sizes: [2 ** 20], duration: 200 };

/** `pindown doctor`. */
export const doctor: Command = {
  name: 'doctor',
  operands: '[HOST[:PORT]]',
  summary: 'check this host, or its paths to another, and say how to fix them',
  details: `Checks the addon, devices, permissions, ports, addresses, partitions, MTU and
memory limits, then makes a transfer through each port. It changes nothing. Run it
as the user, and in the container, service or job, that will use RDMA.

With HOST, where "pindown bench" must be running, it tries every pair of ports
between the two hosts instead, and says which work.

Under srun, mpirun or torchrun, it checks every host of the job, measures the
bandwidth between them, and names any that is slow or unreachable.`,
  options: ['secret-file'],

  async run(options, [target, ...extra], signal) {
    if (extra.length > 0) throw new UsageError('"pindown doctor" takes one host at most.');
    const host = new Host('/');
    const chosen = contextOptions(options);
    if (!target && isOneOfSeveral()) return checkAllocation(options, BRIEF_WORKLOAD, () => true, signal);
    const settings = readSettings(chosen);
    if (target && settings.transport === 'tcp')
      throw new UsageError('"pindown doctor HOST" tries RDMA ports, so the transport cannot be tcp.');
    const report = target
      ? await checkPaths(parseAddress(target.toString()), settings, await givenSecret(options), signal)
      : { findings: await examine(host, chosen, signal) };
    const setting = host.setting(process.env);
    const ok = report.findings.every(({ status }) => status !== 'problem');
    if (options.json) printJson({ ok, setting, ...report });
    else print(render(report.findings, setting));
    return ok ? ExitStatus.success : ExitStatus.failure;
  },
};
