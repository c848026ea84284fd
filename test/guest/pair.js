// Runs one command in two linked guests. test/support/pair.js is the guests' side of this.
import { existsSync, writeFileSync } from 'node:fs';
import { availableParallelism } from 'node:os';
import { join } from 'node:path';
import { temporaryFolder } from '../../scripts/shell.js';
import { bootGuest } from './guest.js';
import { kernels } from './kernel.js';

/** Host 1 runs the older kernel and host 2 the newer, unless `kernel` names one for both. */
export async function runOnPair(command, { kernel, shares = [], environment, ...options } = {}) {
  const cable = temporaryFolder();
  const mailbox = temporaryFolder();

  async function runHost(host) {
    const guest = bootGuest(command, {
      memory: 4096,
      cpus: availableParallelism() < 4 ? 1 : 2,
      ...options,
      kernel: kernel ?? kernels[host - 1],
      host,
      cable,
      shares: [...shares, mailbox],
      environment: { ...environment, PINDOWN_TEST_HOST: host, PINDOWN_TEST_MAILBOX: mailbox },
      onLine: (line) => console.log(`[${host}] ${line}`),
    });
    const powerSwitch = setInterval(() => {
      if (existsSync(join(mailbox, `power-off-${host}`))) guest.powerOff();
    }, 20);
    try {
      return await guest.status;
    } finally {
      clearInterval(powerSwitch);
      writeFileSync(join(mailbox, `gone-${host}`), '');
    }
  }

  const outcomes = await Promise.allSettled([runHost(1), runHost(2)]);
  const failure = outcomes.find(({ status }) => status === 'rejected');
  if (failure) throw failure.reason;
  return outcomes.find(({ value }) => value)?.value ?? 0;
}
