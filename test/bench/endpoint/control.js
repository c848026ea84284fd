// The job, and a socket between the two ends that starts each batch and is idle while the batch runs.
import { once } from 'node:events';
import net from 'node:net';
import { createInterface } from 'node:readline';

export const host = '127.0.0.1';
export const job = JSON.parse(process.argv[2]);
/** The serving end receives, and the other sends. */
export const serving = process.argv[3] === undefined;
/** Milliseconds, the same in both processes. */
export const clock = () => Number(process.hrtime.bigint()) / 1e6;

async function open() {
  if (!serving) return net.connect({ host, port: Number(process.argv[3]), noDelay: true });
  const server = net
    .createServer({ noDelay: true })
    .listen(0, host, () => console.log(server.address().port));
  return (await once(server, 'connection'))[0];
}

const socket = await open();
const lines = createInterface(socket)[Symbol.asyncIterator]();

export const tell = (value) => void socket.write(`${JSON.stringify(value ?? null)}\n`);

/** If the other end has died, this waits to be killed, so that the other's error is the one reported. */
export async function hear() {
  const { value, done } = await lines.next();
  return done ? new Promise(() => setInterval(() => {}, 1000)) : JSON.parse(value);
}

export function exchange(value) {
  tell(value);
  return hear();
}
