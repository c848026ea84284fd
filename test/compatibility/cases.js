// This release against the last one, which is built from git history. unit/ runs these over TCP, and rxe/ over RDMA.
import assert from 'node:assert/strict';
import { once } from 'node:events';
import { buffer } from 'node:stream/consumers';
import { test } from 'node:test';
import * as current from 'pindown';
import { MiB, coded, host, stillPending, transfer, until } from '../support/connected.js';
import { assertPattern, pattern } from '../support/pattern.js';
import { importReleased } from '../support/released.js';
import { bothWays, mixedSizes } from '../support/traffic.js';

const released = await importReleased();

/** Gives both ends, and their contexts. `fresh` runs this release, and `old` the last one. */
async function connectAcross(t, transport, dialer) {
  const contexts = {
    fresh: current.createContext({ transport }),
    old: released.createContext({ transport }),
  };
  t.after(() => Promise.all(Object.values(contexts).map((context) => context[Symbol.asyncDispose]())));
  const listener = dialer === 'fresh' ? 'old' : 'fresh';
  const server = await contexts[listener].listen({ host, port: 0, secret: 'shared' });
  const near = await contexts[dialer].connect({
    host,
    port: server.address().port,
    secret: 'shared',
    timeout: 60_000,
  });
  const far = await server.accept();
  assert.deepEqual([near.info.transport, far.info.transport], [transport, transport]);
  return { near, far, [dialer]: near, [listener]: far, contexts };
}

/** `breakLink(pair)` makes the link fail soon. */
export function compatibilityCases(transport, breakLink) {
  for (const [dialer, role] of [
    ['fresh', 'listens'],
    ['old', 'dials'],
  ]) {
    const across = (name, body) =>
      test(`${transport}, the release ${role}: ${name}`, async (t) =>
        body(await connectAcross(t, transport, dialer), t));

    across('messages, suspensions and a rebuilt link, and then a clean end', async (pair, t) => {
      const { near, far, contexts } = pair;
      await bothWays(pair, mixedSizes(1, MiB));

      for (const context of Object.values(contexts)) {
        await context.suspend();
        const traffic = bothWays(pair, [5, MiB]);
        assert.ok(await stillPending(traffic, 50));
        await context.resume();
        await traffic;
      }

      breakLink(pair, t);
      await bothWays(pair, mixedSizes(1, MiB));
      await until(() => Object.values(contexts).every((context) => context.stats().reconnects > 0));

      await near.close();
      assert.deepEqual(await Promise.all([near.closed, far.closed]), [undefined, undefined]);
    });

    across('withdrawn and discarded messages, and then a stream', async ({ near, far, fresh }) => {
      await assert.rejects(fresh.request(pattern(1)), coded('UNSUPPORTED'));
      await assert.rejects(fresh.open('bytes'), coded('UNSUPPORTED'));
      await assert.rejects(fresh.serve(assert.fail), coded('UNSUPPORTED'));
      for (const [from, to] of [
        [near, far],
        [far, near],
      ]) {
        await assert.rejects(from.send(pattern(MiB), { signal: AbortSignal.timeout(1) }), {
          name: 'TimeoutError',
        });
        const discarded = assert.rejects(from.send(pattern(MiB), { tag: 1 }), coded('CANCELLED'));
        await transfer(from, to, pattern(1), { tag: 2 }, { tag: 2 });
        assert.deepEqual([to.discard({ tag: 1 }), to.discard()], [true, false]);
        await discarded;
      }

      const streams = [near.stream(), far.stream()];
      await Promise.all(streams.map((stream, round) => once(stream.end(pattern(MiB + 5, round)), 'finish')));
      assertPattern(await buffer(streams[0]), MiB + 5, 1);
      assertPattern(await buffer(streams[1]), MiB + 5, 0);
      assert.deepEqual(await Promise.all([near.closed, far.closed]), [undefined, undefined]);
    });
  }
}
