import fs from 'node:fs';
import { join } from 'node:path';
import { cacheFolder, fingerprint } from './cache.js';
import { run } from './shell.js';

/** Installs conda-forge packages into a folder of the cache, once, and returns that folder. */
export function condaPackages(packages, platform = 'linux-64') {
  const prefix = join(cacheFolder, `conda-${fingerprint(platform, packages.join())}`);
  // The packages record their folder's path, so it cannot be filled elsewhere and then renamed.
  const complete = join(prefix, '.complete');
  if (fs.existsSync(complete)) return prefix;
  try {
    run('micromamba', ['--version']);
  } catch (cause) {
    throw new Error(`Put micromamba on the PATH. It fetches these from conda-forge: ${packages.join(' ')}`, {
      cause,
    });
  }
  console.error(`Fetching ${packages.join(' ')} into ${prefix}`);
  fs.rmSync(prefix, { recursive: true, force: true });
  const source = ['--override-channels', '--channel', 'conda-forge', '--platform', platform];
  // micromamba cannot tell the glibc of another platform.
  const env = platform === 'linux-64' ? {} : { CONDA_OVERRIDE_GLIBC: '2.28' };
  run('micromamba', ['create', '--yes', '--prefix', prefix, ...source, ...packages], { env });
  fs.writeFileSync(complete, '');
  return prefix;
}
