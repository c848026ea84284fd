// Runs the pindown command as an operator would.
import assert from 'node:assert/strict';
import { execFileSync, spawn } from 'node:child_process';
import { once } from 'node:events';
import {
  chmodSync,
  mkdirSync,
  mkdtempSync,
  readdirSync,
  statSync,
  truncateSync,
  writeFileSync,
} from 'node:fs';
import { tmpdir } from 'node:os';
import { dirname, join } from 'node:path';
import { setTimeout as sleep } from 'node:timers/promises';
import { fileURLToPath } from 'node:url';
import { pattern } from './pattern.js';

export const MiB = 2 ** 20;
export const secret = 'a secret for tests';
export const pindownCommand = [
  process.execPath,
  fileURLToPath(new URL('../../dist/cli/pindown.cjs', import.meta.url)),
];

/** `prefix` is a command to run it under, and `command` another build of it. It is killed after the test `t`, if it is still running. */
export function start(t, args, { prefix = [], command = pindownCommand, env, cwd } = {}) {
  const [program, ...rest] = [...prefix, ...command, ...args.map(String)];
  const child = spawn(program, rest, { cwd, env: { ...process.env, PINDOWN_SECRET: secret, ...env } });
  const output = { stdout: '', stderr: '' };
  for (const name of Object.keys(output)) {
    child[name].setEncoding('utf8').on('data', (text) => (output[name] += text));
  }
  let ended = false;
  const exited = once(child, 'close').then(([status, signal]) => {
    ended = true;
    return { status, signal, ...output };
  });
  const kill = (signal) => (child.kill(signal), exited);
  t.after(() => kill('SIGKILL'));
  /** Resolves to the first true result of `condition`, and rejects if the command ends first. */
  async function until(condition) {
    for (; ; await sleep(10)) {
      const result = condition(output);
      if (result) return result;
      assert.ok(!ended, `pindown ${args[0]} ended early:\n${output.stdout}${output.stderr}`);
    }
  }
  return { child, exited, kill, until };
}

export const run = (t, args, options) => start(t, args, options).exited;

/** Starts a listening command on a free port, and waits until it is ready. */
export async function listen(t, args, { host = '127.0.0.1', ...options } = {}) {
  const server = start(t, [...args, '--host', host, '--port', 0], options);
  const [, target, port] = await server.until(({ stdout, stderr }) =>
    /Listening on (\S+:(\d+))\./.exec(stdout + stderr),
  );
  return { ...server, target, port: Number(port) };
}

/** Options for `start`. Without its capabilities, root is bound by modes like any owner. */
export const unprivileged = {
  prefix: process.getuid() === 0 ? ['setpriv', '--bounding-set=-all', '--inh-caps=-all'] : [],
};

export function assertStatus({ status, signal, stdout, stderr }, expected) {
  assert.equal(
    status ?? signal,
    expected,
    `ended with ${status ?? signal}, not ${expected}:\n${stdout}${stderr}`,
  );
}

/** A folder that any user may write, holding an empty `source` and `destination`. */
export function workspace(t) {
  const root = mkdtempSync(join(tmpdir(), 'pindown-'));
  t.after(() => execFileSync('sh', ['-c', 'chmod -R u+rwx "$0"; rm -rf "$0"', root]));
  const [source, destination] = [join(root, 'source'), join(root, 'destination')];
  for (const folder of [root, source, destination]) {
    mkdirSync(folder, { recursive: true });
    chmodSync(folder, 0o777);
  }
  return { root, source, destination };
}

export function writeFiles(folder, files) {
  for (const [path, content] of Object.entries(files)) {
    mkdirSync(dirname(join(folder, path)), { recursive: true });
    writeFileSync(join(folder, path), content);
  }
}

export function writeSmallFiles(folder, count) {
  const entry = (_, index) => [`${index % 20}/${index}`, pattern((index * 37) % 5000, index)];
  writeFiles(folder, Object.fromEntries(Array.from({ length: count }, entry)));
}

/** A sparse file too long for any test to finish copying, so that a fault is sure to strike in mid-file. */
export function writeEndlessFile(path) {
  writeFileSync(path, pattern(3 * MiB));
  truncateSync(path, 2 ** 40);
}

export const temporaryFiles = (folder) =>
  readdirSync(folder, { recursive: true }).filter((path) => path.includes('.pindown-'));

export function isInMidFile(folder) {
  const sizeOf = (path) => statSync(join(folder, path), { throwIfNoEntry: false })?.size;
  return temporaryFiles(folder).some((path) => sizeOf(path) >= MiB);
}

/** Compares content by `diff -r`, then types, modes, times to the microsecond and link targets by `find`. */
export function assertSameTree(expected, actual) {
  execFileSync('diff', ['-r', '--no-dereference', expected, actual]);
  const describe = (cwd) =>
    execFileSync('find', ['.', '-printf', '%p %y %m %l %T@\\0'], { cwd, encoding: 'latin1' })
      .split('\0')
      .map((line) => line.replace(/(\.\d{6})\d*$/, '$1'))
      .sort();
  assert.deepEqual(describe(actual), describe(expected));
}

/** One `receive --once` and one `send`, both with --json. Resolves to their outcomes, each with its `summary`. */
export async function copy(t, paths, destination, { flags = [], receiverFlags = [], sender, receiver } = {}) {
  const server = await listen(
    t,
    ['receive', destination, '--once', '--json', ...flags, ...receiverFlags],
    receiver,
  );
  const sent = await run(t, ['send', '--json', ...flags, server.target, ...paths], sender);
  assert.ok(sent.stdout.includes('"peer"'), `the sender did not connect:\n${sent.stderr}`);
  return [sent, await server.exited].map((outcome) => ({ ...outcome, summary: JSON.parse(outcome.stdout) }));
}
