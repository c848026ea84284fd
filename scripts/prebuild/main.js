// Fills prebuilds/ for `npm pack`, from binding.gyp. With --remove, it takes the folder away again.
import fs from 'node:fs';
import { join } from 'node:path';
import { cacheFolder, cached, fingerprint } from '../cache.js';
import { command, root, run, temporaryFolder } from '../shell.js';
import { architectures, buildEnvironment, oldestLibraries } from './toolchain.js';

const prebuilds = join(root, 'prebuilds');
const sources = ['binding.gyp', 'native', 'node_modules/node-addon-api'];

function filesUnder(path) {
  if (!fs.statSync(join(root, path)).isDirectory()) return [path];
  const names = fs.readdirSync(join(root, path)).sort();
  return names.flatMap((name) => filesUnder(join(path, name)));
}

/** Builds in a copy, so that the clone's own build stays as it is. */
function build(architecture, destination) {
  console.error(`Building the addon for linux-${architecture}`);
  const folder = temporaryFolder();
  for (const path of sources) fs.cpSync(join(root, path), join(folder, path), { recursive: true });
  const nodeGyp = join(root, 'node_modules/node-gyp/bin/node-gyp.js');
  run(process.execPath, [nodeGyp, 'rebuild', '--jobs=max', `--arch=${architecture}`], {
    cwd: folder,
    env: buildEnvironment(architecture, folder),
  });
  const built = join(folder, 'build/Release');
  for (const name of fs.readdirSync(built).filter((each) => each.endsWith('.node'))) {
    fs.copyFileSync(join(built, name), join(destination, name));
  }
}

/** The binaries hold code from these projects' headers, whose licences ask that their notices go along. */
function notices() {
  const opening = (header) =>
    fs.readFileSync(join(oldestLibraries(), 'include', header), 'utf8').split('*/')[0];
  return [
    `node-addon-api\n\n${fs.readFileSync(join(root, 'node_modules/node-addon-api/LICENSE.md'), 'utf8')}`,
    `xxHash\n\n${opening('xxhash.h')}*/`,
    `rdma-core\n\n${opening('infiniband/verbs.h')}*/`,
  ].join('\n\n');
}

await command(() => {
  fs.rmSync(prebuilds, { recursive: true, force: true });
  if (process.argv.includes('--remove')) return;
  // pnpm runs `prepack` for a git URL too, and that install must need no cross compiler.
  if (!['pack', 'publish'].includes(process.env.npm_command)) {
    return console.error('Only "npm pack" and "npm publish" make prebuilt binaries.');
  }

  const inputs = [...sources, 'scripts/prebuild'].flatMap(filesUnder);
  const recipe = fingerprint(...inputs.flatMap((path) => [path, fs.readFileSync(join(root, path))]));
  for (const architecture of Object.keys(architectures)) {
    const name = `linux-${architecture}`;
    const binaries = cached(join(cacheFolder, 'prebuilds', recipe, name), (draft) =>
      build(architecture, draft),
    );
    fs.mkdirSync(join(prebuilds, name), { recursive: true });
    fs.cpSync(binaries, join(prebuilds, name), { recursive: true });
  }
  fs.writeFileSync(join(prebuilds, 'NOTICES.txt'), notices());
});
