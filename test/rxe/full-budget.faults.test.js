// An open connection keeps its place in pinned memory while it has no link, whatever comes for that memory meanwhile.
import assert from 'node:assert/strict';
import { setTimeout as sleep } from 'node:timers/promises';
import { createContext } from 'pindown';
import { faults } from '../faults/faults.js';
import { KiB, MiB, coded, host, until, withPair } from '../support/connected.js';
import { faultTest } from '../support/memory.js';
import { move, moveBothWays } from '../support/transfers.js';

/** Calls `take` until it is refused, and resolves to what it gave. */
async function fill(take, refusal) {
  const taken = [];
  await assert.rejects(async () => {
    for (;;) taken.push(await take());
  }, refusal);
  assert.ok(taken.length > 1);
  return taken;
}

const newcomers = {
  pins: ({ farContext }) => fill(() => farContext.pin(Buffer.alloc(8 * KiB)), coded('PIN_LIMIT')),
  dialers: ({ server }, others) =>
    fill(() => others.connect({ host, port: server.address().port, timeout: 60_000 }), {
      message: /Could not pin/,
    }),
};

for (const [kind, arrive] of Object.entries(newcomers)) {
  for (const limit of ['budget', "adapter's table"]) {
    faultTest(`${kind} that fill the ${limit} leave room for a connection whose peer is suspended`, () =>
      withPair(
        {},
        async (pair) => {
          const { nearContext, farContext } = pair;
          await nearContext.suspend();
          await until(() => farContext.stats().pinnedBytes === 0);
          const others = createContext({ pinLimit: MiB });
          try {
            if (limit !== 'budget') faults.refuseRegistrations({ beyond: 256 * KiB });
            await arrive(pair, others);
            assert.equal(faults.observed().refusals > 0, limit !== 'budget');
            // The peer's host would have a table of its own. So this leaves room for one end only.
            if (limit !== 'budget')
              faults.refuseRegistrations({ beyond: faults.observed().registeredBytes + 32 * KiB });
            await nearContext.resume();
            await moveBothWays(pair, 100 * KiB);
          } finally {
            await others[Symbol.asyncDispose]();
          }
        },
        { pinLimit: limit === 'budget' ? 300 * KiB : MiB, peerTimeout: 5000 },
      ),
    );
  }
}

for (const limit of ['budget', "adapter's table"]) {
  faultTest(`resume finds room for all the connections that fitted in the ${limit}`, () =>
    withPair(
      { pinLimit: limit === 'budget' ? MiB : undefined, poll: 'event' },
      async ({ near, far, nearContext, farContext, server }) => {
        if (limit !== 'budget') faults.refuseRegistrations({ beyond: 1.5 * MiB });
        const dial = () => nearContext.connect({ host, port: server.address().port, timeout: 60_000 });
        const last = (await fill(dial, { message: /Could not pin/ })).at(-1);
        await Promise.all([nearContext.suspend(), farContext.suspend()]);
        // A refused connection keeps the others frugal for a second, which would hide the fault.
        await sleep(1100);
        await nearContext.resume();
        await farContext.resume();
        await move(near, far, 100 * KiB);
        await last.send(Buffer.alloc(1));
        await last.flush();
      },
      { poll: 'event' },
    ),
  );
}
