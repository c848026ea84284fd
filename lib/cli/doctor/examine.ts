import { messageOf } from '../../errors.js';
import { type ContextOptions, devices } from '../../index.js';
import { memlock } from '../../memory/limits.js';
import { addon } from '../../binding/addon.js';
import { checkDevices, checkPermissions } from './devices.js';
import type { Finding } from './finding.js';
import type { Host } from './host.js';
import { checkLoopback } from './loopback.js';
import { checkMemlock } from './memlock.js';
import { checkMlx4 } from './mlx4.js';
import { type Port, checkPorts, isActive, portsOf } from './ports.js';

function checkAddon(): Finding {
  try {
    addon();
    return { check: 'addon', status: 'ok', message: `Loaded by Node ${process.version} on ${process.arch}.` };
  } catch (error) {
    const fix = {
      advice:
        'Install what it is built from (with dnf: gcc-c++ make rdma-core-devel xxhash-devel), and build it:',
      lines: ['sudo apt install build-essential libibverbs-dev libxxhash-dev', 'npm rebuild pindown'],
    };
    return {
      check: 'addon',
      status: 'problem',
      message: messageOf(error).split('\n')[0] ?? '',
      fixes: [fix],
    };
  }
}

function noSuchDevice(device: string, ports: readonly Port[]): Finding {
  const fixes = [
    { advice: `Choose one of ${ports.map(({ name }) => name).join(', ')}, or leave --device out.` },
  ];
  return { check: 'devices', status: 'problem', message: `There is no ${device}.`, fixes };
}

async function examineRdma(host: Host, device: string | undefined, signal: AbortSignal): Promise<Finding[]> {
  const usable = devices();
  const allPorts = portsOf(usable);
  const ports = allPorts.filter(({ name }) => !device || name === device || name.startsWith(`${device}:`));
  const findings = [
    device && ports.length === 0 && allPorts.length > 0
      ? noSuchDevice(device, allPorts)
      : checkDevices(host, usable),
    ...checkPermissions(host),
    ...checkPorts(host, ports),
    checkMemlock(memlock()),
    ...checkMlx4(host, addon().pageSize),
  ];
  const active = ports.filter(isActive);
  for (const { name } of active) findings.push(await checkLoopback(name, signal));
  if (active.length === 0)
    findings.push({ check: 'loopback', status: 'skipped', message: 'No RDMA port is active.' });
  return findings;
}

/** Checks what the given transport needs. */
export async function examine(
  host: Host,
  { transport, device }: ContextOptions,
  signal: AbortSignal,
): Promise<Finding[]> {
  const loaded = checkAddon();
  if (loaded.status !== 'ok') return [loaded];
  if (transport === 'tcp') return [loaded, await checkLoopback(undefined, signal)];
  const findings = await examineRdma(host, device?.toString(), signal);
  const works = findings.some(({ check, status }) => check === 'loopback' && status === 'ok');
  if (transport !== 'auto' || works) return [loaded, ...findings];
  // With TCP to fall back on, what stops RDMA only slows pindown.
  const softened = findings.map((each): Finding =>
    each.status === 'problem' ? { ...each, status: 'warning' } : each,
  );
  return [loaded, ...softened, await checkLoopback(undefined, signal)];
}
