// Two real connections, with the real recovery and memory layers. Their links, control sockets and clock are
// simulated, and take their steps in an order that a seed decides.
import assert from 'node:assert/strict';
import { setImmediate } from 'node:timers/promises';
import { Counters } from '../../dist/common/counters.js';
import { Peer } from '../../dist/control/peer.js';
import { Budget } from '../../dist/memory/budget.js';
import { DeviceMemory } from '../../dist/memory/device-memory.js';
import { ReceivePool } from '../../dist/memory/receive-pool.js';
import { allocatePages } from '../../dist/memory/registrar.js';
import { EarlyIntake } from '../../dist/protocol/matching/early-intake.js';
import { ChunkHasher } from '../../dist/protocol/rendezvous/hasher.js';
import { readSettings } from '../../dist/api/options.js';
import { addon } from '../../dist/binding/addon.js';
import { SimulatedClock } from './clock.js';
import { SimulatedDomain } from './domain.js';
import { SimulatedLink } from './link.js';
import { seeded } from './random.js';

const MAX_STEPS = 200_000;
/** Timers this near may fire between any two steps. Others fire only when nothing else can happen. */
const SOON = 250;
const PEER_TIMEOUT = 3_600_000;

class End {
  counters = new Counters();
  domain = new SimulatedDomain();
  blocks = new ReceivePool((buffer) => this.memory.cache.invalidate(buffer));
  /** Buffers whose operations have settled. */
  returned = new WeakSet();
  /** What the peer has said on the TCP socket, in order. */
  mail = [];
  warnings = [];
  links = new Map();
  other;
  /** Whether its event loop is blocked. Its adapter goes on. */
  paused = false;
  #network;
  #probe;

  constructor(network, role, { pinLimit, cache }) {
    this.#network = network;
    this.random = network.random;
    this.budget = new Budget(pinLimit);
    this.memory = new DeviceMemory(this.domain, this.budget, this.counters, cache);
    this.ownBlocks = [allocatePages(4096), allocatePages(4096)].map((bytes) => ({
      bytes,
      region: this.memory.registrar.register(bytes, true, 'reserved'),
      offset: 0,
      borrowed: 0,
    }));
    const liveness = { silence: 0, expectWithin() {}, watchWithin() {}, stop() {} };
    const services = {
      settings: readSettings({ transport: 'rdma', peerTimeout: PEER_TIMEOUT }),
      platform: addon(),
      counters: this.counters,
      clock: network.clock,
      blocks: this.blocks,
      hasher: Object.assign(new ChunkHasher(addon, 0), { step: this.random.pick([1, 60_000]) }),
      intake: new EarlyIntake(network.clock, 2 ** 30),
      warn: (text) => this.warnings.push(text),
      rdmaTransport: () => ({ ports: () => [], build: (negotiation) => this.#build(negotiation) }),
      liveness: () => liveness,
    };
    this.control = {
      socket: {},
      send: (message) => this.other.mail.push((listener) => listener.message(message)),
      write: assert.fail,
      // Each step waits for them anyway.
      waitForMicrotasks() {},
      close: () => {
        this.control.listener = undefined;
        this.other.mail.push((listener) => listener.ended(undefined));
      },
    };
    const agreement = { ...network.terms, role, peerTransport: 'rdma', peerTimeout: PEER_TIMEOUT };
    ({ session: this.session, supervisor: this.supervisor } = new Peer(services, this.control, agreement));
  }

  /** Breaks the link, or the building of one. */
  replaceLink() {
    if (this.link?.open) this.link.fail('a simulated fault');
  }

  suspend() {
    this.suspended = true;
    this.supervisor.setSuspended('local', 2 ** 30);
  }

  resume() {
    this.suspended = false;
    this.supervisor.setSuspended('local', undefined);
  }

  steps(damage) {
    const steps = this.link?.steps(damage, this.paused) ?? [];
    if (this.paused) return steps;
    if (this.mail.length > 0 && this.control.listener) steps.push(() => this.#readMail());
    if (this.#probe) steps.push(() => (this.#probe(), (this.#probe = undefined)));
    return steps;
  }

  #readMail() {
    try {
      this.mail.shift()(this.control.listener);
    } catch (error) {
      this.control.listener.ended(error);
    }
  }

  async #build(negotiation) {
    const { epoch, fail } = negotiation;
    const link = negotiation.own(() => new SimulatedLink(this, epoch, this.#network.shape()));
    this.links.set(epoch, (this.link = Object.assign(link, { fail })));
    negotiation.send({ type: 'queues', epoch });
    await negotiation.next('queues');
    link.connect(this.other.links.get(epoch));
    negotiation.send({ type: 'ready', epoch });
    await negotiation.next('ready');
    await new Promise((resolve) => (this.#probe = resolve));
    return link;
  }

  assertNothingHeld() {
    for (const { region } of this.ownBlocks) region.close();
    this.blocks.empty();
    assert.equal(this.blocks.bytes, 0, 'a block is still being filled');
    this.memory.cache.evict();
    const { entries, bytes } = this.memory.cache;
    this.memory.close();
    const { used, scope } = this.budget;
    const { sender, receiver, traffic } = this.session;
    assert.deepEqual(
      [
        sender.pending,
        receiver.pending,
        receiver.replies.size,
        traffic.requestsPending,
        sender.idle,
        receiver.idle,
      ],
      [0, 0, 0, 0, true, true],
    );
    const held = { entries, bytes, used, ...scope, regions: this.domain.regions.size };
    assert.deepEqual(held, { entries: 0, bytes: 0, used: 0, spare: 0, streams: 0, regions: 0 });
  }
}

export class Network {
  /** May alter what is on the wire. */
  damage = (kind, bytes) => bytes;
  clock = new SimulatedClock();
  #shape;

  /** Whatever `settings` leaves out, the seed chooses. */
  constructor(seed, settings = {}) {
    const random = (this.random = seeded(seed));
    const {
      eagerLimit = random.pick([0, 100, 5000]),
      window = random.pick([1, 2000, 2 ** 24]),
      verify = true,
      sealed = false,
      memory,
      ...shape
    } = settings;
    this.terms = {
      peer: 'simulated:1',
      verify,
      sealKey: sealed ? Buffer.alloc(32, seed) : undefined,
      eagerLimit,
      window,
      peerWindow: window,
      peerPageSize: 4096,
    };
    this.#shape = shape;
    const anyMemory = () => ({
      pinLimit: random.pick([16, 100, 600, 1e5]) * 1024,
      cache: random.chance(0.8),
    });
    const [near, far] = (this.ends = ['dialer', 'listener'].map(
      (role) => new End(this, role, memory ?? anyMemory()),
    ));
    [near.other, far.other] = [far, near];
    for (const { supervisor } of this.ends) supervisor.setSuspended('local', undefined);
  }

  /** Takes one step, after the promises have had their turn. Returns false when there is none to take. */
  async step() {
    await setImmediate();
    const steps = [...this.ends.flatMap((end) => end.steps(this.damage)), ...this.clock.steps(SOON)];
    if (steps.length === 0) steps.push(...this.clock.steps(PEER_TIMEOUT / 10));
    this.random.pick(steps.length > 0 ? steps : [() => {}])();
    return steps.length > 0;
  }

  async settle() {
    for (let steps = 0; await this.step(); steps++)
      assert.ok(steps < MAX_STEPS, 'the ends never fell silent');
  }

  /** Destroys whatever is still open, and checks that nothing is held. */
  async dispose() {
    for (const { session } of this.ends) session.destroy();
    await this.settle();
    for (const end of this.ends) end.assertNothingHeld();
    assert.equal(this.clock.timers, 0);
  }

  /** The sizes of one end of a new link. */
  shape() {
    const { pick } = this.random;
    return {
      packetSize: pick([48, 256, 4096]),
      slots: pick([4, 5, 16]),
      sendSlots: pick([1, 2, 16]),
      depth: pick([1, 2, 8]),
      chunkSize: pick([4096, 50_000]),
      ...this.#shape,
    };
  }
}

/** Records how a promise settles, in `state` and `value`. */
export function track(promise, onSettled = () => {}) {
  const tracked = { state: 'pending' };
  const settle = (state) => (value) => onSettled(Object.assign(tracked, { state, value }));
  promise.then(settle('resolved'), settle('rejected'));
  return tracked;
}
