// npm run demo: sets the clone up, then runs the sender where there is an RDMA device.
import { needsGuest, runOnDevice } from '../../test/guest/device.js';
import { ensureSetUp } from '../ensure-set-up.js';
import { command } from '../shell.js';

await command(() => {
  const inGuest = needsGuest();
  ensureSetUp(...(inGuest ? ['guest'] : []));
  if (inGuest)
    console.log('This host has no RDMA device. Booting an emulated guest with soft-RoCE, which is slow.');
  // Unlike 6.12, this kernel is in every Debian 12's sources.
  const guest = inGuest ? { kernel: '6.1', memory: 2048, timeout: 600 } : {};
  return runOnDevice([process.execPath, 'scripts/demo/sender.js'], guest);
});
