// Runs a benchmark program as a server and a client.
import { execFile } from 'node:child_process';
import { once } from 'node:events';
import { existsSync, readFileSync } from 'node:fs';
import { createServer } from 'node:net';
import { resolve } from 'node:path';
import { setTimeout as sleep } from 'node:timers/promises';
import { promisify } from 'node:util';

export const isInstalled = (program) =>
  process.env.PATH.split(':').some((folder) => existsSync(resolve(folder, program)));

async function freePort() {
  const server = createServer().listen(0, '127.0.0.1');
  await once(server, 'listening');
  const { port } = server.address();
  await once(server.close(), 'close');
  return port;
}

// Trying to connect would use up the server's one client.
function isListening(port) {
  const entry = new RegExp(`:${port.toString(16).padStart(4, '0')} 0+:0000 0A`, 'i');
  return ['/proc/net/tcp', '/proc/net/tcp6']
    .filter(existsSync)
    .some((table) => entry.test(readFileSync(table, 'utf8')));
}

async function runOnce(program, argumentsFor, environment) {
  const port = await freePort();
  const { server: serverArguments, client: clientArguments } = argumentsFor(port);
  const settings = { env: { ...process.env, ...environment }, timeout: 120_000, killSignal: 'SIGKILL' };
  const start = (args) => promisify(execFile)(program, args.map(String), settings);

  const server = start(serverArguments);
  let client;
  async function runClient() {
    while (!isListening(port)) {
      if (server.child.exitCode !== null || server.child.signalCode !== null)
        throw new Error(`${program} did not listen`);
      await sleep(50);
    }
    client = start([...clientArguments, '127.0.0.1']);
    return client;
  }
  try {
    const [, { stdout }] = await Promise.all([server, runClient()]);
    const row = stdout.split('\n').findLast((line) => /^\s*\d/.test(line));
    if (row === undefined) throw new Error(`${program} printed no figures:\n${stdout}`);
    return row
      .trim()
      .split(/[\s,]+/)
      .map(Number);
  } finally {
    for (const end of [server, client]) end?.child.kill('SIGKILL');
  }
}

/** `argumentsFor(port)` gives `{ server, client }`. Resolves to the fields of the client's last row of figures. */
export async function runTool(program, argumentsFor, environment) {
  for (let attempt = 1; ; attempt++) {
    try {
      return await runOnce(program, argumentsFor, environment);
    } catch (error) {
      // fi_pingpong crashes now and then. A program that timed out is not worth another wait.
      if (attempt === 3 || error.killed) throw error;
      console.log(`${program} failed, and runs again`);
    }
  }
}
