// Queue pairs on the model's devices, through the raw binding, so that no policy of pindown's stands in between.
import { setTimeout as sleep } from 'node:timers/promises';
import { Access, CompletionCell, addon } from '../../dist/binding/addon.js';
import { Opcode, SendFlag, WorkList } from '../../dist/binding/work-list.js';

const everyRight = Access.localWrite | Access.remoteWrite | Access.remoteRead;
const defaultShape = {
  port: 1,
  sendDepth: 16,
  receiveDepth: 16,
  maxSegments: 1,
  maxInline: 0,
  access: everyRight,
};

/** Opens a device of `host`. The test `t` closes it. */
export function openDevice(t, host, name = host.devices[0].name) {
  host.enter(t);
  const device = new (addon().Device)(name);
  t.after(() => device.close());
  return device;
}

/** One queue pair with its own completion queue and memory. */
export class End {
  events = [];

  constructor(t, host, { name, size = 4096, ...shape } = {}) {
    const native = addon();
    this.device = openDevice(t, host, name);
    this.device.watch(
      () => this.events.push('completion'),
      (event) => this.events.push(event),
    );
    [this.port] = this.device.query().ports;
    this.domain = new native.ProtectionDomain(this.device);
    this.queue = new native.CompletionQueue(this.device, 64, 1);
    this.bytes = Buffer.alloc(size);
    this.region = this.domain.register(this.bytes, everyRight);
    t.after(() => [this.pair, this.region, this.queue, this.domain].forEach((each) => each?.close()));
    this.pair = this.makePair(shape);
  }

  makePair(shape) {
    return new (addon().QueuePair)(this.domain, this.queue, this.queue, { ...defaultShape, ...shape });
  }

  /** With a `gidIndex`, packets carry a global route header. A lost packet fails after about 12 ms. */
  aimAt(other, { gidIndex, ...route } = {}) {
    this.pair.connect({
      ...{ mtu: 1024, localSequence: 0, remoteSequence: 0, trafficClass: 0, serviceLevel: 0 },
      ...{ timeout: 10, retryCount: 2, rnrRetry: 7, readsInitiated: 1, readsServed: 1 },
      remoteNumber: other.pair.number,
      remoteLid: other.port.lid,
      remoteGid: other.port.gids.find(({ index }) => index === gidIndex)?.gid,
      gidIndex: gidIndex ?? 0,
      ...route,
    });
  }

  #work(opcode, length) {
    const work = new WorkList();
    work.add(1, opcode, SendFlag.signaled);
    work.segment(this.region.id, 0, length);
    return work;
  }

  send(length = 8) {
    const { cells, length: count } = this.#work(Opcode.send, length);
    this.pair.postSend(cells, count);
  }

  readFrom(other, length) {
    const work = this.#work(Opcode.read, length);
    work.remote(other.region.remoteKey, addon().addressOf(other.bytes));
    this.pair.postSend(work.cells, work.length);
  }

  receive() {
    const { cells, length } = this.#work(0, this.bytes.length);
    this.pair.postReceive(cells, length);
  }

  /** The status of the next completion, if there is one. */
  poll() {
    const cells = new Float64Array(CompletionCell.cells);
    return this.queue.poll(cells) === 0 ? undefined : addon().statusName(cells[CompletionCell.status]);
  }

  async completion() {
    for (;;) {
      const status = this.poll();
      if (status) return status;
      await sleep(1);
    }
  }
}

export function join(near, far, route) {
  near.aimAt(far, route);
  far.aimAt(near, route);
  return [near, far];
}

/** Sends a message, and resolves to whether it arrived. Throws unless both ends agree about that. */
export async function arrives(near, far) {
  far.receive();
  near.send();
  const outcome = `${await near.completion()} ${far.poll()}`;
  if (outcome === 'IBV_WC_SUCCESS IBV_WC_SUCCESS') return true;
  if (outcome === 'IBV_WC_RETRY_EXC_ERR undefined') return false;
  throw new Error(`The ends saw ${outcome}.`);
}
