// `suspend` and `resume`, whatever carries the connection.
import assert from 'node:assert/strict';
import { setTimeout as sleep } from 'node:timers/promises';
import { MiB, coded, host, stillPending, transfer, until } from '../support/connected.js';
import { assertPattern, pattern } from '../support/pattern.js';
import { blockEventLoop, bothWays, mixedSizes } from '../support/traffic.js';

export function suspensionCases(pairTest) {
  pairTest(
    'operations wait at both ends for resume',
    async ({ near, far, nearContext, farContext, server }) => {
      await nearContext.suspend();
      assert.equal(nearContext.stats().pinnedBytes, 0);
      const waiting = [
        transfer(near, far, pattern(10, 1)),
        transfer(far, near, pattern(MiB, 2)),
        nearContext.connect({ host, port: server.address().port }),
        nearContext.listen({ host, port: 0 }),
      ];
      assert.ok(await stillPending(Promise.race(waiting)));
      await nearContext.resume();
      const [small, large] = await Promise.all(waiting);
      assertPattern(small.data, 10, 1);
      assertPattern(large.data, MiB, 2);
      assert.equal(nearContext.stats().reconnects + farContext.stats().reconnects, 0);
    },
  );

  pairTest('both ends suspend at once with transfers in flight, and resume in any order', async (pair) => {
    const { nearContext, farContext } = pair;
    const sizes = mixedSizes(6);
    const traffic = bothWays(pair, sizes);
    for (const order of [
      [nearContext, farContext],
      [farContext, nearContext],
    ]) {
      const { received } = farContext.stats().messages;
      await until(() => farContext.stats().messages.received > received + 2);
      await Promise.all(order.map((context) => context.suspend()));
      assert.ok(farContext.stats().messages.received < sizes.length, 'the traffic ended too soon');
      assert.equal(nearContext.stats().pinnedBytes + farContext.stats().pinnedBytes, 0);
      await order[0].resume();
      await sleep(20);
      await order[1].resume();
    }
    await traffic;
  });

  pairTest(
    'suspensions that cross on the wire leave nothing pinned, and count as no failure',
    async (pair) => {
      const { nearContext, farContext } = pair;
      for (let round = 0; round < 12; round++) {
        await nearContext.suspend();
        await nearContext.resume();
        if (round % 2 === 0) await sleep(round);
        await (round % 3 === 0 ? farContext : nearContext).suspend();
        await Promise.all([nearContext.resume(), farContext.resume()]);
      }
      await bothWays(pair, mixedSizes(1, MiB));
      await Promise.all([nearContext.suspend(), farContext.suspend()]);
      for (const { pinnedBytes, reconnects } of [nearContext.stats(), farContext.stats()])
        assert.deepEqual({ pinnedBytes, reconnects }, { pinnedBytes: 0, reconnects: 0 });
    },
  );

  pairTest('a suspended end outlasts peerTimeout', { peerTimeout: 1000 }, async (pair) => {
    await pair.nearContext.suspend();
    await sleep(1500);
    await pair.nearContext.resume();
    await bothWays(pair, [1]);
  });

  pairTest(
    "a pause after resume is not held against the peer's timeouts",
    { peerTimeout: 500 },
    async (pair) => {
      await pair.nearContext.suspend({ timeout: 1000 });
      await sleep(50);
      await pair.nearContext.resume();
      await new Promise((resolve) => setImmediate(() => resolve(blockEventLoop(1200))));
      await bothWays(pair, [1]);
    },
  );

  pairTest('the peer waits only for the timeout that suspend gave', async ({ near, far, nearContext }) => {
    await nearContext.suspend({ timeout: 200 });
    await assert.rejects(
      far.receive(),
      coded('PEER_LOST', { message: /suspended for more than the 200 ms/ }),
    );
    await assert.rejects(near.receive(), coded('PEER_LOST'));
    await nearContext.resume();
  });

  pairTest('an aborted suspend leaves the context running', async (pair) => {
    const traffic = bothWays(pair, mixedSizes(2));
    await until(() => pair.farContext.stats().messages.received > 2);
    const controller = new AbortController();
    const suspending = pair.nearContext.suspend({ signal: controller.signal });
    controller.abort('enough');
    await assert.rejects(suspending, (reason) => reason === 'enough');
    await traffic;
  });

  pairTest('operations that wait for resume can be aborted', async (pair) => {
    const { near, nearContext, server } = pair;
    await nearContext.suspend();
    const signal = AbortSignal.timeout(20);
    const waiting = [
      near.send(pattern(MiB), { signal }),
      near.receive({ signal }),
      nearContext.connect({ host, port: server.address().port, signal }),
    ];
    await Promise.all(waiting.map((each) => assert.rejects(each, { name: 'TimeoutError' })));
    await nearContext.resume();
    await bothWays(pair, [1, MiB]);
  });

  pairTest('an abort during a suspension costs only its own message', async (pair) => {
    const { near, farContext } = pair;
    const controllers = [new AbortController(), new AbortController()];
    const sends = controllers.map(({ signal }) => near.send(pattern(MiB), { signal }));
    await farContext.suspend();
    // The first abort comes before this end has heard of the suspension, and the second after.
    for (const [index, controller] of controllers.entries()) {
      controller.abort('enough');
      await assert.rejects(sends[index], (reason) => reason === 'enough');
    }
    assert.ok(await stillPending(near.closed, 2500));
    await farContext.resume();
    await transfer(near, pair.far, pattern(1), { tag: 1 }, { tag: 1 });
    assert.equal(pair.far.discard(), false);
    await bothWays(pair, [1, MiB]);
  });

  pairTest('closing a suspended context delivers what waited', async ({ near, far, nearContext }) => {
    await nearContext.suspend();
    const [message] = await Promise.all([transfer(near, far, pattern(MiB, 3)), nearContext.close()]);
    assertPattern(message.data, MiB, 3);
    assert.equal(await far.closed, undefined);
    await assert.rejects(nearContext.resume(), coded('CLOSED'));
    await assert.rejects(nearContext.suspend(), coded('CLOSED'));
  });

  pairTest('disposing of a suspended context rejects what waited', async ({ near, far, nearContext }) => {
    await nearContext.suspend();
    const waiting = [near.send(pattern(1)), near.receive(), nearContext.listen({ host, port: 0 })];
    await Promise.all([
      ...waiting.map((each) => assert.rejects(each, coded('CLOSED'))),
      nearContext[Symbol.asyncDispose](),
    ]);
    assert.equal((await far.closed).code, 'ERR_RDMA_PEER_LOST');
  });

  for (const end of ['nearContext', 'farContext']) {
    pairTest(`a handshake that meets a suspended ${end} finishes after resume`, async (pair) => {
      const connecting = pair.nearContext.connect({ host, port: pair.server.address().port });
      await pair[end].suspend();
      assert.ok(await stillPending(connecting, 500));
      await pair[end].resume();
      await bothWays({ near: await connecting, far: await pair.server.accept() }, [1, MiB]);
    });
  }
}
