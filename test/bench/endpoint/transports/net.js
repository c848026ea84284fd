// node:net over loopback, with no framing and no checksum. The receiver only counts the bytes that it reads.
import { once } from 'node:events';
import { connect, createServer } from 'node:net';
import { TLSSocket, connect as connectTls } from 'node:tls';
import { bufferOf, buffersFor, inLanes } from '../buffers.js';
import { exchange, host, serving } from '../control.js';

export async function openSocket() {
  if (!serving) {
    const socket = connect({ host, port: await exchange(), noDelay: true });
    await once(socket, 'connect');
    return socket;
  }
  const server = createServer({ noDelay: true }).listen({ host, port: 0 });
  await once(server, 'listening');
  const accepted = once(server, 'connection');
  await exchange(server.address().port);
  return (await accepted)[0];
}

export const net = async () => over(await openSocket());

/** The same inside TLS, with the cipher that pindown uses. */
export async function tls() {
  const socket = await openSocket();
  const [ciphers, psk] = ['TLS_AES_128_GCM_SHA256', Buffer.alloc(32)];
  const secure = serving
    ? new TLSSocket(socket, { isServer: true, ciphers, pskCallback: () => psk })
    : connectTls({ socket, ciphers, pskCallback: () => ({ psk, identity: 'bench' }) });
  await once(secure, 'secure');
  return over(secure);
}

function over(socket) {
  let [unclaimed, messageSize, onMessage] = [0, Infinity, undefined];
  socket.on('data', ({ length }) => {
    for (unclaimed += length; unclaimed >= messageSize; unclaimed -= messageSize) onMessage();
  });

  /** Calls `each` with the index of each of the next `count` messages. */
  const expect = (size, count, each) =>
    new Promise((resolve) => {
      let at = 0;
      messageSize = size;
      onMessage = () => {
        each?.(at);
        if (++at === count) resolve();
      };
    });

  return {
    roundTrips(size) {
      const data = bufferOf(size);
      if (serving) return (count) => expect(size, count, () => socket.write(data));
      return async (count) => {
        const times = new Float64Array(count);
        let last = performance.now();
        socket.write(data);
        await expect(size, count, (at) => {
          times[at] = -last + (last = performance.now());
          if (at + 1 < count) socket.write(data);
        });
        return times;
      };
    },

    stream(size) {
      if (serving) return (count) => expect(size, count);
      const buffers = buffersFor(size);
      const write = (at) => new Promise((resolve) => socket.write(buffers[at % buffers.length], resolve));
      return (count) => inLanes(size, count, write);
    },
  };
}
