// Runs `pindown sync`, and looks at what it did.
import { createHash } from 'node:crypto';
import fs from 'node:fs';
import { setTimeout as sleep } from 'node:timers/promises';
import { start } from './cli.js';
import { remoteCommand } from './sshd.js';

/** A remote shell that runs the command here, whatever the host. It is much quicker to start than ssh. */
export const localShell = `sh -c 'shift; exec sh -c "exec $*"' sh`;

/** Flags that make `far:` this host, over TCP. The far end gets the variables `env`. */
export const overTcp = (env, rsh = localShell) => [
  ...['--transport', 'tcp', '-e', rsh],
  ...['--remote-command', remoteCommand(env)],
];

/** Like `start`, with --json. The outcome has its `summary`. */
export function startSync(t, args, options) {
  const started = start(t, ['sync', '--json', ...args], options);
  const summarize = (outcome) => ({ ...outcome, summary: outcome.stdout && JSON.parse(outcome.stdout) });
  return { ...started, exited: started.exited.then(summarize) };
}

export const sync = (t, args, options) => startSync(t, args, options).exited;

/** A line for everything below `folder`: path, type, mode, content, and the time unless it is recent. */
export function describeTree(folder, prefix = '') {
  return fs
    .readdirSync(Buffer.from(`${folder}/${prefix}`, 'latin1'), 'latin1')
    .sort()
    .flatMap((name) => {
      const path = Buffer.from(`${folder}/${prefix}${name}`, 'latin1');
      const stats = fs.lstatSync(path, { bigint: true });
      const time = Date.now() - Number(stats.mtimeMs) < 3600e3 ? 'recent' : stats.mtimeNs / 1000n;
      const line = `${JSON.stringify(prefix + name)} ${stats.mode.toString(8)} ${time}`;
      if (stats.isDirectory()) return [line, ...describeTree(folder, `${prefix}${name}/`)];
      if (stats.isSymbolicLink()) return `${line} -> ${fs.readlinkSync(path, 'latin1')}`;
      return stats.isFile()
        ? `${line} ${createHash('md5').update(fs.readFileSync(path)).digest('hex')}`
        : line;
    });
}

/** The live processes that a test marked with the variable PINDOWN_TEST_MARK, as `{ pid, command }`. */
export function markedProcesses(mark) {
  return fs
    .readdirSync('/proc')
    .filter(Number)
    .flatMap((pid) => {
      try {
        const variables = fs.readFileSync(`/proc/${pid}/environ`, 'latin1').split('\0');
        if (!variables.includes(`PINDOWN_TEST_MARK=${mark}`)) return [];
        return { pid: Number(pid), command: fs.readFileSync(`/proc/${pid}/cmdline`, 'latin1').split('\0') };
      } catch {
        return [];
      }
    });
}

/** The pid of the marked far end. */
export const farEndOf = (mark) =>
  markedProcesses(mark).find(({ command }) => command.includes('--far-end'))?.pid;

export async function untilNoProcess(mark) {
  while (markedProcesses(mark).length > 0) await sleep(20);
}
