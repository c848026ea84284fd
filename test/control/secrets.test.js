import assert from 'node:assert/strict';
import { test } from 'node:test';
import { coded, host } from '../support/connected.js';
import { listening, plainServer, plainSocket, tcpContext } from '../support/strangers.js';
import { bothWays } from '../support/traffic.js';

const secret = 'correct horse battery staple';

/** Stands between a dialer and `target`, records both directions, and lets `alter` rewrite each read. */
async function proxy(t, target, alter = (text) => text) {
  const seen = { dialer: [], listener: [] };
  const port = await plainServer(t, (dialer) => {
    const listener = plainSocket(target);
    for (const [role, from, to] of [
      ['dialer', dialer, listener],
      ['listener', listener, dialer],
    ]) {
      from.on('close', () => to.end());
      from.on('data', (data) => {
        seen[role].push(data);
        to.write(alter(data.toString('latin1'), role), 'latin1');
      });
    }
  });
  return { port, said: (role) => Buffer.concat(seen[role]) };
}

async function recordedConnection(t) {
  const listener = await listening(t, secret);
  const { port, said } = await proxy(t, listener.port);
  const near = await tcpContext(t).connect({ host, port, secret: new TextEncoder().encode(secret) });
  await bothWays({ near, far: await listener.server.accept() }, [1]);
  return { ...listener, said };
}

for (const [name, listeners, dialers] of [
  ['a wrong secret', secret, 'another'],
  ['a secret at the listener only', secret, undefined],
  ['a secret at the dialer only', undefined, secret],
  ['a secret of zero bytes against none', new Uint8Array(4), undefined],
]) {
  test(`${name} gives AUTH, and never reaches accept`, async (t) => {
    const { port, assertServing } = await listening(t, listeners);
    await assert.rejects(tcpContext(t).connect({ host, port, secret: dialers }), coded('AUTH'));
    await assertServing();
  });
}

test('the secret is never on the wire', async (t) => {
  const { said } = await recordedConnection(t);
  for (const wire of [said('dialer'), said('listener')]) {
    assert.ok(wire.includes('"proof"'));
    for (const encoding of ['utf8', 'hex', 'base64'])
      assert.ok(!wire.includes(Buffer.from(secret).toString(encoding)));
  }
});

for (const victim of ['dialer', 'listener']) {
  test(`altering the ${victim}'s hello gives AUTH`, async (t) => {
    const listener = await listening(t, secret);
    const alter = (text, role) =>
      role === victim ? text.replace('"peerTimeout":3', '"peerTimeout":4') : text;
    const { port } = await proxy(t, listener.port, alter);
    await assert.rejects(tcpContext(t).connect({ host, port, secret }), coded('AUTH'));
    await listener.assertServing();
  });
}

test('altering the offer of a later link ends the connection', async (t) => {
  const listener = await listening(t, secret);
  const { port } = await proxy(t, listener.port, (text) => text.replace('"epoch":1', '"epoch":2'));
  const context = tcpContext(t);
  await context.connect({ host, port, secret });
  const far = await listener.server.accept();
  await context.suspend();
  await context.resume();
  await assert.rejects(far.receive(), coded('PROTOCOL', { message: /failed authentication/ }));
});

test("a replay of a dialer's words never reaches accept", async (t) => {
  const { port, said, assertServing } = await recordedConnection(t);
  const socket = plainSocket(port);
  let answer = '';
  socket.on('data', (data) => (answer += data)).write(said('dialer'));
  await socket.ended;
  assert.ok(answer.includes('"hello"') && !answer.includes('"offer"'));
  await assertServing();
});

test("a replay of a listener's words gives AUTH", async (t) => {
  const { said } = await recordedConnection(t);
  const port = await plainServer(t, (socket) => socket.write(said('listener')));
  await assert.rejects(tcpContext(t).connect({ host, port, secret }), coded('AUTH'));
});
