// Two connections, joined by a link that hands over packets by reference and moves no payload.
import { setImmediate } from 'node:timers/promises';
import { SessionConnection } from '../../../dist/connection.js';
import { Counters } from '../../../dist/common/counters.js';
import { Budget } from '../../../dist/memory/budget.js';
import { SEGMENT_SIZE } from '../../../dist/memory/cache.js';
import { DeviceMemory } from '../../../dist/memory/device-memory.js';
import { ChunkMemory } from '../../../dist/memory/chunk-memory.js';
import { ConnectionBuffers } from '../../../dist/memory/connection-buffers.js';
import { Session } from '../../../dist/protocol/session.js';
import { readSettings } from '../../../dist/settings.js';
import { addon } from '../../../dist/binding/addon.js';

const settings = readSettings();

export function memoryWithoutDevice(counters = new Counters()) {
  return new DeviceMemory({ register: () => ({ id: 0, close() {} }) }, new Budget(2 ** 40), counters, true);
}

class End {
  epoch = 0;
  chunkSize = SEGMENT_SIZE;
  /** Milliseconds spent on this end, its application's promises included. */
  busy = 0;
  peer;
  #events = [];
  #packets = 0;

  constructor() {
    const counters = new Counters();
    const memory = memoryWithoutDevice(counters);
    this.reserve = ConnectionBuffers.take(memory.registrar);
    const { slotSize, receiveSlots, depth } = this.reserve.geometry;
    Object.assign(this, { packetSize: slotSize, slots: receiveSlots, peerSlots: receiveSlots, depth });
    this.leasers = {
      send: new ChunkMemory(memory, this.reserve.staging('send'), false),
      receive: new ChunkMemory(memory, this.reserve.staging('receive'), true),
    };
    const { verify, eagerLimit, maxUnreceived: window, maxMessageSize } = settings;
    const terms = { verify, eagerLimit, window, peerWindow: window, peerPageSize: addon().pageSize };
    const fail = (reason) => {
      throw new Error(`The benchmark's connection failed: ${reason}`);
    };
    this.session = new Session({ replaceLink: fail, shutDown: fail }, terms, addon(), counters);
    this.connection = new SessionConnection({
      session: this.session,
      released: Promise.resolve(),
      maxMessageSize,
    });
  }

  nextPacket() {
    return this.peer.reserve.receiveSlot(this.#packets).bytes;
  }

  sendPacket(length) {
    const [slot, { session }] = [this.nextPacket(), this.peer];
    this.#packets++;
    this.peer.#events.push(() => session.packetArrived(slot, length));
  }

  lease(direction, bytes, offset, length, placement) {
    return this.leasers[direction].lease(bytes, offset, length, placement);
  }

  sendChunk({ length }) {
    this.#events.push(() => this.session.chunkSent());
    this.peer.#events.push(() => this.peer.session.chunkArrived(length));
  }

  reuseSlots() {}

  receiveChunk() {}

  /** Handles what has arrived, and lets the application react. */
  async turn() {
    const start = performance.now();
    for (const handle of this.#events.splice(0)) handle();
    this.session.batchEnded();
    await setImmediate();
    this.busy += performance.now() - start;
  }
}

/** Runs the two applications by turns, and resolves to the seconds that each end took, as if it had a core to itself. */
export async function timeEnds(send, receive) {
  const [sender, receiver] = [new End(), new End()];
  [sender.peer, receiver.peer] = [receiver, sender];
  for (const end of [sender, receiver]) end.session.attach(end, 0);
  let running = 2;
  const start = (end, application) => {
    application(end.connection).then(() => running--);
    return end.turn();
  };
  await start(receiver, receive);
  await start(sender, send);
  while (running > 0) {
    await receiver.turn();
    await sender.turn();
  }
  return { sender: sender.busy / 1000, receiver: receiver.busy / 1000 };
}
