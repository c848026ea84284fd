// The cipher, and sealed links on a simulated wire that reads, alters and replays what it carries.
import assert from 'node:assert/strict';
import { createCipheriv, hkdfSync, randomBytes } from 'node:crypto';
import { test } from 'node:test';
import { addon } from '../../dist/binding/addon.js';
import { addPacketChecksum } from '../../dist/wire/packets.js';
import { LaneSeal } from '../../dist/wire/seal.js';
import { Span } from '../../dist/wire/span.js';
import { Network, track } from '../simulation/network.js';

const key = randomBytes(32);
const marker = 'a marker that must stay private';
const way = { epoch: 3, lane: 'chunks', sender: 'dialer' };

function sealed(seal, plain) {
  const bytes = Buffer.alloc(plain.length + 16);
  seal.apply(plain, 0, bytes, 0, plain.length);
  return bytes;
}

test('sealed bytes are as docs/internals/protocol.md says, and the key changes after 65,536 uses', () => {
  const [seal, plain] = [new LaneSeal(addon(), key, way, 'seal'), randomBytes(1001)];
  function expected(generation, count) {
    const nonce = Buffer.alloc(12);
    nonce.writeUInt32BE(count, 8);
    const derived = Buffer.from(hkdfSync('sha256', key, '', `3 chunks dialer ${generation}`, 32));
    const cipher = createCipheriv('aes-256-gcm', derived, nonce);
    return Buffer.concat([cipher.update(plain), cipher.final(), cipher.getAuthTag()]);
  }
  assert.deepEqual([sealed(seal, plain), sealed(seal, plain)], [expected(0, 0), expected(0, 1)]);
  for (let count = 2; count < 65_535; count++) seal.skip();
  assert.deepEqual([sealed(seal, plain), sealed(seal, plain)], [expected(0, 65_535), expected(1, 0)]);
});

test('sealed bytes open only whole, once, and on their own way', () => {
  const plain = randomBytes(40);
  const bytes = sealed(new LaneSeal(addon(), key, way, 'seal'), plain);
  const opened = Buffer.alloc(plain.length);
  const opener = (change) => new LaneSeal(addon(), key, { ...way, ...change }, 'open');
  const opens = (seal, from = bytes) => seal.apply(from, 0, opened, 0, from.length - 16);
  const once = opener();
  assert.deepEqual([opens(once), Buffer.from(opened), opens(once)], [true, plain, false]);
  for (const change of [{ epoch: 4 }, { lane: 'packets' }, { sender: 'listener' }])
    assert.equal(opens(opener(change)), false);
  for (let at = 0; at < bytes.length; at++)
    assert.equal(
      opens(
        opener(),
        bytes.map((byte, index) => byte ^ Number(index === at)),
      ),
      false,
    );
  assert.equal(opens(opener(), bytes.subarray(0, -1)), false);
});

test("the addon's cipher keeps within its buffers", () => {
  const { Gcm } = addon();
  const [sealer, opener] = [new Gcm(key, true), new Gcm(key, false)];
  const [short, long] = [Buffer.alloc(32), Buffer.alloc(48)];
  assert.equal(sealer.apply(short, 0, long, 0, 32, 0), true);
  assert.equal(opener.apply(long, 0, short, 0, 32, 0), true);
  for (const call of [
    () => new Gcm(key.subarray(1), true),
    () => sealer.apply(short, 1, long, 0, 32, 0),
    () => sealer.apply(short, 0, long, 1, 32, 0),
    () => sealer.apply(short, 0, short, 0, 32, 0),
    () => sealer.apply(short, -1, long, 0, 8, 0),
    () => opener.apply(short, 0, long, 0, 32, 0),
    () => opener.apply(long, 0, short, 1, 32, 0),
  ])
    assert.throws(call, { name: /^(Type|Range)Error$/ });
});

/** Sends messages that all begin alike over a wire that `meddle` has, and checks what arrives. Gives the network. */
async function exchange(settings, meddle) {
  const roomy = { packetSize: 4096, slots: 16, eagerLimit: 5000, window: 2 ** 24 };
  const network = new Network(1, { ...roomy, sealed: true, ...settings });
  const [from, to] = network.ends.map(({ session }) => session);
  await network.settle();
  network.damage = (kind, bytes) => meddle(kind, bytes, network) ?? bytes;
  for (const size of [100, 100, 100_000, 100_000]) {
    const data = Buffer.alloc(size, marker);
    const [sent, received] = [track(from.send([data], 0)), track(to.receive(0, undefined, 2 ** 30))];
    await network.settle();
    assert.deepEqual([sent.state, received.value.data], ['resolved', data]);
  }
  assert.equal(to.discard(0), false);
  await network.dispose();
  return network;
}

test('the wire holds no marker when sealed, and no bytes twice', async () => {
  for (const isSealed of [false, true]) {
    const wire = { packet: [], chunk: [] };
    await exchange({ sealed: isSealed }, (kind, bytes) => void wire[kind].push(Buffer.from(bytes)));
    for (const seen of Object.values(wire)) {
      assert.equal(Buffer.concat(seen).includes(marker), !isSealed);
      if (isSealed)
        assert.equal(new Set(seen.map((bytes) => bytes.toString('hex', 8, 24))).size, seen.length);
    }
  }
});

/** Each is given the first two packets or chunks of one length, and returns what goes in place of the second. */
const FORGERIES = {
  altered: (_, second) => second.map((byte, at) => byte ^ Number(at === 40)),
  replayed: (first) => Buffer.from(first),
  'cut short': (_, second) => second.subarray(0, -8),
  'cut to less than a tag': (_, second) => second.subarray(0, 8),
  'made up': (_, second) => randomBytes(second.length),
};

for (const [name, forge] of Object.entries(FORGERIES)) {
  for (const victim of ['packet', 'chunk']) {
    test(`a ${victim} that is ${name} is never delivered, even with a right checksum or none`, async () => {
      let first;
      let forged = 0;
      const { ends } = await exchange({ verify: false }, (kind, bytes, network) => {
        if (kind !== victim || bytes.length < 100 || forged > 0) return;
        if (first?.length !== bytes.length) return void (first = Buffer.from(bytes));
        forged++;
        const forgery = forge(first, bytes);
        const { link, session } = network.ends[1];
        if (kind === 'packet')
          addPacketChecksum(addon(), new Span(forgery), forgery.length, link.epoch, session.packets.received);
        return forgery;
      });
      assert.deepEqual([forged, ends[1].counters.mismatches, ends[1].counters.repaired], [1, 1, 1]);
    });
  }
}

test('a buffer that is transferred while its chunk is on the wire fails its receive, and nothing else', async () => {
  const network = new Network(1, { sealed: true, eagerLimit: 100 });
  const [from, to] = network.ends.map(({ session }) => session);
  const into = new Uint8Array(100_000);
  network.damage = (kind, bytes) => {
    if (kind === 'chunk' && into.length > 0) structuredClone(into, { transfer: [into.buffer] });
    return bytes;
  };
  track(from.send([Buffer.alloc(into.length)], 0));
  const received = track(to.receive(0, into, 2 ** 30));
  await network.settle();
  assert.equal(received.value.code, 'ERR_RDMA_BUFFER_CHANGED');

  const data = Buffer.alloc(100_000, marker);
  const [, next] = [track(from.send([data], 0)), track(to.receive(0, undefined, 2 ** 30))];
  await network.settle();
  assert.deepEqual(next.value.data, data);
  await network.dispose();
});
