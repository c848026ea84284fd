// Peers on loopback that are not quite pindown.
import { subscribe, unsubscribe } from 'node:diagnostics_channel';
import { once } from 'node:events';
import { connect, createServer } from 'node:net';
import { createContext } from 'pindown';
import { defaultSecret } from '../../dist/common/secret.js';
import { shakeHands } from '../../dist/control/handshake.js';
import { keyOf } from '../../dist/control/tls.js';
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

export async function closedPort(t) {
  const { server, port } = await listening(t);
  await server.close();
  return port;
}

/** Collects the reasons for which this process's servers turn dialers away. */
export function refusals(t) {
  const messages = [];
  const listener = ({ error }) => messages.push(error.message);
  subscribe('pindown:refuse', listener);
  t.after(() => unsubscribe('pindown:refuse', listener));
  return messages;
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

/** Stands between a dialer and the port `target`, and keeps each end's reads in `said`. `alter` may change one in place. */
export async function relay(t, target, alter = () => {}) {
  const said = { dialer: [], listener: [] };
  const port = await plainServer(t, (dialer) => {
    const listener = plainSocket(target);
    for (const [role, from, to] of [
      ['dialer', dialer, listener],
      ['listener', listener, dialer],
    ]) {
      from.setNoDelay().on('close', () => to.end());
      from.on('data', (data) => {
        alter(data, role);
        said[role].push(data);
        to.write(data);
      });
    }
  });
  return { port, said };
}

/** Passes the handshake, and then says only what the test sends on `channel`. `heard` is complete once `ended`. */
export async function authenticatedPeer(port) {
  const introduction = { role: 'dialer', key: await keyOf(defaultSecret()), peer: `${host}:${port}` };
  const channel = new ControlSocket(connect({ host, port }));
  await shakeHands(channel, readSettings({ transport: 'tcp' }), introduction);
  const heard = [];
  channel.listener = { message: (each) => heard.push(each), data() {}, ended: () => channel.close(false) };
  return { channel, heard, ended: channel.closed };
}
