// Unpacks packages of Debian 13 into the user's cache. Debian 12's Node is too old, and it has no FIPS module.
// apt's own state is left alone.
import fs from 'node:fs';
import { join } from 'node:path';
import { cacheFolder, cached, fingerprint } from '../../scripts/cache.js';
import { run, temporaryFolder } from '../../scripts/shell.js';

function unpack(architecture, packages, tree) {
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
    ...[`APT::Architecture=${architecture}`, `APT::Architectures=${architecture}`],
  ].flatMap((setting) => ['--option', setting]);
  run('apt-get', [...settings, 'update']);
  const fetch = ['install', '--yes', '--download-only', '--no-install-recommends'];
  run('apt-get', [...settings, ...fetch, ...packages]);
  for (const name of fs.readdirSync(join(state, 'archives')).filter((each) => each.endsWith('.deb'))) {
    run('dpkg', ['--extract', join(state, 'archives', name), tree]);
  }
  for (const name of ['bin', 'lib', 'sbin']) {
    if (!fs.existsSync(join(tree, name))) fs.symlinkSync(`usr/${name}`, join(tree, name));
  }
}

/** A folder with these packages and all that they depend on. */
export function debian13(architecture, packages) {
  return cached(join(cacheFolder, `${architecture}-${fingerprint(packages.join())}`), (tree) =>
    unpack(architecture, packages, tree),
  );
}
