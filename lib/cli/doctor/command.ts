import { type Command, UsageError, contextOptions } from '../command-line.js';
import { ExitStatus } from '../exit-status.js';
import { print, printJson } from '../output.js';
import { examine } from './examine.js';
import { Host } from './host.js';
import { render } from './render.js';

export const doctor: Command = {
  name: 'doctor',
  operands: '',
  summary: 'check this host, and say how to fix it',
  details: `Checks the addon, devices, permissions, ports, GIDs, MTU and memory limits, then
makes a transfer within this host. It changes nothing. Run it as the user, and in
the container, service or job, that will use RDMA.`,
  options: [],

  async run(options, operands, signal) {
    if (operands.length > 0) throw new UsageError('"pindown doctor" takes only options.');
    const host = new Host('/');
    const findings = await examine(host, contextOptions(options), signal);
    const setting = host.setting(process.env);
    const ok = findings.every(({ status }) => status !== 'problem');
    if (options.json) printJson({ ok, setting, findings });
    else print(render(findings, setting));
    return ok ? ExitStatus.success : ExitStatus.failure;
  },
};
