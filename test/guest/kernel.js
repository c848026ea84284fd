// Fetches one of Debian's kernels into the user's cache, without installing it, and gives it an initramfs.
import fs from 'node:fs';
import { basename, join } from 'node:path';
import { cacheFolder, cached, fingerprint } from '../../scripts/cache.js';
import { hasApt, updatePackageLists } from '../../scripts/debian.js';
import { run } from '../../scripts/shell.js';

const metapackages = { 6.1: 'linux-image-amd64', 6.12: 'linux-image-6.12-amd64' };
export const kernels = Object.keys(metapackages);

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

function buildInitramfs(tree, folder) {
  const contents = join(folder, 'contents');
  for (const name of ['bin', 'dev', 'modules']) fs.mkdirSync(join(contents, name), { recursive: true });
  fs.copyFileSync('/bin/busybox', join(contents, 'bin/busybox'));
  fs.writeFileSync(join(contents, 'init'), init, { mode: 0o755 });

  const plan = run('modprobe', ['-d', tree, '-S', versionIn(tree), '--show-depends', '-a', ...bootModules]);
  const modules = new Set(plan.match(/(?<=^insmod ).*\.ko(\.xz)?/gm));
  [...modules].forEach((module, order) => {
    const name = `${String(order).padStart(3, '0')}-${basename(module, '.xz')}`;
    fs.writeFileSync(join(contents, 'modules', name), run('xz', ['-dcf', module], { encoding: 'buffer' }));
  });
  run('sh', ['-c', 'find . | cpio --quiet -o -H newc >../initrd'], { cwd: contents });
  fs.rmSync(contents, { recursive: true });
}

export function prepareKernel(series) {
  if (!kernels.includes(series)) throw new Error(`No kernel ${series}. Choose ${kernels.join(' or ')}.`);
  if (!hasApt || process.arch !== 'x64') {
    throw new Error(
      'This needs an RDMA device or a guest, and guests boot only on Debian 12 for amd64. ' +
        'For a software device: sudo rdma link add rxe0 type rxe netdev INTERFACE',
    );
  }
  const tree = cached(join(cacheFolder, `linux-${series}`), (draft) => unpack(series, draft));
  const recipe = fingerprint(init, bootModules.join());
  const initramfs = cached(join(tree, `initramfs-${recipe}`), (draft) => buildInitramfs(tree, draft));
  return {
    image: join(tree, 'boot', `vmlinuz-${versionIn(tree)}`),
    initrd: join(initramfs, 'initrd'),
    modules: join(tree, 'lib/modules'),
  };
}
