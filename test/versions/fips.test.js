// Node 26 in strict FIPS mode, with Debian 13's build of OpenSSL's FIPS module.
import assert from 'node:assert/strict';
import { writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { test } from 'node:test';
import { run, temporaryFolder } from '../../scripts/shell.js';
import { debian13 } from '../guest/debian-13.js';
import { prefixOf } from './runtimes.js';

test('strict FIPS mode connects and seals, with any kind of secret', () => {
  const [bin, folder] = [join(prefixOf(26), 'bin'), temporaryFolder()];
  const modules = join(debian13('amd64', ['openssl-provider-fips']), 'usr/lib/x86_64-linux-gnu/ossl-modules');
  const [module, config] = [join(folder, 'module.cnf'), join(folder, 'openssl.cnf')];
  run(join(bin, 'openssl'), [
    'fipsinstall',
    '-pedantic',
    '-module',
    join(modules, 'fips.so'),
    '-out',
    module,
  ]);
  const sections =
    '[init]\nproviders = providers\n[providers]\nfips = fips_sect\nbase = base\n[base]\nactivate = 1\n';
  writeFileSync(config, `nodejs_conf = init\n.include ${module}\n${sections}`);

  const node = [join(bin, 'node'), `--openssl-config=${config}`, '--force-fips=strict'];
  const options = { env: { OPENSSL_MODULES: modules } };
  const output = run(
    process.execPath,
    ['test/model/main.js', ...node, 'test/versions/fixtures/fips.mjs'],
    options,
  );
  assert.equal(output, 'sealed\n'.repeat(3));
});
