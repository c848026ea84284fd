import assert from 'node:assert/strict';
import { execFileSync } from 'node:child_process';
import { test } from 'node:test';

// Opening process.stdin makes a pipe non-blocking, and a program's own reads of it then fail with EAGAIN.
test('importing leaves standard input as it was', () => {
  const program = `
    const { readFileSync } = require('node:fs');
    const flags = () => readFileSync('/proc/self/fdinfo/0', 'utf8').match(/flags:\\s*(\\d+)/)[1];
    const seen = [flags()];
    Promise.all([import('pindown'), import('pindown/verbs')]).then(() => {
      seen.push(flags());
      process.stdin;
      console.log(...seen, flags());
    });`;
  const output = execFileSync(process.execPath, ['-e', program], { input: '', encoding: 'utf8' });
  const [before, imported, opened] = output.trim().split(' ');
  assert.equal(imported, before);
  assert.notEqual(opened, before);
});
