import assert from 'node:assert/strict';
import { once } from 'node:events';
import { RdmaError } from 'pindown';
import { MiB, coded, host, stillPending, transfer, until } from '../support/connected.js';
import { assertPattern, firstDifference, pattern } from '../support/pattern.js';

const LONG = 24 * MiB;

async function collect(connection) {
  const messages = [];
  for await (const message of connection) messages.push(message);
  return messages;
}

/** Starts a long transfer, and resolves once some of it has landed and some has not. */
export async function inMidFlight(from, to, { sendSignal, receiveSignal } = {}) {
  const [data, into] = [pattern(LONG), Buffer.alloc(LONG)];
  const sent = from.send(data, { signal: sendSignal });
  const received = to.receive({ into, tag: 0, signal: receiveSignal });
  await until(() => into.readBigUInt64LE(0) !== 0n);
  assert.equal(into.readBigUInt64LE(LONG - 8), 0n);
  return { data, into, sent, received };
}

export function endingCases(pairTest) {
  pairTest('after close the peer receives what arrived, and then ends cleanly', async ({ near, far }) => {
    const unmatched = assert.rejects(near.receive(), coded('CLOSED'));
    for (let round = 0; round < 3; round++) near.send(pattern(100, round));
    await Promise.all([near.close(), near.close(), unmatched]);
    assert.deepEqual(await Promise.all([near.closed, far.closed]), [undefined, undefined]);
    const messages = await collect(far);
    assert.equal(messages.length, 3);
    for (const [round, { data }] of messages.entries()) assertPattern(data, 100, round);
    for (const end of [near, far]) {
      await assert.rejects(end.receive(), coded('CLOSED'));
      await assert.rejects(end.send(Buffer.of(1)), coded('CLOSED'));
    }
    await far.flush();
    await far.close();
  });

  pairTest('close waits until its large message has been received', async ({ near, far }) => {
    const sent = near.send(pattern(MiB));
    const closed = near.close();
    assert.ok(await stillPending(closed));
    const [message] = await collect(far);
    assertPattern(message.data, MiB);
    await Promise.all([sent, closed]);
  });

  pairTest(
    'two ends that close at once both finish, and their unmatched sends reject',
    async ({ near, far }) => {
      const sends = [near, far].map((end) =>
        assert.rejects(end.send(pattern(MiB)), coded('CLOSED', { size: MiB })),
      );
      await Promise.all([near.close(), far.close(), ...sends]);
    },
  );

  pairTest('flush and close reject when a closing peer has dropped a small message', async (pair) => {
    const { near, far, farContext } = pair;
    await transfer(near, far, pattern(100));
    const before = near.flush();
    const closing = far.close();
    await near.send(pattern(100));
    await assert.rejects(near.flush(), coded('CLOSED', { message: /dropped messages/ }));
    await Promise.all([before, closing, near.closed]);
    await assert.rejects(near.flush(), coded('CLOSED'));
    await assert.rejects(near.close(), coded('CLOSED', { message: /dropped messages/ }));
    assert.equal(farContext.stats().messages.received, 1);
  });

  pairTest('a stream errs when a closing peer has dropped its bytes', async ({ near, far }) => {
    const [stream, closing] = [near.stream().resume(), far.close()];
    await assert.rejects(once(stream.end(pattern(100)), 'finish'), coded('CLOSED'));
    await closing;
  });

  pairTest('close lets a transfer that is under way finish', async ({ near, far }) => {
    const { into, sent, received } = await inMidFlight(near, far);
    await Promise.all([far.close(), sent, received]);
    assertPattern(into, LONG);
  });

  pairTest('an aborted close destroys the connection', async ({ near, far }) => {
    const sent = assert.rejects(near.send(pattern(MiB)), coded('CLOSED'));
    await assert.rejects(near.close({ signal: AbortSignal.timeout(50) }), { name: 'TimeoutError' });
    await sent;
    assert.equal((await far.closed).code, 'ERR_RDMA_PEER_LOST');
  });

  pairTest(
    'destroy settles 1,000 pending operations, and never looks like a clean end',
    async ({ near, far }) => {
      await near.send(Buffer.of(1), { tag: 7 });
      await near.flush();
      const { data, into, sent, received } = await inMidFlight(near, far);
      const local = [sent, near.flush()];
      for (let count = 0; count < 500; count++) local.push(near.receive(), near.send(data, { tag: 3 }));
      const lost = assert.rejects(received, coded('PEER_LOST'));
      near.destroy();
      near.destroy();
      await Promise.all(local.map((operation) => assert.rejects(operation, coded('CLOSED'))));
      await lost;
      assert.notEqual(firstDifference(into), -1);
      assert.equal((await far.receive({ tag: 7 })).data[0], 1);
      await assert.rejects(collect(far), coded('PEER_LOST'));
      await assert.rejects(collect(near), coded('CLOSED'));
      await assert.rejects(near.close(), coded('CLOSED'));
    },
  );

  pairTest('a later message does not hide one that was cut off', async ({ near, far }) => {
    const large = assert.rejects(near.send(pattern(MiB)), coded('CLOSED'));
    await near.send(Buffer.of(1));
    await transfer(near, far, Buffer.of(2), { tag: 5 }, { tag: 5 });
    near.destroy();
    await Promise.all([large, far.closed]);
    await assert.rejects(far.receive(), coded('PEER_LOST'));
    assert.equal((await far.receive()).data[0], 1);
  });

  pairTest('close rejects when an accepted message was lost', async ({ near, far }) => {
    far.destroy();
    await near.send(Buffer.of(1));
    await assert.rejects(near.close(), coded('PEER_LOST'));
  });

  pairTest('disposal destroys, and closing a context closes cleanly', async (pair) => {
    const { near, far, server, nearContext } = pair;
    await near[Symbol.asyncDispose]();
    assert.equal((await far.closed).code, 'ERR_RDMA_PEER_LOST');
    const second = await nearContext.connect({ host, port: server.address().port });
    const accepted = await server.accept();
    await server.close();
    await assert.rejects(server.accept(), coded('CLOSED'));
    second.send(Buffer.of(4));
    await nearContext.close();
    assert.equal((await collect(accepted)).length, 1);
    assert.equal(nearContext.stats().pinnedBytes, 0);
    await assert.rejects(nearContext.connect({ host, port: 1 }), coded('CLOSED'));
  });

  pairTest(
    'a withdrawn send leaves the receive pending, and its buffer is free at once',
    async ({ near, far }) => {
      const controller = new AbortController();
      const { data, into, sent, received } = await inMidFlight(near, far, { sendSignal: controller.signal });
      controller.abort('withdrawn');
      await assert.rejects(sent, (reason) => reason === 'withdrawn');
      data.fill(0x5a);
      assert.ok(await stillPending(received));
      assert.equal(into.indexOf(Buffer.alloc(64, 0x5a)), -1);
      await near.send(pattern(100, 2));
      assertPattern((await received).data, 100, 2);
    },
  );

  pairTest('an aborted receive cancels the send, and its buffer is free at once', async ({ near, far }) => {
    const controller = new AbortController();
    const { into, sent, received } = await inMidFlight(near, far, { receiveSignal: controller.signal });
    const cancelled = assert.rejects(sent, coded('CANCELLED', { size: LONG }));
    controller.abort();
    await assert.rejects(received, { name: 'AbortError' });
    into.fill(0x5a);
    await cancelled;
    assertPattern((await transfer(near, far, pattern(MiB, 3))).data, MiB, 3);
    assert.ok(into.equals(Buffer.alloc(LONG, 0x5a)));
  });

  pairTest('operations that are aborted before they match leave no trace', async ({ near, far }) => {
    const controller = new AbortController();
    const { signal } = controller;
    const operations = [near.send(pattern(MiB), { signal }), near.flush({ signal })];
    for (let count = 0; count < 50; count++) operations.push(far.receive({ tag: 1, signal }));
    controller.abort();
    operations.push(near.send(Buffer.of(1), { signal }), far.receive({ signal }));
    await Promise.all(operations.map((operation) => assert.rejects(operation, { name: 'AbortError' })));
    await near.send(Buffer.of(2), { tag: 1 });
    assert.deepEqual([...(await far.receive()).data], [2]);
  });

  pairTest("a flush ignores a send that was aborted, whatever the signal's reason", async ({ near }) => {
    const controller = new AbortController();
    const [sent, flushed] = [near.send(pattern(MiB), { signal: controller.signal }), near.flush()];
    controller.abort(new RdmaError('ERR_RDMA_CANCELLED', 'The reason of another call.'));
    await Promise.all([assert.rejects(sent, coded('CANCELLED')), flushed]);
  });

  pairTest(
    'iteration ends cleanly although another receive answers the end with close',
    async ({ near, far }) => {
      const other = far.receive({ tag: 9 }).catch(() => far.close());
      const [messages] = await Promise.all([collect(far), other, near.close()]);
      assert.deepEqual(messages, []);
    },
  );

  pairTest('discard drops the earliest match, and a flush does not hide that', async ({ near, far }) => {
    assert.equal(far.discard(), false);
    const dropped = [near.send(pattern(MiB), { tag: 1 }), near.flush()].map((each) =>
      assert.rejects(each, coded('CANCELLED')),
    );
    await near.send(Buffer.of(1), { tag: 1 });
    await transfer(near, far, Buffer.of(2), { tag: 2 }, { tag: 2 });
    assert.equal(far.discard({ tag: 3 }), false);
    assert.equal(far.discard({ tag: 1 }), true);
    await Promise.all(dropped);
    assert.equal((await far.receive()).data[0], 1);
  });
}
