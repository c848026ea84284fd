// Peers on loopback that are not quite pindown.
import { once } from 'node:events';
import { connect, createServer } from 'node:net';
import { createContext } from 'pindown';
import { Handshake } from '../../dist/control/handshake.js';
import { ControlSocket } from '../../dist/control/control-socket.js';
import { readSettings } from '../../dist/api/options.js';
import { host } from './connected.js';
import { bothWays } from './traffic.js';

/** A context over TCP that ends with the test. */
export function tcpContext(t, options) {
  const context = createContext({ transport: 'tcp', ...options });
  t.after(() => context[Symbol.asyncDispose]());
  return context;
}

/** A server, and `assertServing()`, which shows that the next connection it hands out is a sound one. */
export async function listening(t, secret) {
  const context = tcpContext(t);
  const server = await context.listen({ host, port: 0, secret });
  const { port } = server.address();
  async function assertServing() {
    const near = await context.connect({ host, port, secret });
    await bothWays({ near, far: await server.accept() }, [1, 100_000]);
  }
  return { context, server, port, assertServing };
}

/** A plain TCP server that ends with the test. Resolves to its port. */
export async function plainServer(t, onSocket) {
  const server = createServer((socket) => {
    t.after(() => socket.destroy());
    onSocket(socket.on('error', () => {}));
  });
  t.after(() => void server.close());
  await once(server.listen(0, host), 'listening');
  return server.address().port;
}

/** A socket that ignores what it is told. `ended` resolves when it has closed. */
export function plainSocket(port) {
  const socket = connect({ host, port }).on('error', () => {});
  return Object.assign(socket.resume(), { ended: new Promise((resolve) => socket.once('close', resolve)) });
}

/** Passes the handshake, and then says only what the test sends on `channel`. `heard` is complete once `ended`. */
export function authenticatedPeer(port) {
  const channel = new ControlSocket(connect({ host, port }));
  const heard = [];
  return new Promise((resolve, reject) => {
    new Handshake(channel, 'dialer', readSettings({ transport: 'tcp' }), new Uint8Array(), {
      agreed() {
        channel.listener = {
          message: (each) => heard.push(each),
          data() {},
          ended: () => channel.close(false),
        };
        resolve({ channel, heard, ended: channel.closed });
      },
      failed: reject,
    });
  });
}
