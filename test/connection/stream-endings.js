// How stream() and socket() end, and what they hold meanwhile.
import assert from 'node:assert/strict';
import { once } from 'node:events';
import { PassThrough, Readable } from 'node:stream';
import { buffer, text } from 'node:stream/consumers';
import { pipeline } from 'node:stream/promises';
import { setImmediate, setTimeout as sleep } from 'node:timers/promises';
import { collectUntil } from '../support/collect.js';
import { KiB, MiB, coded, stillPending } from '../support/connected.js';
import { assertPattern, pattern } from '../support/pattern.js';
import { readAll } from './streams.js';

/** Resolves, at 'close', to the events that told how the stream ended. */
function endingOf(stream) {
  const events = [];
  for (const name of ['end', 'finish']) stream.on(name, () => events.push(name));
  stream.on('error', ({ code }) => events.push(code));
  return new Promise((resolve) => stream.on('close', () => resolve(events.sort())));
}

const written = (stream, data) => new Promise((resolve) => stream.write(data, resolve));
const lost = (code) => (error) => error.code === code && error.cause.code === 'ERR_RDMA_PEER_LOST';

async function memoryInUse() {
  let rounds = 0;
  await collectUntil(() => ++rounds === 2);
  const { heapUsed, arrayBuffers } = process.memoryUsage();
  return heapUsed + arrayBuffers;
}

function bothKinds(pairTest, kind) {
  pairTest(`${kind}: reading to the end with for await gives the writer no error`, async ({ near, far }) => {
    const writer = near[kind]();
    const ending = endingOf(writer);
    const [, data] = await Promise.all([
      pipeline(Readable.from([pattern(MiB)]), writer),
      buffer(far[kind]()),
    ]);
    assertPattern(data, MiB);
    assert.deepEqual(await ending, ['end', 'finish']);
    assert.deepEqual(await Promise.all([near.closed, far.closed]), [undefined, undefined]);
  });

  pairTest(`${kind}: a reply may follow a for await loop`, async ({ near, far }) => {
    const [client, server] = [near[kind]().end('ping'), far[kind]()];
    for await (const chunk of server) server.write(chunk);
    server.end(' pong');
    assert.equal(await text(client), 'ping pong');
  });

  for (const how of ['destroy', Symbol.asyncDispose]) {
    const name = `${kind}: ${String(how)} closes it after both sides have ended, with writes pending`;
    pairTest(name, { maxUnreceived: MiB }, async ({ near, far }) => {
      near[kind]().pause().end('request').on('error', Object);
      const server = far[kind]();
      await readAll(server);
      const ending = endingOf(server.end(pattern(16 * MiB)));
      assert.ok(await stillPending(ending, 50));
      await server[how]()?.catch?.(Object);
      assert.deepEqual(await ending, []);
    });
  }

  pairTest(`${kind}: takes over the connection, and only in one way`, async ({ near }) => {
    assert.equal(near[kind](), near[kind]());
    const taken = { name: 'TypeError', message: new RegExp(`${kind}\\(\\) has taken over`) };
    assert.throws(() => near[kind === 'stream' ? 'socket' : 'stream'](), taken);
    await assert.rejects(near.receive(), taken);
  });

  pairTest(`${kind}: what a closing peer dropped never gives 'finish'`, async ({ near, far }) => {
    const writer = near[kind]();
    const ending = endingOf(writer);
    const closing = far.close();
    writer.end('dropped');
    const events = await ending;
    assert.ok(!events.includes('finish'));
    assert.equal(events.includes('ERR_RDMA_CLOSED'), kind === 'stream');
    await assert.rejects(near.close(), coded('CLOSED'));
    await closing.catch(Object);
  });
}

function strictStream(pairTest) {
  for (const [what, begin] of Object.entries({
    'has been written to': (stream) => stream.write('part'),
    'is being piped into': (stream) => new PassThrough().pipe(stream),
  })) {
    pairTest(`stream: one that ${what} is still cut off by for await`, async ({ near, far }) => {
      const [client, server] = [near.stream().end('request'), far.stream()];
      begin(server);
      await Promise.all([text(server), assert.rejects(text(client), coded('PEER_LOST'))]);
    });
  }

  pairTest('stream: destroy() after the end, with no reply, is a cut-off', async ({ near, far }) => {
    const [client, server] = [near.stream().end('request'), far.stream()];
    await readAll(server);
    server.destroy();
    await assert.rejects(text(client), coded('PEER_LOST'));
  });

  pairTest(
    'stream: destroying the connection cannot crash, though the last listener leaves',
    async ({ near, far }) => {
      const stream = near.stream().on('error', Object);
      far.stream().on('error', Object).end();
      await once(stream.resume(), 'end');
      near.destroy();
      while (!stream.destroyed) await undefined;
      await new Promise((resolve) => stream.off('error', Object).on('close', resolve));
      assert.equal(stream.errored.code, 'ERR_RDMA_CLOSED');
    },
  );

  pairTest('stream: close() rejects if written bytes could not be sent', async ({ near, far }) => {
    const writer = near.stream().on('error', Object);
    await Promise.all([far.close(), once(writer.resume(), 'end')]);
    writer.cork();
    writer.write('never sent');
    await assert.rejects(near.close(), coded('CLOSED'));
  });
}

function socketEndings(pairTest) {
  pairTest('socket: destroy() delivers what was written, and ends cleanly', async ({ near, far }) => {
    const [writer, data] = [near.socket(), pattern(6 * MiB)];
    for (let at = 0; at < data.length; at += 2 * MiB) {
      const part = Buffer.from(data.subarray(at, at + 2 * MiB));
      writer.write(part, () => part.fill(0));
    }
    assert.deepEqual(await once(writer.destroy(), 'close'), [false]);
    assertPattern(await buffer(far.socket()), data.length);
    assert.deepEqual(await Promise.all([near.closed, far.closed]), [undefined, undefined]);
  });

  pairTest('socket: closing the context waits for a destroyed one', async ({ near, far, nearContext }) => {
    const writer = near.socket();
    for (let round = 0; round < 3; round++) writer.write(pattern(3 * MiB, round));
    const closing = nearContext.close();
    writer.destroy();
    const [whole] = await Promise.all([buffer(far.socket()), closing]);
    assertPattern(whole.subarray(6 * MiB), 3 * MiB, 2);
  });

  const stalls = 'socket: a destroyed one gives up on a peer that does not read, which gets no clean end';
  pairTest(stalls, { maxUnreceived: MiB }, async ({ near, far }, t) => {
    const [writer, reader] = [near.socket(), far.socket()];
    writer.write(pattern(16 * MiB));
    await sleep(100);
    t.mock.timers.enable({ apis: ['setInterval'] });
    writer.destroy();
    while (await stillPending(near.closed, 20)) t.mock.timers.tick(10_000);
    t.mock.timers.reset();
    await assert.rejects(buffer(reader), lost('ECONNRESET'));
  });

  pairTest('socket: two that are destroyed with writes pending both close', async ({ near, far }) => {
    for (const end of [near, far])
      end
        .socket()
        .end(pattern(40 * MiB))
        .destroy();
    await Promise.all([near.closed, far.closed]);
  });

  pairTest('socket: destroy(error) ends cleanly only if nothing written is missing', async (pair) => {
    const writer = pair.near.socket().on('error', Object);
    await written(writer, '400 Bad Request');
    const closed = new Promise((resolve) => writer.destroy(new Error('parse error')).on('close', resolve));
    assert.deepEqual([await text(pair.far.socket()), await closed], ['400 Bad Request', true]);
  });

  for (const [how, cutOff] of Object.entries({
    'destroy(error) with writes pending': (socket) => socket.end(pattern(8 * MiB)).destroy(new Error()),
    resetAndDestroy: (socket) => socket.resetAndDestroy(),
  })) {
    pairTest(`socket: ${how} gives the peer ECONNRESET`, async ({ near, far }) => {
      cutOff(near.socket().on('error', Object));
      await assert.rejects(buffer(far.socket()), lost('ECONNRESET'));
    });
  }

  pairTest('socket: a write to a lost peer gives EPIPE', async ({ near, far }) => {
    const socket = near.socket().pause().on('error', Object);
    far.destroy();
    await near.closed;
    assert.ok(lost('EPIPE')(await written(socket, 'late')));
  });

  pairTest("socket: a write may cross the peer's close, and the next gives EPIPE", async ({ near, far }) => {
    const socket = near.socket();
    const ending = endingOf(socket);
    far.socket().end('last words').destroy();
    assert.equal(String(await readAll(socket)), 'last words');
    await near.closed;
    assert.ifError(await written(socket, 'crossing'));
    assert.equal((await written(socket, 'late')).cause.code, 'ERR_RDMA_CLOSED');
    assert.deepEqual(await ending, ['EPIPE', 'end']);
  });

  pairTest('socket: an endless writer hears the reply of a peer that has closed', async ({ near, far }) => {
    const [client, server] = [near.socket(), far.socket()];
    server.once('data', () => server.end('too large').destroy());
    const reply = readAll(client);
    const endless = new Readable({ read: () => endless.push(pattern(100 * KiB)) });
    await assert.rejects(pipeline(endless, client), { code: 'EPIPE' });
    assert.equal(String(await reply), 'too large');
  });

  pairTest('socket: destroying the connection closes it without an error', async ({ near }) => {
    const ending = endingOf(near.socket());
    near.destroy();
    assert.deepEqual(await ending, []);
  });
}

function bounds(pairTest) {
  pairTest('an unread stream takes no message larger than a stream sends', async ({ near, far }) => {
    const [stream, data] = [far.stream(), pattern(6 * MiB)];
    const before = await memoryInUse();
    const sends = Promise.all([pattern(10), data, data, data, pattern(10)].map((each) => near.send(each)));
    assert.ok(await stillPending(sends));
    assert.ok((await memoryInUse()) - before < 3 * MiB);
    const [whole] = await Promise.all([buffer(stream), sends.then(() => near.close())]);
    assert.equal(whole.length, 18 * MiB + 20);
    assertPattern(whole.subarray(12 * MiB + 10, -10), 6 * MiB);
  });

  const options = { maxUnreceived: 64 * KiB };
  pairTest('an unread stream holds tiny messages in little more than their size', options, async (pair) => {
    const [stream, data] = [pair.far.stream(), pattern(60_000)];
    await pair.near.send(data.subarray(0, 1));
    const before = await memoryInUse();
    for (let at = 1; at < data.length; at++) await pair.near.send(data.subarray(at, at + 1));
    await pair.near.flush();
    await setImmediate();
    assert.ok((await memoryInUse()) - before < 2 * MiB);
    await pair.near.close();
    // A read of an exact size needs more chunks than are buffered ahead.
    let first;
    while ((first = stream.read(50_000)) === null) await once(stream, 'readable');
    assertPattern(Buffer.concat([first, await buffer(stream)]), data.length);
  });
}

export function streamEndingCases(pairTest) {
  for (const kind of ['stream', 'socket']) bothKinds(pairTest, kind);
  for (const cases of [strictStream, socketEndings, bounds]) cases(pairTest);
}
