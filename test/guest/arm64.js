// npm run test:arm64 [KERNEL...]: installs the tarball that `npm pack` makes, and uses it on soft-RoCE in arm64 guests.
import fs from 'node:fs';
import { join } from 'node:path';
import { installMissing } from '../../scripts/debian.js';
import { ensureSetUp } from '../../scripts/ensure-set-up.js';
import { command, root } from '../../scripts/shell.js';
import { install, packRelease } from '../support/packaging.js';
import { bootGuest } from './guest.js';
import { arm64Kernels } from './kernel.js';

await command(async () => {
  const kernels = process.argv.length > 2 ? process.argv.slice(2) : arm64Kernels;
  if (!kernels.every((kernel) => arm64Kernels.includes(kernel)))
    throw new Error(`Usage: npm run test:arm64 -- [${arm64Kernels.join('|')}]...`);
  ensureSetUp('guest');
  installMissing(['qemu-system-arm']);
  const directory = await install((await packRelease()).tarball, { flags: ['--ignore-scripts'] });
  fs.writeFileSync(join(directory, 'package.json'), '{ "type": "module" }');
  fs.cpSync(join(root, 'scripts/demo'), directory, { recursive: true });
  fs.copyFileSync(join(import.meta.dirname, 'fixtures/on-arm64.js'), join(directory, 'on-arm64.js'));
  for (const kernel of kernels) {
    console.log(`== ${kernel}`);
    const options = { kernel, directory, shares: [directory], memory: 2048, timeout: 1800 };
    if ((await bootGuest(['node', 'on-arm64.js'], options).status) !== 0) return 1;
  }
});
