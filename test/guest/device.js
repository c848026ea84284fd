// Chooses where a command finds an RDMA device: on the host if it has one, and otherwise in a guest.
import { spawn } from 'node:child_process';
import { once } from 'node:events';
import { existsSync, readFileSync, readdirSync } from 'node:fs';
import { join } from 'node:path';
import { createInterface } from 'node:readline';
import { root, systemPath } from '../../scripts/shell.js';
import { bootGuest } from './guest.js';

const children = (folder) =>
  existsSync(folder) ? readdirSync(folder).map((name) => join(folder, name)) : [];

function hostHasDevice() {
  const ports = children('/sys/class/infiniband').flatMap((device) => children(join(device, 'ports')));
  const isActive = (port) => readFileSync(join(port, 'state'), 'utf8').includes('ACTIVE');
  return existsSync('/dev/infiniband') && ports.some(isActive);
}

/** Naming a kernel asks for a guest even where the host has a device. */
export const needsGuest = (kernel) => kernel !== undefined || !hostHasDevice();

export async function runOnHost([program, ...args], { directory = root, environment, onLine } = {}) {
  const child = spawn(program, args, {
    cwd: directory,
    env: { ...process.env, PATH: systemPath, ...environment },
    stdio: onLine ? ['ignore', 'pipe', 'pipe'] : 'inherit',
  });
  if (onLine) for (const input of [child.stdout, child.stderr]) createInterface({ input }).on('line', onLine);
  const stop = () => child.kill();
  process.on('exit', stop);
  const [status] = await once(child, 'close').finally(() => process.off('exit', stop));
  return status ?? 1;
}

/** Takes the options of `bootGuest`, and resolves to the command's exit status. */
export function runOnDevice(command, options = {}) {
  return needsGuest(options.kernel) ? bootGuest(command, options).status : runOnHost(command, options);
}
