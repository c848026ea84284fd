import assert from 'node:assert/strict';
import { spawnSync } from 'node:child_process';
import { test } from 'node:test';

test('received data has the type of the memory that it is in, and needs no cast', () => {
  const options = '--strict --noEmit --skipLibCheck --target esnext --module nodenext --types node'.split(
    ' ',
  );
  const tsc = ['node_modules/typescript/bin/tsc', ...options, 'test/api/fixtures/typed-user.mts'];
  const { status, stdout } = spawnSync(process.execPath, tsc, { encoding: 'utf8' });
  assert.equal(status, 0, stdout);
});
