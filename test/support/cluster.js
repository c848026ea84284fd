// Pretend hosts on this machine, for real launchers. They have a network of their own with only loopback in it, because
// launchers listen on every address. They have their own processes too, so that ending one process ends them all.
import assert from 'node:assert/strict';
import { spawn } from 'node:child_process';
import { once } from 'node:events';
import { mkdirSync, writeFileSync } from 'node:fs';
import { userInfo } from 'node:os';
import { join } from 'node:path';
import { systemPath, temporaryFolder } from '../../scripts/shell.js';

const { uid, gid } = userInfo();
const NAMESPACES = ['--net', '--mount', '--pid'];

/** Resolves to a cluster whose hosts are node1, node2 and so on. They share this machine's files, and one new home. */
export async function startCluster(count = 3) {
  const folder = temporaryFolder();
  const hosts = Array.from({ length: count }, (_, index) => `node${index + 1}`);
  const home = join(folder, 'home');
  mkdirSync(home);
  const names = ['localhost', ...hosts].map((name, index) => `127.0.0.${index + 1} ${name}\n`);
  writeFileSync(join(folder, 'hosts'), names.join(''));

  const script = [
    'ip link set lo up',
    // With only 127.0.0.1, Slurm's look-ups take it that there is no IPv4.
    'ip address add 127.0.0.2/8 dev lo',
    'mount --bind "$0" /etc/hosts',
    // This is the first process. It ends with its input, and the kernel then kills the others.
    'echo && read -r line',
  ].join(' && ');
  const asRoot = uid === 0 ? [] : ['--map-root-user'];
  const keeper = spawn(
    'unshare',
    [...asRoot, ...NAMESPACES, '--fork', '--mount-proc', 'sh', '-c', script, join(folder, 'hosts')],
    { env: { PATH: systemPath }, stdio: ['pipe', 'pipe', 'inherit'] },
  );
  const ended = once(keeper, 'close');
  await Promise.race([once(keeper.stdout, 'data'), ended.then(() => assert.fail('unshare failed.'))]);

  const namespace = (name) => `/proc/${keeper.pid}/ns/${name}`;
  const enter = [
    ...['nsenter', `--net=${namespace('net')}`, `--mount=${namespace('mnt')}`],
    ...[`--pid=${namespace('pid_for_children')}`, `--wd=${process.cwd()}`],
    ...(uid === 0 ? [] : [`--user=${namespace('user')}`, '--preserve-credentials']),
  ];
  // The first stands in for ssh, as MPI's launchers call it.
  const remoteShell = join(folder, 'rsh');
  const onHost = join(folder, 'on-host');
  // Slurm must not take itself for root when it is not.
  const asUser = uid === 0 ? '' : `unshare --map-user=${uid} --map-group=${gid}`;
  const writeScript = (path, text) => writeFileSync(path, `#!/bin/sh\n${text}\n`, { mode: 0o755 });
  writeScript(onHost, `exec unshare ${asRoot} --uts sh -c 'hostname "$0" && exec ${asUser} "$@"' "$@"`);
  writeScript(remoteShell, `host=$1; shift; exec ${onHost} "$host" sh -c "$*"`);

  const cluster = {
    folder,
    hosts,
    remoteShell,
    /** What every program in it gets, besides this process's variables. */
    env: {
      PINDOWN_SECRET: undefined,
      HOME: home,
      XDG_CONFIG_HOME: join(home, '.config'),
      TMPDIR: folder,
      PATH: systemPath,
    },

    /** Runs a command on a host, by default the first. Resolves to `{ status, signal, stdout, stderr }`. */
    async run(words, { host = hosts[0], env } = {}) {
      const [program, ...args] = [...enter, onHost, host, ...words.map(String)];
      const child = spawn(program, args, {
        env: { ...process.env, ...cluster.env, ...env },
        stdio: ['ignore', 'pipe', 'pipe'],
      });
      const output = { stdout: '', stderr: '' };
      for (const name of Object.keys(output))
        child[name].setEncoding('utf8').on('data', (text) => (output[name] += text));
      const [status, signal] = await once(child, 'close');
      return { status, signal, ...output };
    },

    async stop() {
      keeper.stdin.end();
      await ended;
    },
  };
  return cluster;
}
