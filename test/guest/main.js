// npm run guest: runs any command where there is an RDMA device.
import { resolve } from 'node:path';
import { parseArgs } from 'node:util';
import { ensureSetUp } from '../../scripts/ensure-set-up.js';
import { command } from '../../scripts/shell.js';
import { needsGuest, runOnDevice } from './device.js';
import { runOnPair } from './pair.js';

const usage =
  'Usage: npm run guest -- [--kernel 6.1|6.12] [--pair] [--memory MiB] [--timeout SECONDS] [--share FOLDER] -- COMMAND...';

await command(() => {
  const { values, positionals } = parseArgs({
    allowPositionals: true,
    options: {
      kernel: { type: 'string' },
      pair: { type: 'boolean' },
      memory: { type: 'string' },
      timeout: { type: 'string' },
      share: { type: 'string', multiple: true },
    },
  });
  if (positionals.length === 0) throw new Error(usage);
  const { pair, share = [], ...options } = values;
  ensureSetUp(...(pair || needsGuest(options.kernel) ? ['guest'] : []));
  const shares = share.map((folder) => resolve(folder));
  return (pair ? runOnPair : runOnDevice)(positionals, { ...options, shares });
});
