// What can be read, altered or replayed between the two ends of a control socket.
import assert from 'node:assert/strict';
import { test } from 'node:test';
import { coded, host, transfer } from '../support/connected.js';
import { listening, plainServer, plainSocket, relay, tcpContext } from '../support/strangers.js';

const secret = 'correct horse battery staple';
const marker = 'a marker that must stay private';

async function recordedConnection(t, secret) {
  const listener = await listening(t, secret);
  const { port, said } = await relay(t, listener.port);
  const near = await tcpContext(t).connect({ host, port, secret });
  const far = await listener.server.accept();
  for (const size of [100, 100_000]) {
    const data = Buffer.alloc(size, marker);
    assert.deepEqual((await transfer(near, far, data)).data, data);
    assert.deepEqual((await transfer(far, near, data)).data, data);
  }
  return { ...listener, said };
}

for (const each of [secret, false]) {
  test(`${each ? 'with' : 'without'} a secret, a recording holds only the greetings in clear`, async (t) => {
    const { said } = await recordedConnection(t, each);
    for (const wire of [said.dialer, said.listener].map((reads) => Buffer.concat(reads))) {
      assert.ok(wire.length > 100_000 && wire.includes('"release"'));
      for (const word of [marker, secret, '"hello"', '"offer"']) assert.ok(!wire.includes(word), word);
    }
  });
}

for (const victim of ['dialer', 'listener']) {
  test(`a byte that is altered on its way to the ${victim} ends the connection, and delivers nothing`, async (t) => {
    const listener = await listening(t);
    let armed = false;
    const { port } = await relay(t, listener.port, (data, from) => {
      if (armed && from !== victim) data[data.length - 1] ^= 1;
    });
    const ends = {
      dialer: await tcpContext(t).connect({ host, port }),
      listener: await listener.server.accept(),
    };
    armed = true;
    await ends[victim === 'dialer' ? 'listener' : 'dialer'].send(Buffer.from(marker));
    await assert.rejects(ends[victim].receive(), coded('PROTOCOL', { message: /its TLS failed/ }));
    await listener.assertServing();
  });

  test(`a handshake that is altered on its way to the ${victim} never reaches accept`, async (t) => {
    const listener = await listening(t);
    // The places lie in the greeting, and in the first and the later records of TLS.
    for (const place of [0, 8, 20, 100, 150, 250, 330, 400]) {
      let left = place;
      const { port } = await relay(t, listener.port, (data, from) => {
        if (from === victim) return;
        if (left >= 0 && left < data.length) data[left] ^= 0x40;
        left -= data.length;
      });
      const code = /^ERR_RDMA_(PROTOCOL|AUTH|CONNECT)$/;
      await assert.rejects(tcpContext(t).connect({ host, port }), { code }, `at ${place}`);
      assert.ok(left < 0);
    }
    await listener.assertServing();
  });
}

/** Says the recorded greeting, and the rest once the other end has greeted too. */
function replay(socket, [greeting, ...rest]) {
  socket.write(greeting);
  socket.once('data', () => setImmediate(() => socket.write(Buffer.concat(rest))));
}

test("a replay of a dialer's words never reaches accept", async (t) => {
  const { port, said, assertServing } = await recordedConnection(t, secret);
  const socket = plainSocket(port);
  replay(socket, said.dialer);
  await socket.ended;
  await assertServing();
});

test("a replay of a listener's words does not connect", async (t) => {
  const { said } = await recordedConnection(t, secret);
  const port = await plainServer(t, (socket) => replay(socket, said.listener));
  await assert.rejects(tcpContext(t).connect({ host, port, secret }), coded('PROTOCOL'));
});
