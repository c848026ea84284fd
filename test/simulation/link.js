import assert from 'node:assert/strict';
import { ChunkMemory } from '../../dist/memory/chunk-memory.js';

/** One end of a link whose every step is taken by the scheduler. Like an adapter, it touches memory late. */
export class SimulatedLink {
  peer;
  open = true;
  attached = false;
  #end;
  #chunkMemory;
  #packet;
  #packetsOut = [];
  #chunksOut = [];
  #granted = [];
  #packetsIn = [];
  #chunksIn = [];
  #chunksSent = 0;
  #slotsTaken = 0;

  constructor(end, epoch, shape) {
    Object.assign(this, { epoch }, shape);
    this.#end = end;
    this.#packet = Buffer.alloc(shape.packetSize);
    const { memory, ownBlocks } = end;
    this.#chunkMemory = {
      send: new ChunkMemory(memory, ownBlocks[0], false),
      receive: new ChunkMemory(memory, ownBlocks[1], true),
    };
  }

  get peerSlots() {
    return this.peer.slots;
  }

  nextPacket() {
    return this.#packetsOut.length < this.sendSlots ? this.#packet : undefined;
  }

  sendPacket(length) {
    assert.ok(length <= this.packetSize);
    this.#end.packetsSent++;
    this.#packetsOut.push(Buffer.from(this.#packet.subarray(0, length)));
  }

  reuseSlots(count) {
    this.#slotsTaken -= count;
    assert.ok(this.#slotsTaken >= this.#packetsIn.length, 'a slot was reused before it was read');
  }

  lease(direction, bytes, ...rest) {
    const lease = this.#chunkMemory[direction].lease(bytes, ...rest);
    return lease && Object.assign(lease, { buffer: bytes.buffer });
  }

  forget(bytes) {
    this.#end.memory.cache.invalidate(bytes.buffer);
  }

  sendChunk(lease) {
    assert.ok(this.#chunksOut.push(lease) + this.#chunksSent <= this.depth, 'the send queue overflowed');
  }

  receiveChunk(lease) {
    assert.ok(
      this.#granted.push(lease) + this.#chunksIn.length <= this.depth,
      'the receive queue overflowed',
    );
  }

  /** What could happen next. `damage(kind, bytes)` may alter what is on the wire. */
  steps(damage) {
    if (!this.open || !this.attached) return [];
    const { session } = this.#end;
    const steps = [];
    const completion = (handle) => () => {
      handle();
      if (this.open) session.batchEnded();
    };
    if (this.peer.open && this.#packetsOut.length > 0) steps.push(completion(() => this.#movePacket(damage)));
    if (this.peer.open && this.#chunksOut.length > 0) steps.push(() => this.#moveChunk(damage));
    if (this.#packetsIn.length > 0) steps.push(completion(() => this.#readPackets()));
    if (this.#chunksIn.length > 0) steps.push(completion(() => session.chunkArrived(this.#chunksIn.shift())));
    if (this.#chunksSent > 0) steps.push(completion(() => (this.#chunksSent--, session.chunkSent())));
    return steps;
  }

  #movePacket(damage) {
    const { peer } = this;
    assert.ok(++peer.#slotsTaken <= peer.slots, 'a packet was sent with no receive posted');
    peer.#packetsIn.push(damage('packet', this.#packetsOut.shift()));
  }

  #readPackets() {
    for (const packet of this.#packetsIn.splice(0, 1 + this.#end.random.below(4))) {
      if (this.open) this.#end.session.packetArrived(packet, packet.length);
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
    assert.ok(!this.#end.returned.has(lease.buffer), 'the link touched the buffer of a settled operation');
    return lease.pieces.map((piece) => this.#end.domain.resolve(piece));
  }
}
