// What becomes of work requests that are refused, or whose region is closed under them.
import assert from 'node:assert/strict';
import { readFileSync } from 'node:fs';
import { test } from 'node:test';
import { faults } from '../faults/faults.js';
import { collectUntil } from '../support/collect.js';
import { MiB, coded } from '../support/connected.js';
import { vmPin } from '../support/resources.js';
import { loopback, perform, remoteOf, succeeded } from '../support/verbs.js';

async function writing(t) {
  const ends = loopback(t);
  const inbox = Buffer.alloc(6);
  const target = await ends.domain.register(inbox, { access: ['remoteWrite'] });
  const source = await ends.domain.register(Buffer.from('stale!'));
  return { ...ends, inbox, source, write: { opcode: 'write', segments: [source], remote: remoteOf(target) } };
}

test('no later call posts the start of a refused chain', async (t) => {
  const { domain, near, far, inbox, source, write } = await writing(t);
  const throwing = await domain.register(Buffer.alloc(8));
  Object.defineProperty(throwing, 'length', { get: () => assert.fail('refused') });
  for (const region of [new Proxy(source, {}), Object.create(source), throwing]) {
    assert.throws(() => near.pair.postSend([write, { segments: [{ region, length: 1 }] }]), /region|refused/);
    far.pair.postReceive({});
    await perform(near, {});
    await succeeded(far.queue);
    assert.deepEqual(inbox, Buffer.alloc(6));
  }
});

test('a chain that the driver refuses half way fails the pair, and says so', async (t) => {
  const { near, write } = await writing(t);
  faults.reset();
  faults.refuseSend({ nth: 2 });
  const chain = [1, 2].map((id) => ({ ...write, id }));
  assert.throws(
    () => near.pair.postSend(chain),
    coded('VERBS', { message: /may have started.*error state/ }),
  );
  assert.equal(faults.observed().refusedSends, 1);
  assert.equal((await near.queue.wait()).id, 1);
  near.pair.postSend(write);
  assert.equal((await near.queue.wait()).status, 'IBV_WC_WR_FLUSH_ERR');
});

function isMapped(address) {
  const ranges = readFileSync('/proc/self/maps', 'latin1').matchAll(/^(\w+)-(\w+) rw/gm);
  return [...ranges].some(([, from, to]) => BigInt(`0x${from}`) <= address && address < BigInt(`0x${to}`));
}

test("a closed region's bytes stay until its requests end", async (t) => {
  for (const end of ['completion', 'close']) {
    const { domain, far } = loopback(t);
    // The allocator gives a buffer this large its own mapping, which goes when it is freed.
    const buffer = new ArrayBuffer(64 * MiB);
    const region = await domain.register(new Uint8Array(buffer, 32 * MiB, 32));
    far.pair.postReceive({ segments: [region] });
    const pinned = vmPin();
    region.close();
    assert.ok(vmPin() < pinned);
    assert.throws(() => far.pair.postReceive({ segments: [region] }), coded('UNREGISTERED'));
    structuredClone(buffer, { transfer: [buffer] });
    let rounds = 0;
    await collectUntil(() => ++rounds === 2);
    assert.ok(isMapped(region.address));

    far.pair[end === 'close' ? 'close' : 'fail']();
    if (end === 'completion') await far.queue.wait();
    await collectUntil(() => !isMapped(region.address));
  }
});
