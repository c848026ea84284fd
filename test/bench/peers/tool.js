// Runs another project's benchmark program, as a server and a client.
import { once } from 'node:events';
import { existsSync, readFileSync } from 'node:fs';
import { createServer } from 'node:net';
import { resolve } from 'node:path';
import { setTimeout as sleep } from 'node:timers/promises';
import { Ends } from './ends.js';

export const isInstalled = (program) =>
  process.env.PATH.split(':').some((folder) => existsSync(resolve(folder, program)));

/** The tools take a count of messages. This one lasts about 0.1 s on an adapter, and a second under emulation. */
export function countFor(size, { isEmulated }) {
  const [messages, bytes] = isEmulated ? [2e4, 6e7] : [5e5, 4e9];
  // perftest runs no fewer than five.
  return Math.max(5, Math.round(Math.min(messages, bytes / size)));
}

async function freePort() {
  const server = createServer().listen(0, '127.0.0.1');
  await once(server, 'listening');
  const { port } = server.address();
  await once(server.close(), 'close');
  return port;
}

// Trying to connect would use up the server's one client.
async function untilListening(port, { child }) {
  const entry = new RegExp(`:${port.toString(16).padStart(4, '0')} \\w+:0000 0A`, 'i');
  const tables = ['/proc/net/tcp', '/proc/net/tcp6'].filter(existsSync);
  const isRunning = () => child.exitCode === null && child.signalCode === null;
  while (isRunning() && !tables.some((table) => entry.test(readFileSync(table, 'latin1')))) await sleep(10);
}

/** Both ends get `words`, and the client gets `clientWords` too. Resolves to the client's output. */
export async function runTool({ words, clientWords = [], env, unmovedAbove }, place, options) {
  const port = await freePort();
  const ends = new Ends({ unmovedAbove }, place, options);
  try {
    await ends.watch(untilListening(port, ends.start([...words, '-p', port], env)));
    ends.start([...words, '-p', port, ...clientWords, '127.0.0.1'], env);
    return await ends.finish();
  } finally {
    await ends.stop();
  }
}
