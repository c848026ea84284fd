// One-sided reads for simulated links: the real memory layer, on an adapter whose every step is the scheduler's.
import assert from 'node:assert/strict';
import { addon } from '../../dist/binding/addon.js';
import { ChunkMemory } from '../../dist/memory/chunk-memory.js';
import { ExposedMemory } from '../../dist/memory/exposed-memory.js';
import { ReadBuffers } from '../../dist/memory/read-buffers.js';
import { Registrar } from '../../dist/memory/registrar.js';

/** The domain that peers read in. Like the worst of adapters, it reuses a key at once. */
class ReadableDomain {
  regions = new Map();
  refuses = () => false;
  #later;

  constructor(later) {
    this.#later = later;
  }

  registerInBackground(bytes) {
    return this.#later(() => {
      if (this.refuses()) throw Object.assign(new Error('refused'), { code: 'ENOMEM' });
      let remoteKey = 0;
      while (this.regions.has(remoteKey)) remoteKey++;
      this.regions.set(remoteKey, { bytes, pages: bytes, address: Number(addon().addressOf(bytes)) });
      return { remoteKey, close: () => assert.ok(this.regions.delete(remoteKey)) };
    });
  }

  /** From now on the adapter sees this buffer as it is now. */
  makeStale(buffer) {
    for (const region of this.regions.values())
      if (region.bytes.buffer === buffer) region.pages = Uint8Array.from(region.pages);
  }

  /** Gives nothing where an adapter would refuse. */
  resolve(key, address, length) {
    const region = this.regions.get(key);
    const start = address - region?.address;
    return start >= 0 && start + length <= region.pages.length
      ? region.pages.subarray(start, start + length)
      : undefined;
  }
}

class SimulatedLane {
  open = true;
  #adapter;
  #link;
  #buffers;
  #listener;
  #memory;
  #peerNumber;
  #unposted = [];
  #posted = [];
  #completions = 0;

  constructor(adapter, link, buffers, listener) {
    Object.assign(this, { layout: buffers.layout, scratch: buffers.scratch });
    this.largestRead = adapter.end.random.pick([8192, 2 ** 20]);
    this.end = { number: 0, sequence: 0, depth: 1 };
    [this.#adapter, this.#link, this.#buffers, this.#listener] = [adapter, link, buffers, listener];
    this.#memory = new ChunkMemory(adapter.end.memory, buffers.staging, true);
  }

  connect({ number }) {
    return this.#adapter.later(() => (this.#peerNumber = number));
  }

  lease(...request) {
    return this.#memory.lease(...request);
  }

  forget(bytes) {
    this.#adapter.end.memory.cache.invalidate(bytes.buffer);
  }

  read(into, length, key, address, last) {
    const pieces = into.pieces ?? [{ region: this.#buffers.region, offset: into, length }];
    this.#unposted.push({ pieces, length, key, address, last });
  }

  flush() {
    const { slots, requests } = this.layout;
    assert.ok(
      this.#posted.push(...this.#unposted.splice(0)) <= slots * requests,
      'the send queue overflowed',
    );
  }

  close() {
    if (!this.open) return;
    this.open = false;
    this.#listener.laneClosed();
    this.#buffers.close();
  }

  steps() {
    if (!this.open) return [];
    if (this.#completions > 0 && this.#adapter.end.random.chance(0.5))
      return [() => (this.#completions--, this.#listener.batchArrived())];
    if (this.#posted.length > 0) return [() => this.#move()];
    return this.#completions > 0 ? [() => (this.#completions--, this.#listener.batchArrived())] : [];
  }

  #move() {
    const { end, counts, damage } = this.#adapter;
    const { pieces, length, key, address, last } = this.#posted.shift();
    const { open, reads } = this.#link.peer;
    const source =
      open && reads.admitted === this.#peerNumber && reads.adapter.domain.resolve(key, address, length);
    if (!source) {
      counts.refusedReads++;
      this.close();
      return;
    }
    const wire = damage(Uint8Array.from(source));
    let at = 0;
    for (const piece of pieces) end.domain.resolve(piece).set(wire.subarray(at, (at += piece.length)));
    assert.ok(at >= length, 'a read was longer than its lease');
    counts.oneSidedReads++;
    if (last) this.#completions++;
  }
}

/** Gives one end's links read pairs, and adds their steps to the end's. */
export class ReadAdapter {
  damage = (bytes) => bytes;
  /** Work of other threads, which ends in any order. */
  #background = [];
  #lane;
  #pairsMade = 0;

  constructor(end, clock, counts) {
    Object.assign(this, { end, counts, domain: new ReadableDomain((work) => this.later(work)) });
    this.memory = new ExposedMemory(new Registrar(this.domain, end.budget, end.counters), clock);
    const { hashBlocks, checkBlocks, prepareToWrite } = addon();
    const hashBlocksInBackground = (...job) => this.later(() => hashBlocks(...job));
    this.platform = { hashBlocks, checkBlocks, prepareToWrite, hashBlocksInBackground };

    const [set, steps] = [end.links.set.bind(end.links), end.steps.bind(end)];
    end.links.set = (epoch, link) => set(epoch, this.#equip(link));
    end.steps = (damage) => [
      ...steps(damage),
      ...(this.#lane?.steps() ?? []),
      ...this.#background.map((_, at) => () => this.#background.splice(at, 1)[0]()),
    ];
  }

  later(work) {
    return new Promise((resolve) => this.#background.push(resolve)).then(work);
  }

  #equip(link) {
    const close = link.close.bind(link);
    link.close = () => (close(), this.#lane?.close());
    link.reads = {
      adapter: this,
      keysOf: (exposed) => this.memory.keysOf(exposed),
      distrust: (exposed, generation) => this.memory.distrust(exposed, generation),
      admit: () => {
        const number = (link.reads.admitted = ++this.#pairsMade);
        return this.later(() => ({ number, sequence: 0, depth: 1 }));
      },
      createLane: (listener) => {
        assert.ok(!this.#lane?.open, 'a second lane was made');
        const buffers = ReadBuffers.take(this.end.memory.registrar, Infinity);
        return (this.#lane = buffers && new SimulatedLane(this, link, buffers, listener));
      },
    };
    return link;
  }
}
