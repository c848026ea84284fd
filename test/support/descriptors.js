// Runs a process out of file descriptors.
import assert from 'node:assert/strict';
import { execFileSync } from 'node:child_process';
import { closeSync, openSync } from 'node:fs';

/** Lowers this process's limit for good, and opens files until one is refused. Returns the function that closes them. */
export function exhaustDescriptors() {
  execFileSync('prlimit', [`--pid=${process.pid}`, '--nofile=128:']);
  const opened = [];
  assert.throws(
    () => {
      for (;;) opened.push(openSync('/dev/null'));
    },
    { code: 'EMFILE' },
  );
  return () => opened.splice(0).forEach((descriptor) => closeSync(descriptor));
}
