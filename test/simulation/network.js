// Two real sessions, with the real memory layer, joined by simulated links in an order that a seed decides.
import assert from 'node:assert/strict';
import { setImmediate } from 'node:timers/promises';
import { Counters } from '../../dist/common/counters.js';
import { RdmaError } from '../../dist/errors.js';
import { Budget } from '../../dist/memory/budget.js';
import { DeviceMemory } from '../../dist/memory/device-memory.js';
import { allocatePages } from '../../dist/memory/registrar.js';
import { Session } from '../../dist/protocol/session.js';
import { addon } from '../../dist/binding/addon.js';
import { SimulatedDomain } from './domain.js';
import { SimulatedLink } from './link.js';
import { seeded } from './random.js';

const MOST_STEPS = 200_000;

class End {
  counters = new Counters();
  domain = new SimulatedDomain();
  /** Buffers whose operations have settled. */
  returned = new WeakSet();
  /** What the peer has said on the TCP socket, in order. */
  mail = [];
  packetsSent = 0;
  over = false;
  link;
  peer;

  constructor(random, terms, { pinLimit, cache }) {
    this.random = random;
    this.budget = new Budget(pinLimit);
    this.memory = new DeviceMemory(this.domain, this.budget, this.counters, cache);
    this.ownBlocks = [allocatePages(4096), allocatePages(4096)].map((bytes) => ({
      bytes,
      region: this.memory.registrar.register(bytes, true, 'reserved'),
      offset: 0,
    }));
    this.session = new Session(this, terms, addon(), this.counters);
  }

  get linked() {
    return this.link?.open === true;
  }

  replaceLink() {
    if (!this.linked) return;
    this.link.open = false;
    this.session.detach();
    const { peer } = this.link;
    this.peer.mail.push(() => peer.open && this.peer.replaceLink());
  }

  sayGoodbye() {
    const { session } = this.peer;
    this.peer.mail.push(() => session.guard(() => session.goodbyeArrived()));
  }

  shutDown(error) {
    this.over = true;
    this.link.open = false;
    const code = error?.code === 'ERR_RDMA_INTEGRITY' ? error.code : 'ERR_RDMA_PEER_LOST';
    this.peer.mail.push(() => this.peer.session.fail(new RdmaError(code, 'The peer has ended.')));
  }

  assertNothingHeld() {
    for (const { region } of this.ownBlocks) region.close();
    this.memory.cache.evict();
    const { entries, bytes } = this.memory.cache;
    this.memory.close();
    const { used, scope } = this.budget;
    const held = { entries, bytes, used, ...scope, regions: this.domain.regions.size };
    assert.deepEqual(held, { entries: 0, bytes: 0, used: 0, spare: 0, streams: 0, regions: 0 });
  }
}

export class Network {
  /** May alter what is on the wire. */
  damage = (kind, bytes) => bytes;
  links = 0;
  #shape;

  /** Whatever `settings` leaves out, the seed chooses. */
  constructor(seed, settings = {}) {
    const random = (this.random = seeded(seed));
    const {
      eagerLimit = random.pick([0, 100, 5000]),
      window = random.pick([1, 2000, 2 ** 24]),
      ...shape
    } = settings;
    this.terms = { verify: true, eagerLimit, window, peerWindow: window, peerPageSize: 4096 };
    this.#shape = shape;
    const memory = () => ({ pinLimit: random.pick([16, 100, 600, 1e5]) * 1024, cache: random.chance(0.8) });
    const [near, far] = (this.ends = [0, 1].map(() => new End(random, this.terms, memory())));
    [near.peer, far.peer] = [far, near];
    this.#relink();
  }

  /** Takes one step, after the promises have had their turn. Returns false when there is none to take. */
  async step() {
    await setImmediate();
    const steps = this.ends.flatMap((end) => this.#stepsOf(end));
    if (this.ends.every((end) => !end.linked && !end.over)) steps.push(() => this.#relink());
    this.random.pick(steps.length > 0 ? steps : [() => {}])();
    return steps.length > 0;
  }

  async settle() {
    for (let steps = 0; await this.step(); steps++)
      assert.ok(steps < MOST_STEPS, 'the ends never fell silent');
  }

  /** Destroys whatever is still open, and checks that nothing is held. */
  async dispose() {
    for (const { session } of this.ends) session.destroy();
    await this.settle();
    for (const end of this.ends) end.assertNothingHeld();
  }

  #stepsOf(end) {
    if (end.over) return [];
    const { link, mail, session } = end;
    const steps = link.steps(this.damage);
    if (mail.length > 0) steps.push(() => mail.shift()());
    if (link.open && !link.attached)
      steps.push(() => ((link.attached = true), session.attach(link, link.peerReceived)));
    return steps;
  }

  #relink() {
    const { pick } = this.random;
    const packetSize = pick([48, 256, 4096]);
    for (const end of this.ends) {
      const shape = {
        slots: pick([4, 5, 16]),
        sendSlots: pick([1, 2, 16]),
        depth: pick([1, 2, 8]),
        chunkSize: pick([4096, 50_000]),
      };
      end.link = new SimulatedLink(end, this.links, { packetSize, ...shape, ...this.#shape });
      end.link.peerReceived = end.peer.session.channel.received;
    }
    for (const end of this.ends) end.link.peer = end.peer.link;
    this.links++;
  }
}

/** Records how a promise settles, in `state` and `value`. */
export function track(promise, onSettled = () => {}) {
  const tracked = { state: 'pending' };
  const settle = (state) => (value) => onSettled(Object.assign(tracked, { state, value }));
  promise.then(settle('resolved'), settle('rejected'));
  return tracked;
}
