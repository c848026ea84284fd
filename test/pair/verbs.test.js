import assert from 'node:assert/strict';
import { Device, ProtectionDomain } from 'pindown/verbs';
import { barrier, exchange, pairTest, role } from '../support/pair.js';
import { assertPattern, pattern } from '../support/pattern.js';
import { everyRight, openEnd, perform, succeeded } from '../support/verbs.js';

const [ownRound, peerRound] = role === 'server' ? [1, 2] : [2, 1];

/** Connects to the other guest, and lets it reach `bytes`. */
async function expose(t, bytes, access = everyRight) {
  const device = new Device();
  t.after(() => device.close());
  const domain = new ProtectionDomain(device);
  const end = openEnd(domain);
  const { address, remoteKey } = await domain.register(bytes, { access });
  const peer = await exchange({ endpoint: end.pair.endpoint, address: String(address), key: remoteKey });
  end.pair.connect(peer.endpoint);
  await barrier();
  return { domain, end, remote: { address: BigInt(peer.address), key: peer.key } };
}

pairTest('each guest reads, then writes, the memory of the other', async (t) => {
  const size = 2 ** 20 + 1;
  const exposed = pattern(size, ownRound);
  const { domain, end, remote } = await expose(t, exposed);
  const copy = Buffer.alloc(size);
  await perform(end, { opcode: 'read', segments: [await domain.register(copy)], remote });
  assertPattern(copy, size, peerRound);

  end.pair.postReceive({});
  await barrier();
  const segments = [await domain.register(pattern(size, ownRound + 10))];
  end.pair.postSend({ opcode: 'write', segments, remote, immediate: ownRound });
  const completions = [await succeeded(end.queue), await succeeded(end.queue)];
  const { immediate, length } = completions.find(({ opcode }) => opcode === 'receiveWrite');
  assert.deepEqual([immediate, length], [peerRound, size]);
  assertPattern(exposed, size, peerRound + 10);
  await barrier();
});

pairTest("each guest adds to, then swaps, the other's counter", async (t) => {
  const [counter, old] = [new BigUint64Array(1), new BigUint64Array(20)];
  const { domain, end, remote } = await expose(t, counter);
  const region = await domain.register(old);
  const into = (index) => ({ remote, segments: [{ region, offset: 8 * index, length: 8 }] });
  const add = 2n ** 40n + 1n;
  end.pair.postSend(Array.from(old, (_, index) => ({ opcode: 'fetchAndAdd', add, ...into(index) })));
  for (let index = 0; index < old.length; index++) await succeeded(end.queue);
  assert.deepEqual(
    old,
    old.map((_, index) => BigInt(index) * add),
  );

  await perform(end, { opcode: 'compareAndSwap', compare: 1n, swap: 99n, ...into(0) });
  await perform(end, { opcode: 'compareAndSwap', compare: 20n * add, swap: BigInt(ownRound), ...into(1) });
  await barrier();
  assert.deepEqual([old[0], old[1], counter[0]], [20n * add, 20n * add, BigInt(peerRound)]);
});

pairTest('a write to a region that allows only reads fails, and changes nothing', async (t) => {
  const exposed = pattern(4096);
  const { domain, end, remote } = await expose(t, exposed, ['remoteRead']);
  if (role === 'client') {
    end.pair.postSend({ opcode: 'write', segments: [await domain.register(Buffer.alloc(4096))], remote });
    assert.equal((await end.queue.wait()).status, 'IBV_WC_REM_ACCESS_ERR');
  }
  await barrier();
  assertPattern(exposed, 4096);
});
