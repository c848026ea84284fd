// A peer that keeps within the protocol for as long as it can, and tries to make a session hold memory.
import assert from 'node:assert/strict';
import { test } from 'node:test';
import { setImmediate } from 'node:timers/promises';
import { addon } from '../../dist/binding/addon.js';
import { Counters } from '../../dist/common/counters.js';
import { EarlyIntake } from '../../dist/protocol/matching/early-intake.js';
import { ChunkHasher } from '../../dist/protocol/rendezvous/hasher.js';
import { Outbox } from '../../dist/protocol/packets/outbox.js';
import { Session } from '../../dist/protocol/session.js';
import { Channel, FrameType } from '../../dist/wire/frames.js';
import { PacketHeader } from '../../dist/wire/packets.js';
import { Span } from '../../dist/wire/span.js';
import { SimulatedClock } from '../simulation/clock.js';
import { track } from '../simulation/network.js';
import { seeded } from '../simulation/random.js';
import { KiB, MiB } from '../support/connected.js';

const [SLOTS, PACKET_SIZE, EAGER_LIMIT, WINDOW] = [16, 32 * KiB, 4 * KiB, 512 * KiB];
/** As docs/memory.md gives it: the three inboxes, and the outbox. */
const BOUND = 3 * 3 * WINDOW + 3 * WINDOW + 2 * EAGER_LIMIT + 5 * MiB;
const MAX_PACKETS = 600;

async function realBytes() {
  for (let round = 0; round < 2; round++) await setImmediate(gc());
  const { heapUsed, arrayBuffers } = process.memoryUsage();
  return heapUsed + arrayBuffers;
}

class HostilePeer {
  outbox = new Outbox();
  clock = new SimulatedClock();
  announced = 0;
  /** What each channel has used of its window, less what it knows to be free. */
  queued = [0, 0, 0, -Infinity];
  credits = SLOTS;
  owed = 0;
  received = 0;

  constructor(acknowledges) {
    const terms = {
      verify: false,
      eagerLimit: EAGER_LIMIT,
      window: WINDOW,
      peerWindow: WINDOW,
    };
    const services = {
      platform: addon(),
      counters: new Counters(),
      clock: this.clock,
      blocks: { take() {} },
      hasher: new ChunkHasher(addon, 0),
      intake: new EarlyIntake(this.clock, 2 ** 30),
      warn() {},
    };
    const slot = Span.allocate(PACKET_SIZE);
    const send = (length, position) => {
      this.credits += slot.getUint53(PacketHeader.credits);
      this.owed++;
      if (acknowledges) this.received = position + length - PacketHeader.size;
    };
    this.session = new Session({ shutDown() {} }, terms, services);
    this.ending = track(this.session.closed);
    const packets = {
      packetSize: PACKET_SIZE,
      slots: SLOTS,
      peerSlots: SLOTS,
      next: () => slot,
      send,
      isIntact: () => true,
      reuseSlots() {},
    };
    const chunks = { chunkSize: 4096, depth: 64, send() {}, receive() {}, flush() {} };
    const memory = {
      lease: (_way, _bytes, _offset, length) => ({
        length,
        staging: slot.bytes.subarray(0, length),
        release() {},
      }),
    };
    this.session.attach({ epoch: 0, packets, chunks, memory, wake() {} }, { received: 0 });
  }

  /** Returns whether the window has room for it. */
  spend(channel, size) {
    if (this.queued[channel] >= WINDOW) return false;
    this.queued[channel] += 128 + size;
    return true;
  }

  announce(channel, tag) {
    if (!this.spend(channel, 128)) return false;
    this.outbox.writeFrame({
      type: FrameType.announce,
      channel,
      id: tag,
      tag,
      number: this.announced++,
      size: MiB,
    });
    return true;
  }

  async sendPacket() {
    const payload = Math.min(this.outbox.unsent, PACKET_SIZE - PacketHeader.size);
    const packet = Span.allocate(PacketHeader.size + payload);
    packet.setUint53(PacketHeader.acknowledged, this.received);
    packet.setUint53(PacketHeader.credits, this.owed);
    this.owed = 0;
    this.credits--;
    this.outbox.take(packet, PacketHeader.size, payload);
    this.outbox.acknowledge(this.outbox.sent);
    this.session.dispatcher.packetArrived(packet, packet.length);
    this.session.dispatcher.batchEnded();
    await setImmediate();
  }
}

/** Each writes a few frames. A tag is new each time, and above 2^31, which costs an index the most. */
const moves = {
  'empty messages': (peer, channel, tag) =>
    peer.spend(channel, 0) && peer.outbox.writeEager(channel, tag, tag, 0),
  'full messages': (peer, channel, tag) =>
    peer.spend(channel, EAGER_LIMIT) && peer.outbox.writeEager(channel, tag, tag, EAGER_LIMIT),
  announcements: (peer, channel, tag) => peer.announce(channel, tag),
  withdrawals(peer, channel, tag) {
    if (!peer.announce(channel, tag)) return;
    peer.outbox.writeFrame({ type: FrameType.withdraw, number: peer.announced - 1 });
    // It has not read the word that the window is free, but it knows.
    peer.queued[channel] -= 256;
  },
  cancellations: (peer, channel, tag) =>
    peer.outbox.writeFrame({ type: FrameType.cancel, channel: 1 + (channel & 1), id: tag }),
  pings: (peer) => peer.outbox.writeFrame({ type: FrameType.ping }),
};

/** Resolves to how the session ended, if it did. */
async function flood(names, channels, acknowledges) {
  const before = await realBytes();
  const peer = new HostilePeer(acknowledges);
  let [tag, most] = [2 ** 31, 0];
  for (
    let packets = 1;
    packets <= MAX_PACKETS && peer.ending.state === 'pending' && peer.credits > 0;
    packets++
  ) {
    for (let turns = 0; peer.outbox.unsent < 16 * KiB && turns < 600; turns++)
      for (const name of names) moves[name](peer, channels[turns % channels.length], tag++);
    const exhausted = peer.outbox.unsent === 0;
    await peer.sendPacket();
    // A search for a tag that is not there makes the session index its queue.
    if (packets === 1) peer.session.discard(1);
    if (packets % 200 === 0 || exhausted) most = Math.max(most, (await realBytes()) - before);
    if (exhausted) break;
  }
  most = Math.max(most, (await realBytes()) - before);
  assert.ok(most < BOUND, `${names} on channels ${channels} held ${most} bytes`);
  const code = peer.ending.value?.code;
  assert.ok(code === undefined || code === 'ERR_RDMA_PROTOCOL', peer.ending.value);
  peer.session.destroy();
  return { error: peer.ending.value, most };
}

test('a peer that announces and withdraws, and never acknowledges, is refused', async () => {
  assert.match((await flood(['withdrawals'], [Channel.messages], false)).error.message, /unacknowledged/);
  assert.equal((await flood(['withdrawals'], [Channel.messages], true)).error, undefined);
});

test('a full window costs at most three times its size, in real bytes', async () => {
  for (const name of ['empty messages', 'full messages', 'announcements']) {
    const { most, error } = await flood([name], [Channel.messages], true);
    assert.ok(error === undefined && most > WINDOW / 2 && most < 3 * WINDOW + 512 * KiB, `${name}: ${most}`);
  }
});

test('whatever a peer sends, it is served or refused, within the documented memory', async () => {
  for (let seed = 1; seed <= 12; seed++) {
    const random = seeded(seed);
    const some = (choices) => Array.from({ length: 1 + random.below(3) }, () => random.pick(choices));
    await flood(some(Object.keys(moves)), some(Object.values(Channel)), random.chance(0.5));
  }
});

test('a peer that sends without a credit is refused', async () => {
  const peer = new HostilePeer(true);
  await Promise.all(Array.from({ length: SLOTS + 1 }, () => peer.sendPacket()));
  assert.match(peer.ending.value.message, /without a credit/);
});

test('a peer cannot claim a message by asking for one part of it again and again', async () => {
  const peer = new HostilePeer(true);
  const sent = track(peer.session.send([Buffer.alloc(8192)], 0));
  const grant = {
    type: FrameType.grant,
    id: 0,
    epoch: 0,
    number: 0,
    offset: 4096,
    length: 4096,
    failures: 0,
  };
  for (const frame of [grant, grant, grant, { type: FrameType.done, number: 0 }]) {
    peer.outbox.writeFrame(frame);
    await peer.sendPacket();
  }
  assert.match(sent.value.message, /claims to have message 0/);
});

test('after a burst, an idle connection gives its memory back', async () => {
  const peer = new HostilePeer(true);
  const before = await realBytes();
  const data = Buffer.alloc(EAGER_LIMIT);
  while (peer.session.trySend(data, 0));
  for (let count = 0; count < 120; count++) moves['full messages'](peer, Channel.messages, 0);
  while (peer.outbox.unsent > 0) await peer.sendPacket();
  peer.outbox.trim();
  assert.ok((await realBytes()) - before > MiB);
  while (peer.session.discard(0));
  for (let round = 0; round < 3; round++) {
    await peer.sendPacket();
    peer.clock.tick(300);
  }
  assert.ok((await realBytes()) - before < 300 * KiB);
});
