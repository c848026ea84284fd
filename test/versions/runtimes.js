// The Nodes that the package is tested on, besides the one that runs the tests.
import fs from 'node:fs';
import { join } from 'node:path';
import { cacheFolder, cached } from '../../scripts/cache.js';
import { condaPackages } from '../../scripts/conda.js';
import { installMissing } from '../../scripts/debian.js';
import { run, temporaryFolder } from '../../scripts/shell.js';

export const nodeMajors = [20, 22, 24, 26];

/** The folder that holds bin/node: the one in PINDOWN_NODE_22, say, or else conda-forge's. */
export function prefixOf(major) {
  return process.env[`PINDOWN_NODE_${major}`] || condaPackages([`nodejs=${major}`]);
}

/** Unpacks Debian 13's Node and libibverbs for arm64. Debian 12's Node is too old. apt's own state is left alone. */
function unpackArm64(tree) {
  const state = temporaryFolder();
  const targets = ['indextargets', '--format', '$(REPO_URI)', 'Origin: Debian', 'Label: Debian'];
  const [mirror] = run('apt-get', targets).split('\n');
  const keyring = '/usr/share/keyrings/debian-archive-keyring.gpg';
  fs.writeFileSync(join(state, 'sources.list'), `deb [signed-by=${keyring}] ${mirror} trixie main\n`);
  fs.writeFileSync(join(state, 'status'), '');
  for (const name of ['lists', 'archives']) fs.mkdirSync(join(state, name, 'partial'), { recursive: true });
  const settings = [
    ...[`Dir::Etc::SourceList=${state}/sources.list`, 'Dir::Etc::SourceParts=-', `Dir::Cache=${state}`],
    ...[`Dir::State::Lists=${state}/lists`, `Dir::State::Status=${state}/status`, 'Debug::NoLocking=true'],
    ...['APT::Architecture=arm64', 'APT::Architectures=arm64'],
  ].flatMap((setting) => ['--option', setting]);
  run('apt-get', [...settings, 'update']);
  const fetch = ['install', '--yes', '--download-only', '--no-install-recommends'];
  run('apt-get', [...settings, ...fetch, 'nodejs', 'libibverbs1']);
  for (const name of fs.readdirSync(join(state, 'archives')).filter((each) => each.endsWith('.deb'))) {
    run('dpkg', ['--extract', join(state, 'archives', name), tree]);
  }
  fs.symlinkSync('usr/lib', join(tree, 'lib'));
}

/** The command that runs an arm64 Node under qemu-user. */
export function arm64Node() {
  installMissing(['qemu-user']);
  const tree = cached(join(cacheFolder, 'node-arm64'), unpackArm64);
  return ['qemu-aarch64', '-L', tree, join(tree, 'usr/bin/node')];
}
