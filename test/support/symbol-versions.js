// Holds what a binary asks of the system's libraries to what the README promises.
import assert from 'node:assert/strict';
import { readFileSync } from 'node:fs';
import { join } from 'node:path';
import { root, run } from '../../scripts/shell.js';

/** The newest symbol version in each release of rdma-core that the README may name. */
const libibverbsVersions = { 28: '1.8' };

/** The newest version of each family that a binary may require. A family that is not here is not allowed. */
function claims() {
  const readme = readFileSync(join(root, 'README.md'), 'utf8').replaceAll(/\s+/g, ' ');
  const [, glibc] = /glibc ([\d.]+) or later and no libstdc\+\+/.exec(readme) ?? [];
  const [, rdmaCore] = /rdma-core (\d+) or later/.exec(readme) ?? [];
  assert.ok(glibc, 'The README should say "glibc N or later and no libstdc++".');
  assert.ok(libibverbsVersions[rdmaCore], 'The README should say "rdma-core N or later", for a known N.');
  // Systems with glibc 2.28 have the libgcc of GCC 8, whose newest version is 7.0.0.
  return { GLIBC: glibc, GCC: '7.0.0', IBVERBS: libibverbsVersions[rdmaCore] };
}

/** Checks the given families of symbols, which the binary must use, or by default all that it does use. */
export function assertWithinClaims(binary, families) {
  const newest = claims();
  const required = [
    ...run('readelf', ['--dyn-syms', '--wide', binary]).matchAll(/ UND (\w+)@([A-Z]+)_(\S+)/g),
  ];
  const checked = required.filter(([, , family]) => families?.includes(family) ?? true);
  assert.notDeepEqual(checked, []);
  const isAllowed = ([, , family, version]) =>
    family in newest && version.localeCompare(newest[family], 'en', { numeric: true }) <= 0;
  assert.deepEqual(
    checked.filter((symbol) => !isAllowed(symbol)).map(([text]) => text),
    [],
  );
}
