import assert from 'node:assert/strict';
import fs from 'node:fs';
import { join } from 'node:path';
import { describe, test } from 'node:test';
import { assertStatus, isInMidFile, MiB, run, start, workspace, writeFiles } from '../support/cli.js';
import { pattern } from '../support/pattern.js';

/** Runs `script`, in which "$@" is the command, in a folder that holds `file`. */
async function inFolder(t, script, args) {
  const { root } = workspace(t);
  writeFiles(root, { file: pattern(200_000) });
  const outcome = await run(t, ['sync', ...args], { prefix: ['bash', '-c', script, 'bash'], cwd: root });
  return { ...outcome, at: (name) => join(root, name) };
}

/** Gives the command a pair of datagram sockets, a kind that Node's own streams ignore, and prints what it sent. */
const OVER_DATAGRAMS = `python3 -c '
import socket, subprocess, sys
ours, theirs = socket.socketpair(type=socket.SOCK_DGRAM)
ours.send(b"datagram"); ours.send(b"")
subprocess.run(sys.argv[1:], stdin=theirs, stdout=theirs, check=True)
print(ours.recv(100, socket.MSG_DONTWAIT).decode())' "$@"`;

describe('a pipe', { concurrency: 2 }, () => {
  for (const [name, script, args, message] of [
    [
      'output that is cut short by a full disk',
      'trap "" XFSZ; ulimit -f 64; "$@" >out',
      ['file', '-'],
      /EFBIG/,
    ],
    ['a closed standard output', '"$@" >&-', ['file', '-'], /Standard output is closed/],
    ['a closed standard input', '"$@" <&-', ['-', 'file'], /Standard input is closed/],
    ['an input that cannot be read', '"$@" 0>out', ['-', 'file'], /EBADF/],
    ['a link to standard output', 'ln -s /proc/self/fd/1 link; "$@" >out', ['file', 'link'], /use "-"/],
  ]) {
    test(`${name} is a failure`, async (t) => {
      const outcome = await inFolder(t, script, args);
      assertStatus(outcome, 1);
      assert.match(outcome.stderr, message);
      assert.ok(fs.readFileSync(outcome.at('file')).equals(pattern(200_000)));
    });
  }

  test('takes flags that mean nothing to it', async (t) => {
    // Root's files have no owner's name to send.
    const script =
      'chown 1:1 file 2>/dev/null; set -o pipefail; "$@" -a file - | "$@" --remove-source-files - out';
    const outcome = await inFolder(t, script, []);
    assertStatus(outcome, 0);
    assert.ok(fs.readFileSync(outcome.at('out')).equals(pattern(200_000)));
  });

  test('may be a file, /dev/null or a socket of any kind', async (t) => {
    const outcome = await inFolder(t, '"$@" file - >/dev/null && "$@" - - <file >out', []);
    assertStatus(outcome, 0);
    assert.ok(fs.readFileSync(outcome.at('out')).equals(pattern(200_000)));
    assert.equal((await inFolder(t, OVER_DATAGRAMS, ['-', '-'])).stdout, 'datagram\n');
  });

  test('that ends just before a signal does not replace a good file', async (t) => {
    const { destination } = workspace(t);
    writeFiles(destination, { archive: 'good' });
    // The signal is raised from within, so that no stall of this test can make it late.
    const preload = `process.stdin.on('end', () => setTimeout(() => process.kill(process.pid, 'SIGTERM'), 100))`;
    const env = { NODE_OPTIONS: `--import="data:text/javascript,${encodeURIComponent(preload)}"` };
    const copy = start(t, ['sync', '-', join(destination, 'archive')], { env });
    copy.child.stdin.write(pattern(3 * MiB));
    await copy.until(() => isInMidFile(destination));
    copy.child.stdin.end();
    assertStatus(await copy.exited, 143);
    assert.equal(fs.readFileSync(join(destination, 'archive'), 'utf8'), 'good');
  });
});
