import assert from 'node:assert/strict';
import { execFileSync, spawn } from 'node:child_process';
import { once } from 'node:events';
import { mkdirSync, mkdtempSync, rmSync, writeFileSync } from 'node:fs';
import http from 'node:http';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { buffer } from 'node:stream/consumers';
import { finished, pipeline } from 'node:stream/promises';
import { setTimeout as sleep } from 'node:timers/promises';
import { MiB, coded } from '../support/connected.js';
import { assertPattern, pattern } from '../support/pattern.js';

/** Unlike iteration, this leaves the writing side open. */
export async function readAll(stream) {
  const chunks = [];
  await once(
    stream.on('data', (chunk) => chunks.push(chunk)),
    'end',
  );
  return Buffer.concat(chunks);
}

export function streamCases(pairTest) {
  pairTest(
    'a piped source may refill one buffer, and its writes leave together',
    async ({ near, far, nearContext }) => {
      const whole = pattern(3 * MiB);
      function* refilled() {
        const buffer = Buffer.alloc(MiB / 16);
        for (let at = 0; at < whole.length; at += buffer.length) yield (whole.copy(buffer, 0, at), buffer);
      }
      const [received] = await Promise.all([readAll(far.stream()), pipeline(refilled, near.stream())]);
      assertPattern(received, whole.length);
      assert.ok(nearContext.stats().messages.rendezvous <= 6);
    },
  );

  /** Writes a slice in pieces, and resolves when the stream asks for more. */
  function writeSlice(stream, round) {
    const slice = pattern(MiB, round);
    for (let at = 0; at < MiB; at += MiB / 16) stream.write(slice.subarray(at, at + MiB / 16));
    return once(stream, 'drain');
  }

  pairTest('a writer gets one slice ahead of its peer, and no further', async ({ near, far }) => {
    const writer = near.stream();
    await writeSlice(writer, 0);
    const second = writeSlice(writer, 1);
    assert.equal(await Promise.race([second, sleep(100, 'waiting')]), 'waiting');
    const [received] = await Promise.all([readAll(far.stream()), second.then(() => writer.end())]);
    assertPattern(received.subarray(0, MiB), MiB, 0);
    assertPattern(received.subarray(MiB), MiB, 1);
  });

  pairTest(
    'a slice that is refused after its writes were called back fails the stream',
    async ({ near, far }) => {
      const writer = near.stream();
      await writeSlice(writer, 0);
      const [[error]] = await Promise.all([once(writer, 'error'), far.close()]);
      assert.equal(error.code, 'ERR_RDMA_CLOSED');
      await assert.rejects(near.close(), coded('CLOSED'));
    },
  );

  pairTest('a write that waits behind a slice fails when the stream is destroyed', async ({ near }) => {
    const writer = near.stream();
    await writeSlice(writer, 0);
    writer.write(pattern(MiB / 2));
    const written = new Promise((resolve) => writer.write(pattern(MiB / 2), resolve));
    await sleep(10);
    writer.destroy();
    assert.equal((await written)?.code, 'ERR_RDMA_CLOSED');
  });

  pairTest('destroying the connection under such a slice needs no error listener', async ({ near }) => {
    const writer = near.stream();
    await writeSlice(writer, 0);
    near.destroy();
    await new Promise((resolve) => writer.once('close', resolve));
    assert.equal(writer.writableFinished, false);
  });

  pairTest('a stream half-closes, and both ends finishing closes the connection', async ({ near, far }) => {
    const [client, server] = [near.stream(), far.stream()];
    await assert.rejects(near.send(Buffer.of(1)), TypeError);
    await assert.rejects(near.receive(), TypeError);
    const request = pattern(3 * MiB + 5);
    for (const [start, end] of [[0, 1], [1, 1], [1, 70_000], [70_000]])
      client.write(request.subarray(start, end));
    client.end();
    assertPattern(await readAll(server), request.length);
    server.end('reply');
    assert.equal(String(await readAll(client)), 'reply');
    assert.deepEqual(await Promise.all([near.closed, far.closed]), [undefined, undefined]);
    assert.equal(client.bytesWritten, request.length);
  });

  pairTest(
    'both ends write up to maxUnreceived before they read',
    { maxUnreceived: 4 * MiB },
    async ({ near, far }) => {
      const streams = [near.stream(), far.stream()];
      await Promise.all(streams.map((stream, round) => once(stream.end(pattern(4 * MiB, round)), 'finish')));
      assertPattern(await buffer(streams[0]), 4 * MiB, 1);
      assertPattern(await buffer(streams[1]), 4 * MiB, 0);
    },
  );

  pairTest(
    'a stream that is cut off gives its bytes and then an error, never an end',
    async ({ near, far }) => {
      const [writer, reader] = [near.stream(), far.stream()];
      await new Promise((resolve) => writer.write('partial', resolve));
      await near.flush();
      writer.destroy();
      await far.closed;
      let text = '';
      await assert.rejects(async () => {
        for await (const chunk of reader) text += chunk;
      }, coded('PEER_LOST'));
      assert.equal(text, 'partial');
    },
  );

  pairTest(
    'close sends all that was written to a stream, and then its end',
    async ({ near, far, nearContext }) => {
      const writer = near.stream();
      for (let round = 0; round < 3; round++) writer.write(pattern(5 * MiB, round));
      const [whole] = await Promise.all([readAll(far.stream()), nearContext.close()]);
      assert.equal(whole.length, 15 * MiB);
      assertPattern(whole.subarray(10 * MiB), 5 * MiB, 2);
    },
  );

  pairTest('a write arrives although reading to the end has destroyed its stream', async ({ near, far }) => {
    const [writer, reader] = [near.stream(), far.stream()];
    await once(reader.end('first'), 'finish');
    assert.equal(String(await buffer(writer.end(pattern(MiB)))), 'first');
    assertPattern(await buffer(reader), MiB);
    assert.deepEqual(await Promise.all([near.closed, far.closed]), [undefined, undefined]);
  });

  pairTest('a reader never sees an end when its own side closes first', async ({ near, far }) => {
    far.stream().resume();
    await Promise.all([assert.rejects(readAll(near.stream()), coded('CLOSED')), near.close()]);
  });

  pairTest('a stream reports a lost peer even when nobody reads it', async ({ near, far }) => {
    const stream = far.stream();
    near.destroy();
    await assert.rejects(finished(stream), coded('PEER_LOST'));
  });

  pairTest('an idle stream times out like a socket', async ({ near }) => {
    const stream = near.stream();
    const [event] = await Promise.all([
      once(stream.setTimeout(20), 'timeout'),
      new Promise((resolve) => setTimeout(resolve, 40)),
    ]);
    assert.deepEqual(event, []);
    assert.equal(stream.destroyed, false);
    stream.destroy();
  });

  pairTest('node:http keeps a connection alive over a stream', async ({ near, far }) => {
    const server = http.createServer((request, response) => request.pipe(response));
    server.emit('connection', far.stream());
    let dialed = 0;
    const agent = Object.assign(new http.Agent({ keepAlive: true, maxSockets: 1 }), {
      createConnection: () => (dialed++, near.stream()),
    });
    for (const [round, size] of [0, 100, 2 * MiB, 7].entries()) {
      const headers = round === 3 ? { connection: 'close' } : {};
      const [response] = await once(
        http.request({ agent, method: 'POST', headers }).end(pattern(size, round)),
        'response',
      );
      assertPattern(await buffer(response), size, round);
    }
    assert.equal(dialed, 1);
    assert.deepEqual(await Promise.all([near.closed, far.closed]), [undefined, undefined]);
  });

  pairTest('tar runs through a pipeline', async ({ near, far }, t) => {
    const folder = mkdtempSync(join(tmpdir(), 'pindown-'));
    t.after(() => rmSync(folder, { recursive: true }));
    const [from, to] = ['from', 'to'].map((name) => join(folder, name));
    for (const path of [from, to]) mkdirSync(path);
    for (const [round, size] of [0, 1000, 3 * MiB].entries())
      writeFileSync(join(from, `${round}`), pattern(size, round));
    const [packer, unpacker] = [spawn('tar', ['-cC', from, '.']), spawn('tar', ['-xiC', to])];
    const [[packed], [unpacked]] = await Promise.all([
      once(packer, 'close'),
      once(unpacker, 'close'),
      pipeline(packer.stdout, near.stream()),
      pipeline(far.stream(), unpacker.stdin),
    ]);
    assert.deepEqual([packed, unpacked], [0, 0]);
    assert.equal(execFileSync('diff', ['-r', from, to]).length, 0);
  });
}
