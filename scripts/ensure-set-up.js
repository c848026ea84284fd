import { root, run } from './shell.js';

/** Runs the set-up with these sets of Debian packages. The lock lets two commands start in one clone at once. */
export function ensureSetUp(...packageSets) {
  run('flock', [root, process.execPath, 'scripts/set-up.js', ...packageSets], { stdio: 'inherit' });
}
