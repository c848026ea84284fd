import assert from 'node:assert/strict';
import dns from 'node:dns';
import { once } from 'node:events';
import { readFileSync } from 'node:fs';
import { test } from 'node:test';
import { setTimeout as sleep } from 'node:timers/promises';
import { TLSSocket } from 'node:tls';
import { RELEASE } from '../../dist/common/release.js';
import { greeting } from '../../dist/wire/greeting.js';
import { RecordKind, recordHeader } from '../../dist/wire/records.js';
import { addon } from '../../dist/binding/addon.js';
import { coded, connected, host, stillPending, withPair } from '../support/connected.js';
import {
  authenticatedPeer,
  closedPort,
  listening,
  plainServer,
  plainSocket,
  refusals,
  tcpContext,
} from '../support/strangers.js';
import { bothWays } from '../support/traffic.js';

const hideDevices = (t) => t.mock.method(addon(), 'deviceNames', () => []);
const offer = { type: 'offer', epoch: 0, tries: 0, received: 0, ports: [], reason: '' };

function greetingOf(fields) {
  const body = Buffer.from(JSON.stringify({ type: 'versions', ...fields }));
  return Buffer.concat([Buffer.from('pindown\n'), recordHeader(RecordKind.message, body.length), body]);
}

test('without a device, the default transport never falls back', async (t) => {
  hideDevices(t);
  const { port } = await listening(t);
  const context = tcpContext(t, { transport: undefined });
  const expected = coded('NO_DEVICE', { message: /no RDMA device.*pindown doctor.*transport: 'tcp'/ });
  await assert.rejects(context.listen({ host, port: 0 }), expected);
  await assert.rejects(context.connect({ host, port }), expected);
});

test("without a device, 'auto' uses TCP and warns once, with the reason", async (t) => {
  hideDevices(t);
  const warn = t.mock.method(process, 'emitWarning', () => {});
  const context = tcpContext(t, { transport: 'auto' });
  const server = await context.listen({ host, port: 0 });
  for (let round = 0; round < 2; round++) {
    const near = await context.connect({ host, port: server.address().port });
    assert.equal(near.info.transport, 'tcp');
    await bothWays({ near, far: await server.accept() }, [1, 100_000]);
  }
  assert.equal(warn.mock.callCount(), 1);
  assert.match(warn.mock.calls[0].arguments[0], /TCP instead of RDMA: This host has no RDMA device/);
});

test("'tcp' and 'rdma' do not connect, and the error names both", async (t) => {
  // The listener gives up before it uses its device, so a description of one is enough.
  const gids = [{ index: 0, type: 'ib', gid: 'fe80:0000:0000:0000:0000:0000:0000:0001' }];
  const ports = [
    {
      number: 1,
      state: 'active',
      mtu: 4096,
      lid: 1,
      maxMessageSize: 2 ** 30,
      gids,
      needsGlobalRoute: false,
      partitions: [],
    },
  ];
  t.mock.method(addon(), 'deviceNames', () => ['described0']);
  t.mock.method(addon(), 'Device', function () {
    return { query: () => ({ transport: 'ib', ports }), watch() {}, close() {} };
  });
  for (const [here, there] of [
    ['tcp', 'rdma'],
    ['rdma', 'tcp'],
  ]) {
    const message = new RegExp(`peer's transport is '${there}' and this end's is '${here}'`);
    await assert.rejects(connected({ transport: here }, { transport: there }), coded('CONNECT', { message }));
  }
});

test('a refused port gives CONNECT, with the cause', async (t) => {
  const port = await closedPort(t);
  const error = await tcpContext(t)
    .connect({ host, port })
    .catch((reason) => reason);
  assert.deepEqual([error.code, error.cause.code], ['ERR_RDMA_CONNECT', 'ECONNREFUSED']);
  assert.match(error.message, new RegExp(`${host} port ${port}: .*ECONNREFUSED.*Check that pindown listens`));
});

test('a name with two addresses that both refuse gives both reasons', async (t) => {
  const port = await closedPort(t);
  const addresses = [
    { address: host, family: 4 },
    { address: '::1', family: 6 },
  ];
  t.mock.method(dns, 'lookup', (_name, _options, answer) => process.nextTick(answer, null, addresses));
  const message = /ECONNREFUSED 127\.0\.0\.1.*::1/;
  await assert.rejects(tcpContext(t).connect({ host: 'localhost', port }), coded('CONNECT', { message }));
});

test('a port in use gives CONNECT', async (t) => {
  const { context, port } = await listening(t);
  await assert.rejects(context.listen({ host, port }), coded('CONNECT', { message: /EADDRINUSE/ }));
});

for (const [behaviour, onSocket, code, message] of [
  ['speaks something else', (socket) => socket.write('SSH-2.0-Other\r\n'), 'PROTOCOL', /beginning "SSH-2.0/],
  ['echoes', (socket) => socket.pipe(socket), 'PROTOCOL', /its TLS failed/],
  ['hangs up', (socket) => socket.resume().end(), 'CONNECT', /hung up/],
]) {
  test(`a listener that ${behaviour} gives ${code}`, async (t) => {
    const port = await plainServer(t, onSocket);
    await assert.rejects(tcpContext(t).connect({ host, port }), coded(code, { message }));
  });
}

test('a silent listener is left on a timeout, an abort or a close', async (t) => {
  const port = await plainServer(t, () => {});
  const context = tcpContext(t);
  const message = /timed out after 200 ms, waiting for the/;
  await assert.rejects(context.connect({ host, port, timeout: 200 }), coded('CONNECT', { message }));
  await assert.rejects(context.connect({ host, port, signal: AbortSignal.timeout(20) }), {
    name: 'TimeoutError',
  });
  await Promise.all([assert.rejects(context.connect({ host, port }), coded('CLOSED')), context.close()]);
});

test('the greeting names the release in package.json', () => {
  assert.equal(RELEASE, JSON.parse(readFileSync('package.json')).version);
});

for (const [release, older, fields = { versions: [3], release }] of [
  ['0.1.0', "The peer's", { versions: [1, 2] }],
  [`${RELEASE}-rc.1`, "The peer's"],
  [`${RELEASE}0`, "This end's"],
  ['100.0.0', "This end's"],
]) {
  test(`a meeting with release ${release} fails at once, and names both and the older`, async (t) => {
    const message = `The peer runs pindown ${release}, and this end ${RELEASE}. ${older} is older. Install the same release at both ends.`;
    const other = await plainServer(t, (socket) => socket.write(greetingOf(fields)));
    await assert.rejects(tcpContext(t).connect({ host, port: other }), coded('PROTOCOL', { message }));

    const { port, assertServing } = await listening(t);
    const refused = refusals(t);
    const socket = plainSocket(port);
    socket.write(greetingOf(fields));
    assert.deepEqual(await once(socket, 'data'), [greetingOf({ versions: [3], release: RELEASE })]);
    await socket.ended;
    await assertServing();
    assert.deepEqual(refused, [message]);
  });
}

test('a server drops strangers, and goes on', async (t) => {
  const { port, assertServing } = await listening(t);
  const after = (...parts) => Buffer.concat([Buffer.from('pindown\n'), ...parts]);
  for (const [first, second] of [
    ['GET / HTTP/1.1\r\n\r\n'],
    [after(recordHeader(RecordKind.message, 4097))],
    [after(recordHeader(RecordKind.chunk, 1))],
    [after(recordHeader(RecordKind.message, 1), Buffer.from('{'))],
    [greetingOf(offer)],
    [greetingOf({ release: '\x1b[2J' })],
    [Buffer.concat([greeting(), greeting()])],
    [greeting(), 'GET / HTTP/1.1\r\n\r\n'],
    [greeting(), Buffer.alloc(100_000, 0x16)],
  ]) {
    const socket = plainSocket(port);
    socket.write(first);
    if (second) socket.once('data', () => socket.write(second));
    assert.equal(await stillPending(socket.ended, 5000), false);
  }
  await assertServing();
});

test('a dialer has 10 s to authenticate, and 30 s in all', async (t) => {
  const { port, assertServing } = await listening(t);
  t.mock.timers.enable({ apis: ['setTimeout'] });
  const silent = plainSocket(port);
  const greeter = plainSocket(port);
  greeter.write(greeting());
  await Promise.all([once(silent, 'connect'), once(greeter, 'data')]);
  const stalled = await authenticatedPeer(port);
  t.mock.timers.tick(9_999);
  await assertServing();
  assert.equal(silent.closed, false);
  t.mock.timers.tick(1);
  await Promise.all([silent.ended, greeter.ended]);
  t.mock.timers.tick(19_999);
  await assertServing();
  assert.equal(stalled.channel.socket.closed, false);
  t.mock.timers.tick(1);
  await stalled.ended;
  t.mock.timers.reset();
});

test('with 512 handshakes pending, the oldest stranger gives way', async (t) => {
  const { port, assertServing } = await listening(t, 'shared');
  t.mock.timers.enable({ apis: ['setTimeout'] });
  const strangers = [];
  while (strangers.length < 512) await once(strangers[strangers.push(plainSocket(port)) - 1], 'connect');
  await assertServing();
  t.mock.timers.tick(3000);
  await strangers[0].ended;
  await assertServing();
  assert.equal(strangers.filter(({ closed }) => closed).length, 1);
  t.mock.timers.reset();
});

for (const [fault, misbehave] of Object.entries({
  'a late refusal': (channel) => channel.send({ type: 'refusal', reason: '' }),
  'a second offer of one epoch': (channel) => channel.send(offer),
  'a ready with no queues': (channel) => channel.send({ type: 'ready', epoch: 0 }),
  'a ready of a later epoch': (channel) => channel.send({ type: 'ready', epoch: 5 }),
  'a resume with no suspend': (channel) => channel.send({ type: 'resume' }),
  'an early goodbye': (channel) => channel.send({ type: 'goodbye' }),
  'an unknown message': (channel) => channel.send({ type: 'surprise' }),
  'a field out of range': (channel) => channel.send({ type: 'suspend', timeout: -1 }),
  'an offer that acknowledges unsent bytes': (channel) => channel.send({ ...offer, epoch: 1, received: 800 }),
  'an abort that acknowledges unsent bytes': (channel) =>
    channel.send({ type: 'abort', code: '', reason: '', received: 800 }),
  'a record of no known kind': (channel) => channel.write(9, Buffer.alloc(50)),
  'a chunk that was not granted': (channel) => channel.write(RecordKind.chunk, Buffer.alloc(8)),
  'an oversized record': (channel) => channel.write(RecordKind.packet, Buffer.alloc(2 ** 20)),
})) {
  test(`${fault} ends that connection with PROTOCOL, and the server goes on`, async (t) => {
    const { server, port, assertServing } = await listening(t);
    const { channel, heard, ended } = await authenticatedPeer(port);
    channel.send(offer);
    const connection = await server.accept();
    misbehave(channel);
    await assert.rejects(connection.receive({ signal: AbortSignal.timeout(10_000) }), coded('PROTOCOL'));
    await ended;
    assert.equal(heard.at(-1).code, 'ERR_RDMA_PROTOCOL');
    await assertServing();
  });
}

test('closing a server ends its iteration and unaccepted connections, but not accepted ones', async (t) => {
  const { context, server, port } = await listening(t);
  const near = await context.connect({ host, port });
  const far = await server.accept();
  const unaccepted = await context.connect({ host, port });
  await sleep(20);
  await server.close();
  for await (const connection of server) assert.fail(`accepted ${connection}`);
  await assert.rejects(server.accept(), coded('CLOSED'));
  assert.equal((await unaccepted.closed).code, 'ERR_RDMA_PEER_LOST');
  await bothWays({ near, far }, [1]);
});

test('suspend resolves only once its word has left TLS, so that a checkpoint may follow at once', (t) =>
  withPair({ transport: 'tcp' }, async ({ near, nearContext }) => {
    const { mock } = t.mock.method(TLSSocket.prototype, 'uncork');
    await near.send(Buffer.alloc(1));
    await nearContext.suspend();
    assert.deepEqual([mock.callCount() >= 2, mock.calls[0].this.writableLength], [true, 0]);
  }));
