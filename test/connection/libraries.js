// Libraries that were written against net.Socket, over socket(). An 'error' that nobody expects fails the test.
import assert from 'node:assert/strict';
import { once } from 'node:events';
import http from 'node:http';
import http2 from 'node:http2';
import { buffer, text } from 'node:stream/consumers';
import { setTimeout as sleep } from 'node:timers/promises';
import tls from 'node:tls';
import { Client, RetryAgent } from 'undici';
import { WebSocket, WebSocketServer } from 'ws';
import { KiB, MiB, host } from '../support/connected.js';
import { assertPattern, pattern } from '../support/pattern.js';
import { another } from '../support/transfers.js';

// A shared key spares the tests a certificate.
const psk = pattern(32);
const secure = {
  server: { pskCallback: () => psk },
  client: { pskCallback: () => ({ psk, identity: 'test' }), checkServerIdentity() {} },
};

async function assertClosedCleanly({ near, far }) {
  assert.deepEqual(await Promise.all([near.closed, far.closed]), [undefined, undefined]);
}

function httpServer(handler) {
  return http.createServer(handler).on('clientError', assert.ifError);
}

const agentOver = (connection, options) =>
  Object.assign(new http.Agent(options), { createConnection: () => connection.socket() });

function httpCases(pairTest) {
  for (const [ending, keepAlive, end] of [
    ['the response', false, () => {}],
    ['server.close()', true, ({ server }) => server.close()],
    ['closeAllConnections()', true, ({ server }) => server.closeAllConnections()],
    ['the agent', true, ({ agent }) => agent.destroy()],
    ['an idle timeout', true, ({ far }) => far.socket().setTimeout(10)],
  ]) {
    pairTest(`http: a connection that ${ending} ends gives no error`, async (pair, t) => {
      const server = httpServer((request, response) => request.pipe(response));
      // Only a server that has listened keeps a list of its connections.
      await once(server.listen(0, host), 'listening');
      t.after(() => void server.close());
      server.emit('connection', pair.far.socket());
      const agent = agentOver(pair.near, { keepAlive });
      const [response] = await once(http.request({ agent, method: 'PUT' }).end(pattern(MiB)), 'response');
      assertPattern(await buffer(response), MiB);
      await sleep(10);
      end({ ...pair, server, agent });
      await assertClosedCleanly(pair);
      server.close();
    });
  }

  pairTest('http: a malformed request gets its 400', async ({ near, far }) => {
    http.createServer().emit('connection', far.socket());
    near.socket().write('nonsense\r\n\r\n');
    assert.match(await text(near.socket()), /^HTTP\/1.1 400/);
  });

  for (const [how, cutOff] of Object.entries({
    'destroys its socket': (far) => far.socket().destroy(),
    'is lost': (far) => far.destroy(),
  })) {
    pairTest(`http: a response whose server ${how} is aborted`, async ({ near, far }) => {
      httpServer((request, response) => response.write('part')).emit('connection', far.socket());
      const request = http.get({ agent: agentOver(near) }).on('error', Object);
      const [response] = await once(request, 'response');
      cutOff(far);
      await assert.rejects(text(response), { code: 'ECONNRESET' });
    });
  }

  pairTest('http: a server sees a client give up', async (pair) => {
    const server = httpServer((request, response) => response.write('part'));
    server.emit('connection', pair.far.socket());
    const request = http.get({ agent: agentOver(pair.near) });
    const [[, response], [incoming]] = await Promise.all([
      once(server, 'request'),
      once(request, 'response'),
    ]);
    incoming.destroy();
    await once(response, 'close');
    assert.equal(response.writableFinished, false);
    await assertClosedCleanly(pair);
  });
}

function secureCases(pairTest) {
  async function securePair({ near, far }) {
    const server = tls.createServer(secure.server);
    server.emit('connection', far.socket());
    const client = tls.connect({ ...secure.client, socket: near.socket() });
    const [[accepted]] = await Promise.all([once(server, 'secureConnection'), once(client, 'secureConnect')]);
    return [client, accepted];
  }

  pairTest('tls: knows the addresses, and a slow reader gets the last bytes', async (pair) => {
    const [client, server] = await securePair(pair);
    assert.deepEqual(
      [client.remoteAddress, client.remotePort, server.remotePort, server.address().port],
      [host, pair.server.address().port, client.localPort, client.remotePort],
    );
    client.end('request');
    server.resume().end(pattern(10 * KiB));
    await Promise.all([once(server, 'close'), assertClosedCleanly(pair)]);
    await sleep(20);
    assertPattern(await buffer(client), 10 * KiB);
  });

  pairTest('tls: one end may answer the destroy of the other', async (pair) => {
    const [client, server] = await securePair(pair);
    await new Promise((resolve) => server.write(pattern(MiB), resolve));
    server.destroy();
    const chunks = [];
    client.on('data', (chunk) => chunks.push(chunk)).on('end', () => client.end());
    await once(client, 'close');
    assertPattern(Buffer.concat(chunks), MiB);
  });

  pairTest('tls: a lost peer gives ECONNRESET', async (pair) => {
    const [client] = await securePair(pair);
    pair.far.destroy();
    await assert.rejects(buffer(client), { code: 'ECONNRESET' });
  });

  pairTest('http2: a session may write while its socket is ending', async (pair) => {
    const server = http2.createServer();
    const accepted = once(server, 'session');
    server.emit('connection', pair.far.socket());
    const client = http2.connect('http://peer', { createConnection: () => pair.near.socket() });
    await Promise.all([accepted, once(client, 'remoteSettings')]);
    const closes = [client, (await accepted)[0]].map((session) => once(session, 'close'));
    // The client answers the end with its own, and says GOAWAY a turn later.
    pair.far.socket().end();
    pair.near.socket().once('end', () => setImmediate(() => client.destroy()));
    await Promise.all(closes);
  });

  for (const encrypted of [false, true]) {
    for (const closer of ['client', 'server']) {
      pairTest(
        `http2${encrypted ? ' over tls' : ''}: streams share it until the ${closer} closes`,
        async (pair) => {
          const server = encrypted ? http2.createSecureServer(secure.server) : http2.createServer();
          server.on('sessionError', assert.ifError).on('request', (request, response) => {
            response.setHeader('from', request.socket.remoteAddress);
            request.pipe(response);
          });
          const accepted = once(server, 'session');
          server.emit('connection', pair.far.socket());
          const socket = pair.near.socket();
          const createConnection = () =>
            encrypted ? tls.connect({ ...secure.client, socket, ALPNProtocols: ['h2'] }) : socket;
          const sessions = { client: http2.connect('http://peer', { createConnection }) };
          [sessions.server] = await accepted;
          const echoes = [0, 100, MiB].map(async (size) => {
            const stream = sessions.client.request({ ':method': 'PUT' }).end(pattern(size));
            assert.equal((await once(stream, 'response'))[0].from, host);
            assertPattern(await buffer(stream), size);
          });
          await Promise.all(echoes);
          sessions[closer].close();
          await Promise.all(Object.values(sessions).map((session) => once(session, 'close')));
          await assertClosedCleanly(pair);
        },
      );
    }
  }
}

function packageCases(pairTest) {
  pairTest('undici: retries a request whose peer was lost, and closes cleanly', async (pair) => {
    const pairs = [];
    const server = httpServer((request, response) => {
      if (pairs.length === 1) pairs[0].far.destroy();
      else response.end(pattern(MiB));
    });
    async function connect(options, callback) {
      pairs.push(await another(pair));
      server.emit('connection', pairs.at(-1).far.socket());
      callback(null, pairs.at(-1).near.socket());
    }
    const client = new Client('http://peer', { connect });
    const { body } = await new RetryAgent(client, { minTimeout: 1 }).request({ path: '/', method: 'GET' });
    assertPattern(await buffer(body), MiB);
    await client.close();
    assert.equal(pairs.length, 2);
    await assertClosedCleanly(pairs[1]);
  });

  for (const [how, end, code] of [
    ['close', ({ client }) => client.close(1000), 1000],
    ['terminate', ({ accepted }) => accepted.terminate(), 1006],
    ['a lost peer', ({ far }) => far.destroy(), 1006],
  ]) {
    pairTest(`ws: echoes, and reports ${code} after ${how}`, async (pair) => {
      const server = httpServer();
      const connection = once(new WebSocketServer({ server }), 'connection');
      server.emit('connection', pair.far.socket());
      const client = new WebSocket('ws://peer', { createConnection: () => pair.near.socket() });
      const [[accepted]] = await Promise.all([connection, once(client, 'open')]);
      accepted.on('message', (data) => accepted.send(data));
      for (const size of [5, MiB]) {
        client.send(pattern(size));
        assertPattern((await once(client, 'message'))[0], size);
      }
      end({ ...pair, client, accepted });
      const closes = await Promise.all([client, accepted].map((each) => once(each, 'close')));
      assert.deepEqual([closes[0][0], closes[1][0]], [code, code]);
      if (how !== 'a lost peer') await assertClosedCleanly(pair);
    });
  }
}

export function libraryCases(pairTest) {
  for (const cases of [httpCases, secureCases, packageCases]) cases(pairTest);
}
