import { messageOf } from '../../api/errors.js';
import type { ContextOptions } from '../../index.js';
import { memlock } from '../../memory/limits.js';
import { readSettings, type Settings } from '../../api/options.js';
import { addon, missingLibibverbs } from '../../binding/addon.js';
import { readDevices } from '../../binding/device-list.js';
import { whyUnsupported } from '../../binding/ports.js';
import { isAllowed, unknownEntries } from '../../transport/rdma/device/filter.js';
import { readDeviceTable, type DeviceTable } from '../../transport/rdma/device/open-device.js';
import { checkDevices, checkPermissions } from './devices.js';
import { checkChosenPorts, checkTrafficClass } from './fabric.js';
import { findingsOf, type Finding } from './finding.js';
import type { Host } from './host.js';
import { checkLoopback } from './loopback.js';
import { checkMemlock } from './memlock.js';
import { checkMlx4 } from './mlx4.js';
import { type Port, checkPorts, isActive, isLimited, portsOf } from './ports.js';

/** These concern one device or port, so another can stand in. */
const PORT_CHECKS: Finding['check'][] = ['devices', 'port', 'gids', 'partitions', 'loopback'];

const FORK_SAFETY = findingsOf('fork').ok(
  'Pinned pages are kept out of child processes, so spawning is safe without RDMAV_FORK_SAFE.',
);

function checkAddon(): Finding {
  try {
    addon();
    return findingsOf('addon').ok(`Loaded by Node ${process.version} on ${process.arch}.`);
  } catch (error) {
    return findingsOf('addon').problem(messageOf(error).replace(/\s*\n\s*/g, ' '));
  }
}

/** A name in the list that matches nothing is a problem, unless another one works. */
function checkNames(settings: Settings, devices: readonly DeviceTable[], ports: readonly Port[]): Finding[] {
  const { problem } = findingsOf('devices');
  const advice = `Choose among ${ports.map(({ name }) => name).join(', ')}, or leave out --device and PINDOWN_DEVICE.`;
  const names = devices.map(({ name }) => name);
  return unknownEntries(settings, names, devices).map((name) =>
    problem(`There is no ${name}.`, [{ advice }]),
  );
}

function warnOnly(findings: Finding[], applies: (finding: Finding) => boolean): Finding[] {
  return findings.map((each) =>
    each.status === 'problem' && applies(each) ? { ...each, status: 'warning' } : each,
  );
}

const worked = ({ check, status }: Finding) => check === 'loopback' && status === 'ok';

async function examineRdma(host: Host, options: ContextOptions, signal: AbortSignal): Promise<Finding[]> {
  const missing = missingLibibverbs();
  if (missing !== undefined) {
    const fixes = [{ advice: 'Or do without RDMA: give both ends --transport tcp.' }];
    return [findingsOf('libibverbs').problem(missing, fixes)];
  }
  const settings = readSettings(options);
  const devices = readDevices((name, device) => readDeviceTable(name, device, settings.pkey));
  const allPorts = portsOf(devices);
  const findings = [
    checkDevices(host, devices),
    ...(allPorts.length > 0 ? checkNames(settings, devices, allPorts) : []),
  ];
  const ports: Port[] = [];
  for (const device of devices) {
    const allowed = portsOf([device]).filter(({ number }) => isAllowed(settings, device.name, number));
    const message = whyUnsupported(device.name, device);
    const fixes = [{ advice: 'To do without RDMA, give both ends --transport tcp.' }];
    if (message === undefined) ports.push(...allowed);
    else if (allowed.length > 0) findings.push(findingsOf('devices').problem(message, fixes));
  }
  findings.push(
    ...checkPermissions(host),
    ...checkPorts(host, ports, settings),
    ...checkChosenPorts(devices, settings),
    ...checkTrafficClass(ports, settings),
    checkMemlock(memlock()),
    ...checkMlx4(host, addon().pageSize),
    FORK_SAFETY,
  );
  const active = ports.filter(isActive);
  const { skipped } = findingsOf('loopback');
  for (const port of active) {
    findings.push(
      isLimited(port)
        ? skipped(`${port.name} is only a limited member, which cannot reach itself.`)
        : await checkLoopback({ ...options, transport: 'rdma', device: port.name }, signal),
    );
  }
  if (active.length === 0) findings.push(skipped('No RDMA port can be used.'));
  return findings.some(worked) ? warnOnly(findings, ({ check }) => PORT_CHECKS.includes(check)) : findings;
}

/** Checks what the given transport needs. */
export async function examine(host: Host, options: ContextOptions, signal: AbortSignal): Promise<Finding[]> {
  const loaded = checkAddon();
  if (loaded.status !== 'ok') return [loaded];
  const { transport } = readSettings(options);
  if (transport === 'tcp') return [loaded, await checkLoopback({ transport }, signal)];
  const findings = await examineRdma(host, options, signal);
  if (transport !== 'auto' || findings.some(worked)) return [loaded, ...findings];
  // With TCP to fall back on, what stops RDMA only slows pindown.
  return [loaded, ...warnOnly(findings, () => true), await checkLoopback({ transport: 'tcp' }, signal)];
}
