// Dialling a port where nobody listens yet.
import assert from 'node:assert/strict';
import dns from 'node:dns';
import net from 'node:net';
import { test } from 'node:test';
import { coded, host, until } from '../support/connected.js';
import { closedPort, listening, plainServer, tcpContext } from '../support/strangers.js';
import { bothWays } from '../support/traffic.js';

const timeout = 120_000;

function countDials(t) {
  const { mock } = t.mock.method(net.Socket.prototype, 'connect');
  return () => mock.callCount();
}

test('retry connects once a server listens', async (t) => {
  const [port, context, dials] = [await closedPort(t), tcpContext(t), countDials(t)];
  const dialled = context.connect({ host, port, retry: true, timeout });
  await until(() => dials() >= 3);
  const server = await context.listen({ host, port });
  await bothWays({ near: await dialled, far: await server.accept() }, [1]);
});

test('retry outlasts a name that does not resolve yet', async (t) => {
  const { context, port } = await listening(t);
  let lookups = 0;
  t.mock.method(dns, 'lookup', (_name, _options, answer) => {
    if (++lookups < 3) process.nextTick(answer, Object.assign(new Error('not yet'), { code: 'ENOTFOUND' }));
    else process.nextTick(answer, null, [{ address: host, family: 4 }]);
  });
  const connection = await context.connect({ host: 'localhost', port, retry: true, timeout });
  assert.equal(lookups, 3);
  connection.destroy();
  await assert.rejects(connection.receive(), coded('CLOSED', { peer: `localhost:${port}` }));
});

test('retry ends with the timeout and the last cause, an abort or a close', async (t) => {
  const [port, context, dials] = [await closedPort(t), tcpContext(t), countDials(t)];
  const message = /timed out after 1000 ms, waiting for a listener; the last try gave: connect ECONNREFUSED/;
  const target = { host, port, retry: true, timeout };
  t.mock.timers.enable({ apis: ['setTimeout'] });
  const late = context.connect({ ...target, timeout: 1000 });
  await until(() => (t.mock.timers.tick(0.1), dials() >= 2));
  t.mock.timers.tick(1000);
  await assert.rejects(late, coded('CONNECT', { message, peer: `${host}:${port}` }));
  t.mock.timers.reset();

  await assert.rejects(context.connect({ ...target, signal: AbortSignal.timeout(50) }), {
    name: 'TimeoutError',
  });
  const before = dials();
  const closed = assert.rejects(context.connect(target), coded('CLOSED'));
  await until(() => dials() >= before + 2);
  await Promise.all([closed, context.close()]);
});

test('retry does not dial again once something has answered', async (t) => {
  const port = await plainServer(t, (socket) => socket.write('SSH-2.0-Other\r\n'));
  const dials = countDials(t);
  await assert.rejects(tcpContext(t).connect({ host, port, retry: true, timeout }), coded('PROTOCOL'));
  assert.equal(dials(), 1);
});

test('a socket that meets itself counts as refused, and leaves the port free', async (t) => {
  const [port, context] = [await closedPort(t), tcpContext(t)];
  const { connect } = net.Socket.prototype;
  let met = false;
  const { mock } = t.mock.method(net.Socket.prototype, 'connect', function () {
    return connect.call(this, { host, port, localAddress: host, localPort: port }, () => (met = true));
  });
  await assert.rejects(context.connect({ host, port }), coded('CONNECT', { message: /ECONNREFUSED/ }));
  assert.ok(met);
  mock.restore();
  await context.listen({ host, port });
});
