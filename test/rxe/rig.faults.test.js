// Shows, with verification off so that nothing repairs them, that the injected faults do what they claim.
import assert from 'node:assert/strict';
import { beforeEach, test } from 'node:test';
import { createContext } from 'pindown';
import { faults } from '../faults/faults.js';
import { addressOf } from '../faults/memory.js';
import { assertPattern, pattern } from '../support/pattern.js';
import { leakFree } from '../support/resources.js';

const size = 2 ** 20;

function connected(body) {
  return leakFree(async () => {
    const context = createContext({ verify: false });
    const server = await context.listen({ host: '127.0.0.1', port: 0 });
    const [sender, receiver] = await Promise.all([
      context.connect({ host: '127.0.0.1', port: server.address().port }),
      server.accept(),
    ]);
    const transfer = async (bytes) => (await Promise.all([receiver.receive(), sender.send(bytes)]))[0].data;
    try {
      await body({ context, transfer });
    } finally {
      await context.close();
    }
  });
}

beforeEach(() => faults.reset());

test(
  'injected damage reaches the receiver, once, and spares the sender',
  connected(async ({ transfer }) => {
    const message = pattern(size);
    const damagedOffset = () => faults.observed().damagedAddress - addressOf(message);

    faults.flipByte({ offset: 70_000 });
    const flipped = await transfer(message);
    flipped[damagedOffset()] ^= 0xff;
    assertPattern(flipped, size);

    faults.repeatBlock({ offset: 70_000 });
    const repeated = await transfer(message);
    const offset = damagedOffset();
    assert.deepEqual(repeated.subarray(offset, offset + 512), message.subarray(offset - 512, offset));

    assertPattern(await transfer(message), size);
    assert.equal(faults.observed().damagedSends, 2);
  }),
);

test(
  'injected refusals reach the library',
  connected(async ({ context }) => {
    faults.refuseRegistrations();
    await assert.rejects(context.pin(pattern(size)), { code: 'ERR_RDMA_PIN_LIMIT' });
    const { refusals, registeredBytes } = faults.observed();
    assert.ok(refusals > 0);
    faults.disarm();
    (await context.pin(pattern(size)))[Symbol.dispose]();
    assert.equal(faults.observed().registeredBytes, registeredBytes + size);
  }),
);

test(
  'injected queue pair failures reach the library',
  connected(async ({ context, transfer }) => {
    faults.failQueuePairs({ minLength: 70_000 });
    assertPattern(await transfer(pattern(size)), size);
    assert.ok(faults.observed().failedQueuePairs > 0);
    assert.ok(context.stats().reconnects > 0);
  }),
);
