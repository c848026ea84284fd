// Connections with `encrypt`.
import assert from 'node:assert/strict';
import { test } from 'node:test';
import { createContext } from 'pindown';
import { connectionCases } from '../connection/cases.js';
import { endingCases } from '../connection/endings.js';
import { messageCases } from '../connection/messages.js';
import { requestCases } from '../connection/requests.js';
import { MiB, withPair } from '../support/connected.js';
import { assertPattern, pattern } from '../support/pattern.js';
import { moveBothWays } from '../support/transfers.js';
import { ownFabric } from './fabric.js';
import { leakFreeOn } from './leaks.js';

for (const [near, far, encrypted] of [
  [{}, {}, false],
  [{ encrypt: true }, { encrypt: false }, true],
  [{}, { encrypt: true }, true],
  [{ transport: 'tcp' }, { transport: 'tcp' }, true],
]) {
  test(`${JSON.stringify([near, far])} is ${encrypted ? 'encrypted, and its reads are served' : 'in clear'}`, () =>
    withPair(
      near,
      async (pair) => {
        assert.deepEqual([pair.near.info.encrypted, pair.far.info.encrypted], [encrypted, encrypted]);
        await moveBothWays(pair, MiB + 1);
        await pair.farContext.expose('bytes', pattern(MiB));
        const [remote, into] = [await pair.near.open('bytes'), Buffer.alloc(MiB)];
        await remote.read([{ offset: 0, into }]);
        assertPattern(into, MiB);
        assert.equal(remote.oneSided, !encrypted);
      },
      far,
    ));
}

test('PINDOWN_ENCRYPT sets the default, and must be a yes or a no', async (t) => {
  t.after(() => delete process.env.PINDOWN_ENCRYPT);
  for (const [text, options, encrypted] of [
    ['1', {}, true],
    ['TRUE', {}, true],
    ['0', {}, false],
    ['1', { encrypt: false }, false],
  ]) {
    process.env.PINDOWN_ENCRYPT = text;
    await withPair(options, ({ near }) => assert.equal(near.info.encrypted, encrypted));
  }
  process.env.PINDOWN_ENCRYPT = 'please';
  assert.throws(() => createContext(), /"PINDOWN_ENCRYPT" must be true or false/);
});

const sealed = (cases) => (pairTest) =>
  cases((name, ...rest) => {
    const [body, options] = rest.reverse();
    pairTest(`sealed: ${name}`, { ...options, encrypt: true }, body);
  });

connectionCases('rdma', leakFreeOn(ownFabric().host), [messageCases, endingCases, requestCases].map(sealed));
