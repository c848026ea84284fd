// One-sided reads between two hosts.
import assert from 'node:assert/strict';
import { createContext } from 'pindown';
import { MiB } from '../support/connected.js';
import { blockWhileRead, readWhileBlocked } from '../support/exposed.js';
import { barrier, exchange, pairTest, peerAddress, role } from '../support/pair.js';
import { pattern } from '../support/pattern.js';
import { leakFree } from '../support/resources.js';

const folder = process.env.PINDOWN_TEST_MAILBOX;

pairTest(
  "reads arrive exact while the owner's event loop is blocked",
  leakFree(async () => {
    const context = createContext();
    try {
      if (role === 'server') {
        await context.expose('bytes', pattern(6 * MiB + 5));
        const server = await context.listen({ port: 0 });
        await exchange(server.address().port);
        await server.accept();
        await barrier();
        blockWhileRead(folder);
      } else {
        const connection = await context.connect({
          host: peerAddress,
          port: await exchange(),
          timeout: 30_000,
        });
        const remote = await connection.open('bytes');
        await barrier();
        await readWhileBlocked(folder, remote);
        assert.equal(context.stats().verification.mismatches, 0);
      }
      await barrier();
    } finally {
      await context[Symbol.asyncDispose]();
    }
  }),
);
