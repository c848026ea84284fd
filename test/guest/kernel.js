// Fetches one of Debian's kernels into the user's cache, without installing it, and gives it an initramfs.
import fs from 'node:fs';
import { basename, join } from 'node:path';
import { cacheFolder, cached, fingerprint } from '../../scripts/cache.js';
import { hasApt, updatePackageLists } from '../../scripts/debian.js';
import { run } from '../../scripts/shell.js';
import { debian13 } from './debian-13.js';

const metapackages = { 6.1: 'linux-image-amd64', 6.12: 'linux-image-6.12-amd64' };
export const kernels = Object.keys(metapackages);

/** Debian 13's kernels, with pages of 4 and 16 KiB. Each comes with a whole system, since the host's programs cannot run on it. */
export const arm64Kernels = ['arm64', 'arm64-16k'];
const arm64System = [
  ...['bash', 'busybox-static', 'coreutils', 'dash', 'diffutils', 'iproute2', 'mount', 'util-linux'],
  ...['nodejs', 'libibverbs1', 'ibverbs-providers'],
];

const init = fs.readFileSync(join(import.meta.dirname, 'init.sh'));
const bootModules = [
  ...['virtio_pci', 'virtio_console', 'virtio_net', '9p', '9pnet_virtio', 'overlay'],
  ...['crc32_generic', 'dummy', 'sch_netem', 'rdma_rxe', 'rdma_ucm'],
];

function download(series, folder) {
  const dependencies = run('sh', ['-c', `apt-cache depends ${metapackages[series]} || true`]);
  const name = /Depends: (linux-image-\S+)/.exec(dependencies)?.[1];
  if (!name?.startsWith(`linux-image-${series}.`)) {
    throw new Error(
      `apt offers no Linux ${series}. Guests need Debian 12, with the bookworm-security suite among apt's sources.`,
    );
  }
  console.log(`Unpacking ${name} into ${cacheFolder}`);
  run('apt-get', ['-qq', 'download', name], { cwd: folder });
}

const versionIn = (tree) => fs.readdirSync(join(tree, 'lib/modules'))[0];

function unpack(series, tree) {
  try {
    download(series, tree);
  } catch {
    // Debian withdraws superseded kernels, so old lists name a file that is gone.
    updatePackageLists();
    download(series, tree);
  }
  const archive = join(tree, fs.readdirSync(tree)[0]);
  run('dpkg', ['--extract', archive, tree]);
  fs.rmSync(archive);
  if (!fs.existsSync(join(tree, 'lib'))) fs.symlinkSync('usr/lib', join(tree, 'lib'));
  run('depmod', ['--basedir', tree, versionIn(tree)]);
}

function buildInitramfs({ tree, version, busybox }, folder) {
  const contents = join(folder, 'contents');
  for (const name of ['bin', 'dev', 'modules']) fs.mkdirSync(join(contents, name), { recursive: true });
  fs.copyFileSync(busybox, join(contents, 'bin/busybox'));
  fs.writeFileSync(join(contents, 'init'), init, { mode: 0o755 });

  const plan = run('modprobe', ['-d', tree, '-S', version, '--show-depends', '-a', ...bootModules]);
  const modules = new Set(plan.match(/(?<=^insmod ).*\.ko(\.xz)?/gm));
  [...modules].forEach((module, order) => {
    const name = `${String(order).padStart(3, '0')}-${basename(module, '.xz')}`;
    fs.writeFileSync(join(contents, 'modules', name), run('xz', ['-dcf', module], { encoding: 'buffer' }));
  });
  run('sh', ['-c', 'find . | cpio --quiet -o -H newc >../initrd'], { cwd: contents });
  fs.rmSync(contents, { recursive: true });
}

function bootFiles(kernel) {
  const { tree, version } = kernel;
  const recipe = fingerprint(init, bootModules.join());
  const initramfs = cached(join(tree, `initramfs-${recipe}`), (draft) => buildInitramfs(kernel, draft));
  return { image: join(tree, 'boot', `vmlinuz-${version}`), initrd: join(initramfs, 'initrd') };
}

function prepareArm64(name) {
  const tree = debian13('arm64', [...arm64System, `linux-image-${name}`]);
  const version = versionIn(tree);
  if (!fs.existsSync(join(tree, 'lib/modules', version, 'modules.dep')))
    run('depmod', ['--basedir', tree, version]);
  const files = bootFiles({ tree, version, busybox: join(tree, 'bin/busybox') });
  return { ...files, architecture: 'arm64', system: tree, modules: '/lib/modules', node: '/usr/bin/node' };
}

/** `system` is the folder that a guest has as its root, and `modules` and `node` are paths within it. */
export function prepareKernel(series) {
  if (arm64Kernels.includes(series)) return prepareArm64(series);
  if (!kernels.includes(series)) throw new Error(`No kernel ${series}. Choose ${kernels.join(' or ')}.`);
  if (!hasApt || process.arch !== 'x64') {
    throw new Error(
      'This needs an RDMA device or a guest, and guests boot only on Debian 12 for amd64. ' +
        'For a software device: sudo rdma link add rxe0 type rxe netdev INTERFACE',
    );
  }
  const tree = cached(join(cacheFolder, `linux-${series}`), (draft) => unpack(series, draft));
  const files = bootFiles({ tree, version: versionIn(tree), busybox: '/bin/busybox' });
  return {
    ...files,
    architecture: 'x64',
    system: '/',
    modules: join(tree, 'lib/modules'),
    node: process.execPath,
  };
}
