import assert from 'node:assert/strict';
import { addon } from '../../dist/binding/addon.js';
import { ChunkMemory } from '../../dist/memory/chunk-memory.js';
import { isIntact, addPacketChecksum } from '../../dist/wire/packets.js';
import { Span } from '../../dist/wire/span.js';

/** One end of a link whose every step is taken by the scheduler. Like an adapter, it touches memory late. */
export class SimulatedLink {
  info = { transport: 'rdma', device: 'simulated0' };
  peer;
  open = true;
  #end;
  #listener;
  #woken = false;
  #packetsOut = [];
  #chunksOut = [];
  #granted = [];
  #packetsIn = [];
  #chunksIn = [];
  #chunksSent = 0;
  #slotsRead = [];

  constructor(end, epoch, { packetSize, slots, sendSlots, depth, chunkSize }) {
    const { memory, ownBlocks } = (this.#end = end);
    const packet = Span.allocate(packetSize);
    const chunkMemory = {
      send: new ChunkMemory(memory, ownBlocks[0], false),
      receive: new ChunkMemory(memory, ownBlocks[1], true),
    };
    this.epoch = epoch;
    this.packets = {
      packetSize,
      slots,
      next: () => (this.#packetsOut.length < sendSlots ? packet : undefined),
      send: (length, position) => {
        assert.ok(length <= packetSize);
        addPacketChecksum(addon(), packet, length, epoch, position);
        this.#packetsOut.push(Buffer.from(packet.bytes.subarray(0, length)));
      },
      isIntact: (slot, length, position) => isIntact(addon(), slot, length, epoch, position),
      reuseSlots: (count) => {
        assert.ok(count <= this.#slotsRead.length, 'a slot was reused before it was read');
        for (const slot of this.#slotsRead.splice(0, count)) slot.fill(0xee);
      },
    };
    this.chunks = {
      chunkSize,
      depth,
      send: (lease) =>
        assert.ok(this.#chunksOut.push(lease) + this.#chunksSent <= depth, 'the send queue overflowed'),
      receive: (lease) =>
        assert.ok(this.#granted.push(lease) + this.#chunksIn.length <= depth, 'the receive queue overflowed'),
    };
    this.chunks.flush = () => {};
    this.memory = {
      lease(direction, bytes, ...rest) {
        const lease = chunkMemory[direction].lease(bytes, ...rest);
        return lease && Object.assign(lease, { simulatedBuffer: lease.staging ? undefined : bytes.buffer });
      },
      forget: (bytes) => memory.cache.invalidate(bytes.buffer),
    };
  }

  connect(peer) {
    this.peer = peer;
    this.packets.peerSlots = peer.packets.slots;
  }

  start(listener) {
    this.#listener = listener;
  }

  wake() {
    this.#woken = true;
  }

  close() {
    this.open = false;
  }

  /** What could happen next. `damage(kind, bytes)` may alter what is on the wire. */
  steps(damage, paused) {
    if (!this.open || this.#listener === undefined) return [];
    const listener = this.#listener;
    const steps = [];
    const completion = (handle) => () => {
      handle();
      if (this.open) listener.batchEnded();
    };
    if (this.peer.open && this.#packetsOut.length > 0)
      steps.push(() => (this.#movePacket(damage), this.wake()));
    if (this.peer.open && this.#chunksOut.length > 0) steps.push(() => this.#moveChunk(damage));
    if (paused) return steps;
    if (this.#packetsIn.length > 0) steps.push(completion(() => this.#readPackets()));
    if (this.#chunksIn.length > 0)
      steps.push(completion(() => listener.chunkArrived(this.#chunksIn.shift())));
    if (this.#chunksSent > 0) steps.push(completion(() => (this.#chunksSent--, listener.chunkSent())));
    if (this.#woken) steps.push(completion(() => (this.#woken = false)));
    return steps;
  }

  #movePacket(damage) {
    const { peer } = this;
    assert.ok(
      peer.#slotsRead.length + peer.#packetsIn.length < peer.packets.slots,
      'a packet was sent with no receive posted',
    );
    peer.#packetsIn.push(damage('packet', this.#packetsOut.shift()));
  }

  #readPackets() {
    for (const packet of this.#packetsIn.splice(0)) {
      this.#slotsRead.push(packet);
      if (this.open) this.#listener.packetArrived(new Span(packet), packet.length);
    }
  }

  #moveChunk(damage) {
    const { peer } = this;
    const source = this.#chunksOut.shift();
    const target = peer.#granted.shift();
    assert.ok(target, 'a chunk was sent with no receive posted');
    const wire = damage('chunk', Buffer.concat(source ? this.#touch(source) : []));
    assert.ok(wire.length <= target.length, 'a chunk was longer than its grant');
    let at = 0;
    for (const piece of peer.#touch(target)) piece.set(wire.subarray(at, (at += piece.length)));
    peer.#chunksIn.push(wire.length);
    this.#chunksSent++;
  }

  #touch(lease) {
    assert.ok(
      !this.#end.returned.has(lease.simulatedBuffer),
      'the link touched the buffer of a settled operation',
    );
    return lease.pieces.map((piece) => this.#end.domain.resolve(piece));
  }
}
