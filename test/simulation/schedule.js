// One seeded story of sends, receives, requests, aborts, closes and faults, and what must be true at its end.
import assert from 'node:assert/strict';
import { ByteList } from '../../dist/protocol/rendezvous/byte-list.js';
import { assertPattern, pattern } from '../support/pattern.js';
import { Network, track } from './network.js';
import { Calls } from './requests.js';

const ANY_TAG = -1;

class Story {
  faults = {
    aborts: 0,
    breaks: 0,
    damaged: 0,
    staled: 0,
    destroys: 0,
    suspensions: 0,
    rebuilds: 0,
    drains: 0,
  };

  /** How many messages went into a standing grant. */
  standing = 0;

  constructor(seed) {
    // Messages of about one size, that fit a chunk, earn standing grants.
    this.steady = seed % 4 === 0;
    const network = (this.network = new Network(seed, {
      sealed: seed % 3 === 0,
      ...(this.steady && { chunkSize: 50_000, memory: { pinLimit: 1e8, cache: seed % 5 > 0 } }),
    }));
    const random = (this.random = network.random);
    this.sides = network.ends.map((end) => ({
      end,
      sends: [],
      receives: [],
      /** The ids of the messages, in the order in which their receives resolved. */
      resolved: [],
      waits: [],
      controllers: [],
      buffers: [],
      taken: new Set(),
      ahead: new Set(),
      calls: new Calls(end, end.other),
    }));
    for (const side of this.sides) this.watchArrivals(side);
    const damageRate = random.pick([0, 0, 0.02, 0.3]);
    network.damage = (kind, bytes) => {
      if (bytes.length === 0 || !random.chance(kind === 'chunk' ? damageRate : damageRate / 10)) return bytes;
      bytes[random.below(bytes.length)] ^= 1 << random.below(8);
      this.faults.damaged++;
      return bytes;
    };
    for (const { domain } of network.ends) {
      domain.refuses = random.pick([
        () => false,
        () => !this.steady,
        () => random.chance(0.3),
        (size) => size > (this.steady ? 70_000 : 20_000),
      ]);
    }
  }

  act() {
    const { random } = this;
    const side = random.pick(this.sides);
    const { session, supervisor } = side.end;
    const roll = random.below(132);
    if (roll < 34) this.send(side);
    else if (roll < 70) this.receive(side, random.pick([ANY_TAG, 0, 1]));
    else if (roll < 80) this.abort(side);
    else if (roll < 84) session.discard(random.pick([ANY_TAG, 0, 1]));
    else if (roll < 89) this.flush(side);
    else if (roll < 93) (this.faults.breaks++, side.end.replaceLink());
    else if (roll < 97) this.makeStale(side);
    else if (roll < 99) this.close(side);
    else if (roll < 102) (this.faults.suspensions++, side.end.suspend());
    else if (roll < 106) this.resume();
    else if (roll < 107) (this.faults.rebuilds++, supervisor.rebuild());
    else if (roll < 123) side.calls.request(this.signal(side));
    else if (roll < 129) side.calls.answerOne();
    else if (roll < 131) side.end.paused = true;
    else if (random.chance(0.5)) (this.faults.destroys++, session.destroy());
  }

  flush(side) {
    const flushed = track(side.end.session.flush(this.signal(side)));
    // It answers for the sends before it that had not rejected already.
    side.waits.push(
      Object.assign(flushed, { sends: side.sends.filter(({ state }) => state !== 'rejected') }),
    );
  }

  close(side) {
    if (side.closed !== undefined) return;
    const drain = this.random.chance(0.4);
    this.faults.drains += Number(drain);
    side.closed = track(side.end.session.close(drain));
  }

  /** Notes the small messages that reach an end while it still takes them, and the large ones that it takes in ahead. The size tells which each is. */
  watchArrivals({ end: { session }, taken, ahead }) {
    const { eagerArrived } = session.dispatcher;
    session.dispatcher.eagerArrived = function (channel, tag, id, size, ...rest) {
      if (!session.closing.requested && channel === 0) taken.add(size % 64);
      eagerArrived.call(this, channel, tag, id, size, ...rest);
    };
    const { takeAhead } = session.receiver.large;
    session.receiver.large.takeAhead = function (...limits) {
      const room = takeAhead.apply(this, limits);
      for (let message = session.receiver.messages.arrivals.first; message; message = message.next)
        if (message.ahead) ahead.add(message.size % 64);
      return room;
    };
    const { chunks } = session.receiver.large;
    const { announced } = chunks;
    chunks.announced = (transfer) => {
      announced.call(chunks, transfer);
      if (transfer.chunksOut > 0) this.standing++;
    };
  }

  signal(side) {
    if (this.random.chance(0.5)) return undefined;
    const controller = new AbortController();
    side.controllers.push(controller);
    return controller.signal;
  }

  abort({ controllers }) {
    const [controller] = controllers.splice(-1 - this.random.below(3), 1);
    controller?.abort('aborted');
    if (controller) this.faults.aborts++;
  }

  resume() {
    for (const { end } of this.sides) {
      end.paused = false;
      if (end.suspended) end.resume();
    }
  }

  makeStale({ end, buffers }) {
    end.domain.makeStale(buffers.at(-1));
    this.faults.staled++;
  }

  send(side) {
    const { random } = this;
    const id = side.sends.length;
    // The size tells which message it is.
    const steady = this.steady && random.chance(0.85);
    const size = 64 * (steady ? 300 + random.below(16) : random.below(random.pick([2, 100, 2500]))) + id;
    const data = pattern(size, id);
    const cut = random.chance(0.7) ? size : random.below(size + 1);
    const tag = random.below(2);
    side.buffers.push(data.buffer);
    const sent = side.end.session.send([data.subarray(0, cut), data.subarray(cut)], tag, this.signal(side));
    const returned = () => (side.end.returned.add(data.buffer), data.fill(0));
    side.sends.push(Object.assign(track(sent, returned), { id, size, tag, arrivals: 0 }));
  }

  receive(side, tag, roomy = false) {
    const { random } = this;
    const into =
      roomy || random.chance(0.5) ? undefined : new Uint8Array(random.pick([50, 170_000, 170_000]));
    if (into) side.buffers.push(into.buffer);
    const cuts =
      into && random.chance(0.3)
        ? [0, random.below(50), random.below(into.length)].sort((one, other) => one - other)
        : undefined;
    const parts = cuts && new ByteList(cuts.map((cut, at) => into.subarray(cut, cuts[at + 1])));
    const received = side.end.session.receive(
      tag,
      parts ?? into,
      2 ** 30,
      roomy ? undefined : this.signal(side),
    );
    const tracked = track(received, ({ state, value }) => {
      if (state === 'resolved') tracked.data = Buffer.from(value.data ?? into.subarray(0, value.size));
      if (state === 'resolved') side.resolved.push(tracked.data.length % 64);
      if (into) side.end.returned.add(into.fill(0x77).buffer);
    });
    side.receives.push(Object.assign(tracked, { tag, into }));
  }

  /** Either takes all that is left and then closes, or closes both ends at once. */
  async finish() {
    this.resume();
    this.drained = this.random.chance(0.5);
    if (this.drained) {
      for (const [index, side] of this.sides.entries()) {
        for (let count = this.sides[1 - index].sends.length; count > 0; count--)
          this.receive(side, ANY_TAG, true);
      }
      for (const { calls } of this.sides) calls.serve();
      do await this.network.settle();
      while (this.sides.some(({ calls }) => calls.answerOne()));
      for (const { sends, calls } of this.sides)
        assert.ok(
          [...sends, ...calls.calls].every(({ state }) => state !== 'pending'),
          'a send or a request is stuck',
        );
    }
    for (const side of this.sides) this.close(side);
    // A drain waits for the handlers.
    do await this.network.settle();
    while (this.sides.some(({ calls }) => calls.answerOne()));
  }

  async check() {
    for (const { sends, receives, waits, closed } of this.sides) {
      for (const { state } of [...sends, ...receives, ...waits, closed]) assert.notEqual(state, 'pending');
    }
    const endings = await Promise.all(this.network.ends.map(({ session }) => session.closed));
    this.clean = endings.every((ending) => ending === undefined);
    for (const ending of endings.filter(Boolean)) {
      const explained =
        ending.code === 'ERR_RDMA_INTEGRITY'
          ? this.faults.damaged + this.faults.staled > 3
          : this.faults.destroys > 0 ||
            (/too late/.test(ending.message) && this.faults.aborts > 0) ||
            (/links in a row broke/.test(ending.message) && this.faults.breaks + this.faults.damaged >= 8);
      assert.ok(explained && !/PROTOCOL|VERBS/.test(ending.code), ending);
    }
    for (const { calls } of this.sides) calls.check();
    this.checkDirection(...this.sides);
    this.checkDirection(...this.sides.toReversed());
  }

  checkDirection({ sends, waits, closed }, { receives, taken, ahead, resolved }) {
    for (const { state, value, data, tag, into } of receives) {
      if (into)
        assert.ok(Buffer.alloc(into.length, 0x77).equals(into), 'a settled receive wrote to its buffer');
      if (state === 'rejected') continue;
      const send = sends[data.length % 64];
      assertPattern(data, send.size, send.id);
      assert.ok(value.tag === send.tag && (tag === ANY_TAG || tag === send.tag));
      assert.equal(++send.arrivals, 1);
    }
    const lost = ({ state, id, arrivals }) =>
      state === 'resolved' && arrivals === 0 && !taken.has(id) && !ahead.has(id);
    for (const flush of waits.filter(({ state }) => state === 'resolved'))
      assert.ok(!flush.sends.some(lost), 'a flush resolved for a message that did not arrive');
    if (sends.some(lost)) assert.equal(closed.state, 'rejected', 'a close resolved with a message lost');
    else if (this.clean) assert.equal(closed.state, 'resolved');
    for (const tag of [0, 1]) {
      const ids = resolved.filter((id) => sends[id].tag === tag);
      if (this.faults.aborts === 0)
        assert.deepEqual(
          ids,
          ids.toSorted((one, other) => one - other),
          'a message overtook one with its tag',
        );
    }
    for (const { state, id, size, arrivals } of sends) {
      if (state === 'resolved' && size > this.network.terms.eagerLimit && !ahead.has(id))
        assert.equal(arrivals, 1);
      if (state === 'rejected' && this.clean) assert.equal(arrivals, 0);
    }
  }
}

/** Resolves to counts of what happened, so that the caller can see that every kind of fault did. */
export async function runSchedule(seed) {
  const story = new Story(seed);
  const { network, random } = story;
  for (let turns = story.steady ? 4 : 0; turns > 0; turns--) {
    const [from, to] = turns % 2 ? story.sides : story.sides.toReversed();
    story.send(from);
    story.receive(to, ANY_TAG, true);
    while (to.receives.at(-1).state === 'pending' && (await network.step()));
  }
  for (let actions = 5 + random.below(55); actions > 0; actions--) {
    story.act();
    for (let steps = random.below(random.pick([1, 5, 40])); steps > 0 && (await network.step()); steps--);
  }
  await story.finish();
  await story.check();
  await network.dispose();
  const total = (count) => network.ends.reduce((sum, end) => sum + count(end), 0);
  return {
    ...story.faults,
    standing: story.standing,
    clean: Number(story.clean),
    replies: story.sides.flatMap(({ calls }) => calls.calls).filter(({ state }) => state === 'resolved')
      .length,
    retryable: story.sides.flatMap(({ calls }) => calls.calls).filter(({ value }) => value.retryable).length,
    takenAhead: story.sides.reduce((sum, { ahead }) => sum + ahead.size, 0),
    sealedRepairs: network.terms.sealKey ? total(({ counters }) => counters.repaired) : 0,
    relinks: network.ends[0].links.size - 1,
    refusals: total(({ domain }) => domain.refusals),
    repaired: total(({ counters }) => counters.repaired),
    rendezvous: total(({ counters }) => counters.rendezvous),
  };
}
