import { existsSync } from 'node:fs';
import { run } from './shell.js';

export const packageSets = {
  build: ['g++', 'make', 'python3', 'libibverbs-dev', 'ibverbs-providers', 'libxxhash-dev'],
  guest: ['qemu-system-x86', 'busybox-static', 'kmod', 'cpio', 'xz-utils', 'iproute2'],
  test: [
    ...['git', 'iproute2', 'ibverbs-utils', 'criu', 'rsync', 'openssh-client', 'openssh-server', 'tcsh'],
    ...['mpich', 'openmpi-bin', 'slurmctld', 'slurmd', 'slurm-client', 'munge'],
    // Slurm loads libpmix by a name that only this package has.
    'libpmix-dev',
  ],
  bench: ['perftest'],
  lint: ['clang-format', 'clang-tidy'],
};

export const hasApt = existsSync('/usr/bin/apt-get');

function runAsRoot(...args) {
  const command = ['env', 'DEBIAN_FRONTEND=noninteractive', ...args];
  if (process.getuid() !== 0) command.unshift('sudo');
  run(command[0], command.slice(1), { stdio: ['inherit', 'pipe', 'inherit'] });
}

export function updatePackageLists() {
  runAsRoot('apt-get', 'update', '-qq');
}

export function installMissing(packages) {
  if (!hasApt) {
    console.log(`This system has no apt. Assuming that it has its equivalents of: ${packages.join(' ')}`);
    return;
  }
  const known = run('dpkg-query', ['--show', '--showformat', '${Package} ${db:Status-Status}\n']).split('\n');
  const missing = [...new Set(packages)].filter((name) => !known.includes(`${name} installed`));
  if (missing.length === 0) return;
  console.log(`Installing Debian packages: ${missing.join(' ')}`);
  updatePackageLists();
  runAsRoot('apt-get', 'install', '-y', '-qq', '--no-install-recommends', ...missing);
}
