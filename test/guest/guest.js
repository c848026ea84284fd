// Boots a throwaway QEMU guest that sees the host's files and has one soft-RoCE device, rxe0, and no way out.
import { spawn } from 'node:child_process';
import { once } from 'node:events';
import fs from 'node:fs';
import { availableParallelism } from 'node:os';
import { join } from 'node:path';
import { createInterface } from 'node:readline';
import { root, systemPath, temporaryFolder } from '../../scripts/shell.js';
import '../runner/private-secret.js';
import { prepareKernel } from './kernel.js';
import { guestAddress, guestMtu, otherHost } from './network.js';

const MACHINES = {
  x64: {
    // V8 takes a protection key, and QEMU would then flush its own caches at each switch to or from Node.
    // With ERMS the kernel and libc would copy by an instruction that QEMU runs a byte at a time.
    emulator: ['qemu-system-x86_64', '-cpu', 'max,pku=off,erms=off'],
    kernelOptions: ['console=ttyS0', 'tsc=reliable', 'no_timer_check'],
  },
  arm64: {
    // A server's core, without the pointer authentication and SVE that are slow to emulate.
    emulator: ['qemu-system-aarch64', '-machine', 'virt', '-cpu', 'neoverse-n1'],
    kernelOptions: ['console=ttyAMA0'],
  },
};

const KERNEL_OPTIONS = [
  ...['quiet', 'panic=-1'],
  // A throwaway guest needs no hardening, and emulating it is slow.
  ...['mitigations=off', 'init_on_alloc=0', 'norandmaps'],
];

const shellWord = (text) => `'${String(text).replaceAll("'", `'\\''`)}'`;
const qemuValue = (text) => text.replaceAll(',', ',,');

function writeJob(job, { command, environment, shares, settings }) {
  const { HOME = '/', PINDOWN_SECRET } = process.env;
  const variables = {
    PATH: systemPath,
    HOME,
    TMPDIR: '/.tmp',
    XDG_CONFIG_HOME: '/.tmp',
    PINDOWN_SECRET,
    ...environment,
  };
  const lines = [
    ...Object.entries(variables).map(([name, value]) => `export ${name}=${shellWord(value)}`),
    ...Object.entries(settings).map(([name, value]) => `${name}=${shellWord(value)}`),
    `command=(${command.map(shellWord).join(' ')})`,
  ];
  fs.writeFileSync(join(job, 'settings'), lines.join('\n'));
  fs.writeFileSync(join(job, 'shares'), shares.map((folder) => `${fs.realpathSync(folder)}\n`).join(''));
  fs.writeFileSync(join(job, 'console'), '');
  fs.copyFileSync(join(import.meta.dirname, 'job.sh'), join(job, 'job.sh'));
}

function folderArguments(tag, path, ...flags) {
  return ['-virtfs', [`local,path=${qemuValue(path)},mount_tag=${tag},security_model=none`, ...flags].join()];
}

function networkArguments(cable, host) {
  if (cable === undefined) return ['-nic', 'none'];
  const end = (side, number) => `${side}.type=unix,${side}.path=${qemuValue(join(cable, `end-${number}`))}`;
  return [
    ...['-netdev', `dgram,id=cable,${end('local', host)},${end('remote', otherHost(host))}`],
    ...['-device', `virtio-net-pci,netdev=cable,mac=52:54:00:00:00:0${host},romfile=`],
  ];
}

/**
 * Runs `command` in a new guest. Writes are discarded, except under the folders in `shares`.
 * Two guests with the same `cable` folder, as `host` 1 and 2, are linked. `memory` is in MiB, `timeout` in seconds.
 * `status` resolves to the command's exit status, or null after `powerOff`, and rejects if the guest dies or times out.
 */
export function bootGuest(command, options = {}) {
  let guest = bootOnce(command, options);
  // With several CPUs, QEMU's emulation now and then panics a kernel while it patches its own code at boot.
  const bootAgain = (error) => {
    if (error.commandStarted) throw error;
    console.log('The guest died while booting. Booting again.');
    return (guest = bootOnce(command, options)).status;
  };
  return { status: guest.status.catch(bootAgain).catch(bootAgain), powerOff: () => guest.powerOff() };
}

function bootOnce(command, options) {
  const {
    kernel = '6.12',
    memory = 6144,
    cpus = Math.min(availableParallelism(), 4),
    timeout = 3600,
  } = options;
  const { directory = root, environment = {}, shares = [], cable, host = 1, onLine = console.log } = options;
  const { architecture, image, initrd, system, modules, node } = prepareKernel(kernel);
  const { emulator, kernelOptions } = MACHINES[architecture];
  const job = temporaryFolder();
  const settings = { modules, directory, node, address: guestAddress(host), mtu: guestMtu };
  writeJob(job, { command, environment, shares, settings });

  // Software emulation only: inside a virtual machine, /dev/kvm may exist and then hang the guest.
  const qemu = spawn('setpriv', [
    ...['--pdeathsig', 'KILL', ...emulator, '-accel', 'tcg'],
    ...['-smp', cpus, '-m', memory, '-nodefaults', '-display', 'none', '-no-reboot'],
    ...['-kernel', image, '-initrd', initrd, '-serial', `file:${join(job, 'console')}`],
    ...['-append', [...kernelOptions, ...KERNEL_OPTIONS].join(' ')],
    ...[
      '-device',
      'virtio-serial',
      '-chardev',
      'stdio,id=output',
      '-device',
      'virtserialport,chardev=output',
    ],
    ...networkArguments(cable, host),
    ...folderArguments('host', system, 'readonly=on', 'multidevs=remap'),
    ...folderArguments('job', job),
    ...shares.flatMap((folder, index) => folderArguments(`share${index}`, folder)),
  ]);
  createInterface({ input: qemu.stdout }).on('line', onLine);
  let complaints = '';
  qemu.stderr.on('data', (text) => (complaints += text));

  let poweredOff = false;
  async function awaitStatus() {
    let fate = 'died';
    const timer = setTimeout(() => {
      fate = `was stopped after ${timeout} s`;
      qemu.kill('SIGKILL');
    }, timeout * 1000);
    await once(qemu, 'close').finally(() => clearTimeout(timer));
    if (poweredOff) return null;
    const statusFile = join(job, 'status');
    if (fs.existsSync(statusFile)) return Number.parseInt(fs.readFileSync(statusFile, 'utf8'));
    const kernelLog = fs.readFileSync(join(job, 'console'), 'utf8').split('\n').slice(-60).join('\n');
    const commandStarted = fs.existsSync(join(job, 'started'));
    throw Object.assign(new Error(`The Linux ${kernel} guest ${fate}.\n${complaints}${kernelLog}`), {
      commandStarted,
    });
  }

  return {
    status: awaitStatus(),
    powerOff() {
      poweredOff = true;
      qemu.kill('SIGKILL');
    },
  };
}
