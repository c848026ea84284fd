// A server under a herd of dialers, and with dialers that leave before they are accepted.
import assert from 'node:assert/strict';
import { once } from 'node:events';
import { connect } from 'node:net';
import { test } from 'node:test';
import { setImmediate } from 'node:timers/promises';
import { startChild } from '../support/child.js';
import { KiB, coded, host, until } from '../support/connected.js';
import { assertPattern, pattern } from '../support/pattern.js';
import { listening, plainServer, plainSocket, refusals, tcpContext } from '../support/strangers.js';

const fixture = (name) => new URL(`../support/fixtures/${name}.js`, import.meta.url);

/** The server's clock stands still, since a busy machine can take longer over a herd than a handshake may. */
async function assertAllConnect(t, server, port, length) {
  t.mock.timers.enable({ apis: ['setTimeout'] });
  const herd = startChild(fixture('herd'), { args: ['tcp', port, length, 'shared'] });
  await Promise.all([...Array.from({ length }, () => server.accept()), herd.succeeded()]);
  t.mock.timers.reset();
}

test('1,500 dialers with the secret all connect at once', async (t) => {
  const { server, port } = await listening(t, 'shared');
  await assertAllConnect(t, server, port, 1500);
});

test('no dialer gives way when over 512 are in the middle of their handshakes', async (t) => {
  const { server, port } = await listening(t, 'shared');
  // The relay holds back the server's answers until every handshake is under way, and 10 s have nearly passed.
  const held = [];
  async function release() {
    // The server reads the last greetings.
    for (let turn = 0; turn < 3; turn++) await setImmediate();
    t.mock.timers.tick(9_999);
    await setImmediate();
    for (const [upstream, dialer] of held) upstream.pipe(dialer);
  }
  const relay = await plainServer(t, async (dialer) => {
    const upstream = connect({ host, port, noDelay: true }).on('error', () => {});
    t.after(() => upstream.destroy());
    dialer.setNoDelay().pipe(upstream);
    await Promise.all([once(dialer, 'data'), once(upstream, 'readable')]);
    if (held.push([upstream, dialer]) === 540) await release();
  });
  await assertAllConnect(t, server, relay, 540);
});

test('silent sockets cannot use up the descriptors of a server', async (t) => {
  const child = startChild(fixture('small-server'));
  t.after(() => child.kill());
  const port = await child.receive();
  const silent = Array.from({ length: 400 }, () => plainSocket(port));
  t.after(() => silent.forEach((socket) => socket.destroy()));
  await Promise.all(silent.slice(0, 200).map(({ ended }) => ended));
  const connection = await tcpContext(t).connect({ host, port });
  assert.equal(String((await connection.receive()).data), 'welcome');
  assert.ok(silent.some(({ closed }) => !closed));
});

test('out of descriptors, open connections go on, and new ones name the limit', () =>
  startChild(fixture('out-of-descriptors'), { args: ['tcp'] }).succeeded());

/** Leaves nearly 16 MiB of messages with a server that has not accepted the connection. */
async function leaveMessages(context, port, round, leave) {
  const connection = await context.connect({ host, port });
  const data = pattern(30 * KiB, round);
  for (let count = 0; count < 500; count++) await connection.send(data);
  await connection.flush();
  await connection[leave]();
  await connection.closed;
}

test('of dialers that hang up before accept, the oldest are dropped', async (t) => {
  const { context, server, port } = await listening(t);
  const refused = refusals(t);
  for (let round = 0; round < 7; round++)
    await leaveMessages(context, port, round, round ? 'destroy' : 'close');
  await until(() => refused.length === 3);
  assert.match(refused[0], /lost before accept/);
  for (const round of [0, 4, 5, 6])
    assertPattern((await (await server.accept()).receive()).data, 30 * KiB, round);
});

test('dialers that closed cleanly are never dropped, and new ones are refused instead', async (t) => {
  const { context, server, port, assertServing } = await listening(t);
  const refused = refusals(t);
  let rounds = 0;
  await assert.rejects(
    async () => {
      for (; rounds < 8; rounds++) await leaveMessages(context, port, rounds, 'close');
    },
    coded('CONNECT', {
      message: /it refused, because \d+ bytes from departed dialers are waiting for accept/,
    }),
  );
  assert.match(refused[0], /departed dialers are waiting for accept/);
  for (let round = 0; round < rounds; round++) {
    let count = 0;
    for await (const { data } of await server.accept())
      if (count++ === 0) assertPattern(data, 30 * KiB, round);
    assert.equal(count, 500);
  }
  await assertServing();
});
