// A real sshd that lets this user in with a throwaway key.
import { execFileSync, spawn } from 'node:child_process';
import { once } from 'node:events';
import { mkdirSync, mkdtempSync, readFileSync, rmSync, writeFileSync } from 'node:fs';
import { createServer } from 'node:net';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { createInterface } from 'node:readline';
import { quoteForShell } from '../../dist/cli/terminal/format.js';
import { pindownCommand } from './cli.js';

/** The name by which clients reach it. Only their ssh configuration knows it. */
export const sshHost = 'far.invalid';

/** A port that was free a moment ago. */
export async function freePort(host = '127.0.0.1') {
  const server = createServer().listen(0, host);
  await once(server, 'listening');
  const { port } = server.address();
  await once(server.close(), 'close');
  return port;
}

/** Resolves to `{ login, stop }`. `login` can be passed to another host as JSON. */
export async function startSshd(address = '127.0.0.1', moreSettings = []) {
  const folder = mkdtempSync(join(tmpdir(), 'pindown-sshd-'));
  const key = join(folder, 'key');
  execFileSync('ssh-keygen', ['-q', '-t', 'ed25519', '-N', '', '-f', key]);
  if (process.getuid() === 0) mkdirSync('/run/sshd', { recursive: true });
  const port = await freePort(address);
  const settings = [
    ...[
      `ListenAddress ${address}:${port}`,
      `HostKey ${key}`,
      `AuthorizedKeysFile ${key}.pub`,
      'PidFile none',
    ],
    ...['StrictModes no', 'PasswordAuthentication no', 'PermitUserRC no', `SetEnv HOME=${folder}`],
    ...moreSettings,
  ];
  writeFileSync(join(folder, 'config'), settings.join('\n'));
  const sshd = spawn('/usr/sbin/sshd', ['-D', '-e', '-f', join(folder, 'config')]);
  const exited = once(sshd, 'exit');
  await new Promise((resolve, reject) => {
    const lines = [];
    createInterface({ input: sshd.stderr }).on('line', (line) => {
      if (line.includes('Server listening')) resolve();
      lines.push(line);
    });
    exited.then(() => reject(new Error(`sshd ended:\n${lines.join('\n')}`)), reject);
  });
  return {
    home: folder,
    login: { address, port, key: readFileSync(key, 'utf8'), publicKey: readFileSync(`${key}.pub`, 'utf8') },
    async stop() {
      sshd.kill();
      await exited;
      sshd.stderr.destroy();
      rmSync(folder, { recursive: true });
    },
  };
}

/** Writes a client's configuration into `folder`, and returns the command that uses it. */
export function sshCommand({ address, port, key, publicKey }, folder) {
  writeFileSync(join(folder, 'ssh-key'), key, { mode: 0o600 });
  writeFileSync(join(folder, 'ssh-hosts'), `[${address}]:${port} ${publicKey}`);
  const settings = [
    ...[`HostName ${address}`, `Port ${port}`, `IdentityFile ${folder}/ssh-key`, 'IdentitiesOnly yes'],
    ...[`UserKnownHostsFile ${folder}/ssh-hosts`, 'BatchMode yes', 'KexAlgorithms curve25519-sha256'],
  ];
  writeFileSync(join(folder, 'ssh-config'), settings.join('\n'));
  return `ssh -F ${folder}/ssh-config`;
}

/** A value for --remote-command that runs this clone with the variables `env`. */
export function remoteCommand(env = {}) {
  const variables = Object.entries(env).map(([name, value]) => `${name}=${value}`);
  return ['env', ...variables, ...pindownCommand].map(quoteForShell).join(' ');
}
