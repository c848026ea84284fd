// node:net at its cheapest: no framing and no checksum, and the receiver only counts the bytes that it reads.
import { once } from 'node:events';
import net from 'node:net';
import { MiB } from '../units.js';

const host = '127.0.0.1';
const receives = [];
let unclaimedBytes = 0;

function arrived(length) {
  unclaimedBytes += length;
  while (receives.length > 0 && receives[0].length <= unclaimedBytes) {
    const receive = receives.shift();
    unclaimedBytes -= receive.length;
    receive.resolve();
  }
}

function channelOf(socket) {
  // The other end exits without warning when the benchmark is over.
  socket.on('error', () => process.exit(1));
  return {
    send: (bytes) => new Promise((resolve) => socket.write(bytes, resolve)),
    receive: ({ length }) =>
      new Promise((resolve) => {
        receives.push({ length, resolve });
        arrived(0);
      }),
  };
}

export async function listen() {
  const server = net.createServer({ noDelay: true }).listen(0, host);
  await once(server, 'listening');
  const accepted = once(server, 'connection').then(([socket]) =>
    channelOf(socket.on('data', ({ length }) => arrived(length))),
  );
  return { port: server.address().port, accepted };
}

export async function connect(port) {
  const onread = { buffer: Buffer.allocUnsafeSlow(MiB), callback: arrived };
  const socket = net.connect({ host, port, noDelay: true, onread });
  await once(socket, 'connect');
  return channelOf(socket);
}
