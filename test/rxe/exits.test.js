// Processes and workers that end, or stop answering, with work in flight.
import assert from 'node:assert/strict';
import { once } from 'node:events';
import { test } from 'node:test';
import { Worker } from 'node:worker_threads';
import { createContext } from 'pindown';
import { startChild } from '../support/child.js';
import { MiB, coded, stillPending } from '../support/connected.js';
import { pairTest } from '../support/memory.js';
import { assertPattern, pattern } from '../support/pattern.js';
import { withRemote } from '../support/remote.js';
import { leakFree } from '../support/resources.js';
import { another, landing } from '../support/transfers.js';

const script = new URL('fixtures/peer.js', import.meta.url);
const child = (scenario) => (port) => startChild(script, { args: [scenario, port] });
const worker = (scenario) => (port) => new Worker(script, { argv: [scenario, port] });
const guardedTest = (name, body) => test(name, leakFree(body));

guardedTest('importing, and creating a context, open nothing', () =>
  startChild(new URL('fixtures/import-only.js', import.meta.url)).succeeded(),
);

guardedTest('a context that was never used closes, twice', async () => {
  const context = createContext();
  await Promise.all([context.close(), context.close()]);
  await assert.rejects(context.listen({ port: 0 }), coded('CLOSED'));
});

guardedTest('after close a process exits by itself', () =>
  withRemote({}, child('closeAndReturn'), async (connection, peer) => {
    assertPattern((await connection.receive()).data, MiB);
    await peer.succeeded();
    assert.equal(await connection.closed, undefined);
  }),
);

guardedTest('everything arrives from processes that send, close and exit at once', async () => {
  const oneProcess = () =>
    withRemote({}, child('sendAndClose'), async (connection, peer) => {
      let round = 0;
      for await (const { data } of connection) assertPattern(data, round < 100 ? round * 11 : MiB, round++);
      assert.equal(round, 101);
      await peer.succeeded();
    });
  await Promise.all([oneProcess(), oneProcess()]);
});

pairTest('everything arrives from 25 connections that send and close at once', async (pair) => {
  for (let round = 0; round < 25; round++) {
    const { near, far } = await another(pair);
    void near.send(pattern(round * 1000, round));
    await near.close();
    assertPattern((await far.receive()).data, round * 1000, round);
    assert.equal(await far.closed, undefined);
  }
});

/** The other half of the peer's `transferBothWays`. */
function transferBothWays(connection, { send, receive } = {}) {
  const [data, into] = [pattern(32 * MiB), Buffer.alloc(32 * MiB)];
  const operations = [connection.send(data, { signal: send }), connection.receive({ into, signal: receive })];
  const outcomes = Promise.allSettled(operations);
  return {
    into,
    operations,
    failures: outcomes.then((each) => each.map(({ reason }) => reason?.code ?? reason)),
  };
}
const LOST = 'ERR_RDMA_PEER_LOST';

guardedTest('process.exit in mid-flight is quiet, and the peer is told', () =>
  withRemote({}, child('exitInFlight'), async (connection, peer) => {
    assert.deepEqual(await transferBothWays(connection).failures, [LOST, LOST]);
    await peer.succeeded();
  }),
);

guardedTest('a worker that exits in mid-flight releases everything', () =>
  withRemote({}, worker('exitInFlight'), async (connection, peer) => {
    const outcomes = await Promise.all([transferBothWays(connection).failures, once(peer, 'exit')]);
    assert.deepEqual(outcomes, [[LOST, LOST], [0]]);
  }),
);

guardedTest('worker.terminate in mid-flight releases everything', () =>
  withRemote({}, worker('stayInFlight'), async (connection, peer) => {
    const { into, failures } = transferBothWays(connection);
    await landing(into);
    await peer.terminate();
    assert.deepEqual(await failures, [LOST, LOST]);
  }),
);

for (const [aborted, expected] of [
  ['send', ['aborted', undefined]],
  ['receive', [undefined, 'aborted']],
]) {
  guardedTest(`an aborted ${aborted} rejects although the peer is stopped, and harms no other call`, () =>
    withRemote({}, child('outlastAbort'), async (connection, peer) => {
      const controller = new AbortController();
      const { into, operations, failures } = transferBothWays(connection, { [aborted]: controller.signal });
      await landing(into);
      process.kill(peer.pid, 'SIGSTOP');
      assert.ok(await stillPending(Promise.race(operations), 700));
      controller.abort('aborted');
      await assert.rejects(Promise.race(operations), (reason) => reason === 'aborted');
      if (aborted === 'receive') into.fill(0x5a);
      process.kill(peer.pid, 'SIGCONT');
      assert.deepEqual(await failures, expected);
      await connection.close();
      const outcomes = aborted === 'send' ? 'done ERR_RDMA_CLOSED\n' : 'ERR_RDMA_CANCELLED done\n';
      assert.equal((await peer.succeeded()).stdout, outcomes);
      if (aborted === 'send') assertPattern(into, into.length);
      else assert.ok(into.equals(Buffer.alloc(into.length, 0x5a)));
    }),
  );
}
