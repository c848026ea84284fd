// That the benchmark still runs. Its figures mean nothing beside other tests.
import assert from 'node:assert/strict';
import { readFileSync } from 'node:fs';
import { join } from 'node:path';
import { test } from 'node:test';
import { run, temporaryFolder } from '../../scripts/shell.js';

const bench = (...args) =>
  run(process.execPath, ['test/bench/main.js', '--skip-set-up', '--unpinned', '--rounds', '1', ...args]);

test('a row brings its reference, and is shown as a ratio to it', () => {
  const json = join(temporaryFolder(), 'samples.json');
  const report = bench('bandwidth', '--sizes', '64K', '--rows', '^pindown$', '--json', json);
  const [{ rows }] = JSON.parse(readFileSync(json, 'utf8')).tables;
  assert.deepEqual(
    rows.map(({ name }) => name),
    ['pindown', 'checksum'],
  );
  const [own, bare] = rows.map(({ samples }) => samples[0][65536]);
  assert.equal(Number(/÷ checksum +(\S+)/.exec(report)[1]), Number((own / bare).toPrecision(3)));
});

test('a row that fails says why, and fails the run', () => {
  assert.throws(
    () => bench('sharing', '--context', '{"poll":"never"}'),
    /status 1.*"pindown" failed in sharing.*"poll" must be/s,
  );
});
