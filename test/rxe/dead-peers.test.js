import assert from 'node:assert/strict';
import { test } from 'node:test';
import { createContext } from 'pindown';
import { KiB, MiB, coded, host, stillPending } from '../support/connected.js';
import { assertPattern, pattern } from '../support/pattern.js';
import { withPuppets } from '../support/puppet.js';
import { leakFree } from '../support/resources.js';
import { bothWays } from '../support/traffic.js';

// No timeout can be what notices these deaths.
const patient = { peerTimeout: 3_600_000 };
const SIZE = 3 * MiB;
const chunk = { minLength: 64 * KiB };

async function assertKilled(victim, ...work) {
  await Promise.all(work.map((each) => assert.rejects(each, coded('PEER_LOST'))));
  assert.equal((await victim.exited).signal, 'SIGKILL');
}

const deaths = {
  async 'during the handshake'(victim, server) {
    await victim.call('killAt', {});
    await assert.rejects(victim.join(server), /SIGKILL/);
    await assert.rejects(server.accept({ signal: AbortSignal.timeout(200) }), { name: 'TimeoutError' });
  },
  async 'while idle'(victim, server) {
    const connection = await victim.join(server);
    await Promise.all([assertKilled(victim, connection.receive()), victim.kill()]);
  },
  async 'while suspended'(victim, server) {
    const connection = await victim.join(server);
    await victim.call('suspend');
    await Promise.all([assertKilled(victim, connection.send(pattern(SIZE))), victim.kill()]);
  },
};

for (const [step, command, trigger] of [
  ['before it announces', 'send', {}],
  ['before its first chunk', 'send', chunk],
  ['between two chunks', 'send', { ...chunk, nth: 2 }],
  ['before it grants', 'receive', {}],
  ['between its grants and its verdict', 'receive', { nth: 2 }],
]) {
  deaths[step] = async (victim, server) => {
    const connection = await victim.join(server);
    await victim.call('killAt', trigger);
    const work =
      command === 'send' ? [connection.receive()] : [connection.send(pattern(SIZE)), connection.flush()];
    await Promise.all([assertKilled(victim, ...work), assert.rejects(victim.call(command, SIZE), /SIGKILL/)]);
  };
}

for (const [step, die] of Object.entries(deaths)) {
  test(
    `a peer that is killed ${step} is noticed at once`,
    leakFree(() =>
      withPuppets(createContext(patient), ({ server, puppet }) => die(puppet({ faults: true }), server)),
    ),
  );
}

test(
  'a peer whose event loop is blocked is not dead, and does not hold up others',
  leakFree(() =>
    withPuppets(createContext({ peerTimeout: 2000 }), async ({ context, server, puppet }) => {
      const sleeper = puppet();
      const slow = await sleeper.join(server, { peerTimeout: 2000 });
      const near = await context.connect({ host, port: server.address().port });
      const far = await server.accept();
      const receiving = sleeper.call('receive', SIZE, 1);
      await sleeper.call('block', 8000);
      const sending = slow.send(pattern(SIZE, 1));
      await bothWays({ near, far }, [1, MiB]);
      // Nor is it dead when a new link has to wait for it.
      await context.suspend();
      await context.resume();
      await bothWays({ near, far }, [1]);
      assert.ok(await stillPending(sending, 0), 'the pause ended too soon');
      await Promise.all([sending, receiving, sleeper.call('send', 9, 2)]);
      assertPattern((await slow.receive()).data, 9, 2);
      await sleeper.finish();
    }),
  ),
);
