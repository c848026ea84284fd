// The last release, built from git history. Run as a script, this builds it; a guest is too slow for that.
import fs from 'node:fs';
import { availableParallelism } from 'node:os';
import { join, resolve } from 'node:path';
import { pathToFileURL } from 'node:url';
import { localHeaders } from '../../scripts/node-headers.js';
import { root, run } from '../../scripts/shell.js';

const COMMIT = '8dd95ab';

/** The release's checkout. */
export const releasedRoot = join(root, 'test/build', COMMIT);
/** Its command line, as a script for Node. */
export const releasedCli = join(releasedRoot, 'dist/cli/main.js');
const stamp = join(releasedRoot, 'built');

export function buildReleased() {
  if (fs.existsSync(stamp)) return;
  console.log(`Building release ${COMMIT}`);
  fs.rmSync(releasedRoot, { recursive: true, force: true });
  fs.mkdirSync(releasedRoot, { recursive: true });
  const parts = ['binding.gyp', 'docs/examples', 'lib', 'native', 'package.json', 'scripts', 'tsconfig.json'];
  run('tar', ['-xC', releasedRoot], { input: run('git', ['archive', COMMIT, ...parts], { encoding: null }) });
  fs.symlinkSync('../../../node_modules', join(releasedRoot, 'node_modules'));
  const options = { cwd: releasedRoot, env: localHeaders(resolve(process.execPath, '../..')) };
  const nodeGyp = 'node_modules/node-gyp/bin/node-gyp.js';
  run(process.execPath, [nodeGyp, 'rebuild', `--jobs=${availableParallelism()}`], options);
  run(process.execPath, ['scripts/build.js'], options);
  fs.writeFileSync(stamp, '');
}

/** Resolves to what the release exports as `pindown`. */
export function importReleased() {
  return import(pathToFileURL(join(releasedRoot, 'dist/index.js')));
}

if (process.argv[1] === import.meta.filename) buildReleased();
