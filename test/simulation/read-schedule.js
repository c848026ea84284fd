// One seeded story of exposures, publications, reads and faults, and what must be true of each read.
import assert from 'node:assert/strict';
import { WatchedBytes } from '../../dist/common/watched-bytes.js';
import { allocatePages } from '../../dist/memory/registrar.js';
import { ExposedBytes } from '../../dist/protocol/reads/exposed-bytes.js';
import { OpenedExposure } from '../../dist/protocol/reads/opened.js';
import { serveExposures } from '../../dist/protocol/reads/owner.js';
import { ReadPiece } from '../../dist/protocol/reads/piece.js';
import { Reader } from '../../dist/protocol/reads/reader.js';
import { pattern } from '../support/pattern.js';
import { Network, track } from './network.js';
import { ReadAdapter } from './read-pairs.js';

const BLOCK = 4096;
const ACTS = 50;
const SETTLED = 0x5e;
/** Each version of an exposure's bytes is a different stretch of this. */
const NOISE = pattern(400_000);
const contents = (version, start, end) => NOISE.subarray(start + 7 * version, end + 7 * version);

/** An exposure, and for each block the versions that a read which begins now may see. */
class Owned {
  publishing = 0;
  scribbled = false;

  constructor(name, size, { platform }) {
    this.name = name;
    this.bytes = Buffer.alloc(size);
    const { buffer, byteOffset } = this.bytes;
    this.exposed = new ExposedBytes(
      { buffer, byteOffset, size },
      allocatePages(BLOCK),
      Number(name),
      platform,
    );
    this.blocks = Array.from({ length: Math.ceil(size / BLOCK) }, () => ({ versions: [], floor: 0 }));
  }

  async publish(version, first, end) {
    const blocks = this.blocks.slice(first, end);
    const [start, stop] = [first * BLOCK, Math.min(this.bytes.length, end * BLOCK)];
    contents(version, start, stop).copy(this.bytes, start);
    for (const block of blocks) block.versions.push(version);
    this.publishing++;
    await this.exposed.publish(start, stop - start);
    this.publishing--;
    for (const block of blocks) block.floor = Math.max(block.floor, version);
  }

  assertRead(offset, into, floors) {
    for (let at = offset; at < offset + into.length;) {
      const block = Math.floor(at / BLOCK);
      const end = Math.min(offset + into.length, (block + 1) * BLOCK);
      const found = into.subarray(at - offset, end - offset);
      const fits = (version) => version >= floors[block] && found.equals(contents(version, at, end));
      assert.ok(this.blocks[block].versions.some(fits), `block ${block} is of no publication that it may be`);
      at = end;
    }
  }
}

class Story {
  counts = Object.fromEntries(
    'succeeded aborted NOT_EXPOSED BUFFER_CHANGED ended oneSidedReads refusedReads damaged repaired'
      .split(' ')
      .map((name) => [name, 0]),
  );
  /** Each is called at the end. */
  checks = [];
  versions = 0;

  constructor(seed) {
    const network = (this.network = new Network(seed, { packetSize: 4096 }));
    const random = (this.random = network.random);
    const damageRate = random.pick([0, 0, 0.02, 0.3]);
    this.sides = network.ends.map((end) => {
      const adapter = new ReadAdapter(end, network.clock, this.counts);
      const owned = [];
      const find = (name) => owned.find((each) => each.name === name && each.visible)?.exposed;
      serveExposures(end.session, { named: find, identified: (identity) => find(String(identity)) });
      adapter.damage = (bytes) => {
        if (random.chance(damageRate)) (this.counts.damaged++, (bytes[random.below(bytes.length)] ^= 1));
        return bytes;
      };
      for (const domain of [end.domain, adapter.domain])
        domain.refuses = random.pick([() => false, () => false, () => random.chance(0.3)]);
      return {
        end,
        adapter,
        owned,
        reader: new Reader(end.session),
        opened: [],
        controllers: [],
        buffers: [],
      };
    });
  }

  act() {
    const { random } = this;
    const [side, other] = random.chance(0.8) ? this.sides : this.sides.toReversed();
    const owned = random.pick([...other.owned.slice(-2), other.owned.at(-1)]);
    const { end } = random.pick(this.sides);
    const roll = random.below(100);
    if (owned === undefined || roll < 3) this.expose(other);
    else if (side.opened.length === 0 || roll < 9) this.open(side, owned);
    else if (roll < 55) this.read(side, random.pick(side.opened.slice(-2)));
    else if (roll < 70) this.publish(owned);
    else if (roll < 77) side.controllers.pop()?.abort('aborted');
    else if (roll < 79) this.scribble(owned);
    else if (roll < 82) this.close(other, owned);
    else if (roll < 85) other.adapter.domain.makeStale(owned.bytes.buffer);
    else if (roll < 86) side.end.domain.makeStale(side.reader.pipeline?.lane.scratch.buffer);
    else if (roll < 88) side.end.domain.makeStale(side.buffers.at(-1)?.buffer);
    else if (roll < 91) end.replaceLink();
    else if (roll < 93) end.suspend();
    else if (roll < 99) this.resume();
    else if (random.chance(0.5)) end.session.destroy();
    else this.expect(end.session.close());
  }

  resume() {
    for (const { end } of this.sides) if (end.suspended) end.resume();
  }

  /** It must have settled by the end. What `onSettled` throws fails the story. */
  expect(promise, onSettled = () => {}) {
    const outcome = track(promise, () => {
      try {
        onSettled(outcome);
      } catch (error) {
        this.checks.unshift(() => assert.ifError(error));
      }
    });
    this.checks.push(() => assert.notEqual(outcome.state, 'pending'));
  }

  expose(side) {
    const size = 1 + this.random.below(this.random.pick([9000, 100_000, 330_000]));
    const owned = new Owned(String(++this.versions), size, side.adapter);
    side.owned.push(owned);
    const published = owned.publish(this.versions, 0, owned.blocks.length);
    this.expect(published, () => (owned.visible = !owned.exposed.closed));
  }

  publish(owned) {
    const first = this.random.pick([0, this.random.below(owned.blocks.length)]);
    const end = this.random.pick([first + 1, owned.blocks.length]);
    if (!owned.exposed.closed) this.expect(owned.publish(++this.versions, first, end));
  }

  /** A publication under way might take the change for its own. */
  scribble(owned) {
    if (owned.publishing > 0) return;
    owned.scribbled = true;
    owned.bytes[this.random.below(owned.bytes.length)]++;
  }

  close({ adapter }, owned) {
    owned.visible = false;
    this.expect(owned.exposed.close(), () => {
      owned.closed = true;
      for (const { bytes } of adapter.domain.regions.values())
        assert.notEqual(bytes.buffer, owned.bytes.buffer);
    });
  }

  open(side, owned) {
    this.expect(OpenedExposure.open(side.reader, owned.name), ({ state, value }) => {
      if (state === 'resolved') side.opened.push({ opened: value, owned });
      else assert.match(value.code, /NOT_EXPOSED|CLOSED|PEER_LOST/);
    });
  }

  read(side, { opened, owned }) {
    const { random } = this;
    const ranges = Array.from({ length: 1 + random.below(3) }, () => {
      const offset = random.pick([0, random.below(opened.size), BLOCK * random.below(owned.blocks.length)]);
      const length = random.pick([
        opened.size - offset,
        1 + random.below(Math.min(20_000, opened.size - offset)),
      ]);
      return { offset, into: Buffer.alloc(length) };
    });
    side.buffers.push(ranges[0].into);
    const controller = new AbortController();
    side.controllers.push(controller);
    const [floors, wasClosed] = [owned.blocks.map(({ floor }) => floor), owned.closed];
    const pieces = ranges.map(
      ({ offset, into }) => new ReadPiece(new WatchedBytes(into, 0), 0, offset, into.length),
    );
    this.expect(opened.read(pieces, controller.signal), ({ state, value }) => {
      if (state === 'resolved') {
        assert.ok(!wasClosed, 'a closed exposure was read');
        for (const { offset, into } of ranges) owned.assertRead(offset, into, floors);
      }
      this.counts[state === 'resolved' ? 'succeeded' : this.excuse(value, owned, side)]++;
      for (const { into } of ranges) {
        into.fill(SETTLED);
        this.checks.push(() =>
          assert.ok(into.equals(Buffer.alloc(into.length, SETTLED)), 'a settled read wrote'),
        );
      }
    });
  }

  /** Why a read was entitled to fail. */
  excuse(reason, owned, { end }) {
    if (reason === 'aborted') return reason;
    if (reason.code === 'ERR_RDMA_NOT_EXPOSED' && owned.exposed.closed) return 'NOT_EXPOSED';
    if (reason.code === 'ERR_RDMA_BUFFER_CHANGED' && owned.scribbled) return 'BUFFER_CHANGED';
    const ending = [end, end.other].some(
      ({ session }) => session.closing.requested || session.closing.refusal,
    );
    if (ending && /CLOSED|PEER_LOST/.test(reason.code)) return 'ended';
    throw reason;
  }

  async run() {
    const { network, random } = this;
    for (let act = 0; act < ACTS; act++) {
      this.act();
      for (let steps = random.pick([0, 3, 15, 40]); steps > 0 && (await network.step()); steps--);
    }
    this.resume();
    await network.settle();
    for (const side of this.sides) for (const owned of side.owned) this.close(side, owned);
    await network.settle();
    for (const check of this.checks) check();
    for (const { end, adapter, reader } of this.sides) {
      assert.deepEqual([reader.pending, adapter.domain.regions.size], [0, 0]);
      this.counts.repaired += end.counters.repaired;
    }
    await network.dispose();
    return this.counts;
  }
}

/** Plays one story, and resolves to how often each kind of thing happened in it. */
export function runReadSchedule(seed) {
  return new Story(seed).run();
}
