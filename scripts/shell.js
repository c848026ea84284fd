import { spawnSync } from 'node:child_process';
import { mkdtempSync, rmSync } from 'node:fs';
import { constants, tmpdir } from 'node:os';
import { join, resolve } from 'node:path';

export const root = resolve(import.meta.dirname, '..');

// Debian keeps depmod, modprobe and tc off an ordinary user's PATH.
export const systemPath = `${process.env.PATH}:/usr/sbin:/sbin`;

/** Runs a program to its end and returns its standard output. A failure throws, with all that it printed. */
export function run(program, args, options = {}) {
  const { error, status, signal, stdout, stderr } = spawnSync(program, args, {
    cwd: root,
    encoding: 'utf8',
    maxBuffer: 2 ** 28,
    ...options,
    env: { ...process.env, PATH: systemPath, ...options.env },
  });
  if (status === 0) return stdout;
  const ending = error?.message ?? signal ?? `status ${status}`;
  throw new Error(`${[program, ...args].join(' ')} failed (${ending})\n${stdout ?? ''}${stderr ?? ''}`);
}

const temporaryFolders = [];
process.on('exit', () => {
  for (const folder of temporaryFolders) rmSync(folder, { recursive: true, force: true, maxRetries: 3 });
});

/** A new folder that is removed when the process exits. */
export function temporaryFolder() {
  const folder = mkdtempSync(join(tmpdir(), 'pindown-'));
  temporaryFolders.push(folder);
  return folder;
}

/** Runs a command's body: its result is the exit status, an error prints plainly, and a signal still cleans up. */
export async function command(body) {
  for (const signal of ['SIGINT', 'SIGTERM', 'SIGHUP']) {
    process.on(signal, () => process.exit(128 + constants.signals[signal]));
  }
  try {
    process.exitCode = (await body()) ?? 0;
  } catch (error) {
    console.error(error.message);
    process.exit(1);
  }
}
