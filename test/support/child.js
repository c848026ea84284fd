// Runs a script in a child process. The script talks back through parent.js.
import assert from 'node:assert/strict';
import { spawn } from 'node:child_process';
import { once } from 'node:events';
import { fileURLToPath } from 'node:url';
import { faultLibrary } from '../faults/paths.js';
import { modelLibrary } from '../model/paths.js';
import { inbox } from './inbox.js';

const nobody = 65534;

/**
 * A command prefix that makes `memlock` bytes binding. Root ignores the limit, so root is dropped. On the model,
 * peers must reach into each other's memory, so only the capability is.
 */
export function underMemlock(memlock, onModel = false) {
  const dropCapability = ['setpriv', '--bounding-set=-ipc_lock', '--inh-caps=-all'];
  const dropRoot = ['setpriv', `--reuid=${nobody}`, `--regid=${nobody}`, '--clear-groups', '--inh-caps=-all'];
  return [
    'prlimit',
    `--memlock=${memlock}`,
    ...(process.getuid() === 0 ? (onModel ? dropCapability : dropRoot) : []),
  ];
}

/** `script` is a path or a file URL. `memlock` is bytes, or 'SOFT:HARD'; `faults` preloads the fault library. */
export function startChild(script, { args = [], memlock, faults = false, nodeFlags = [], env, cwd } = {}) {
  // The child of a process on the model is on the model too.
  const onModel = Boolean({ ...process.env, ...env }.MODEL_FABRIC);
  const libraries = [faults && faultLibrary, onModel && modelLibrary].filter(Boolean);
  const [program, ...programArguments] = [
    ...(memlock === undefined ? [] : underMemlock(memlock, onModel)),
    ...[process.execPath, '--expose-gc', ...nodeFlags],
    script instanceof URL ? fileURLToPath(script) : script,
    ...args.map(String),
  ];
  const child = spawn(program, programArguments, {
    cwd,
    env: { ...process.env, LD_PRELOAD: libraries.join(':') || undefined, ...env },
    stdio: ['ignore', 'pipe', 'pipe', 'ipc'],
    serialization: 'advanced',
  });

  const output = { stdout: '', stderr: '' };
  for (const name of Object.keys(output)) {
    child[name].setEncoding('utf8').on('data', (text) => (output[name] += text));
  }
  const exited = once(child, 'close').then(([status, signal]) => ({ status, signal, ...output }));
  const describe = ({ status, signal, stdout, stderr }) =>
    `${script} ended with ${signal ?? `status ${status}`}\n${stdout}${stderr}`;

  return {
    pid: child.pid,
    /** Resolves to `{ status, signal, stdout, stderr }`. */
    exited,
    send: (message) => void child.send(message),
    /** The child's next message. Rejects, with the child's output, if it ends first. */
    receive: inbox(
      child,
      exited.then((outcome) => new Error(describe(outcome))),
    ),
    kill(signal = 'SIGKILL') {
      child.kill(signal);
      return exited;
    },
    /** Asserts that the child exits by itself, with status 0 and nothing on its standard error. */
    async succeeded() {
      const outcome = await exited;
      assert.ok(outcome.status === 0 && outcome.stderr === '', describe(outcome));
      return outcome;
    },
  };
}
