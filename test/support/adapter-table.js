// The real memory layer on an adapter that is only a table of registrations.
import { setImmediate } from 'node:timers/promises';
import { Counters } from '../../dist/common/counters.js';
import { Budget } from '../../dist/memory/budget.js';
import { ChunkMemory } from '../../dist/memory/chunk-memory.js';
import { ConnectionBuffers } from '../../dist/memory/connection-buffers.js';
import { DeviceMemory } from '../../dist/memory/device-memory.js';

/** Stands for a protection domain. It holds `capacity` bytes, in regions of at most `largest`. */
export class AdapterTable {
  used = 0;
  registrations = 0;
  inBackground = 0;
  refusals = 0;

  constructor({ capacity = Infinity, largest = Infinity } = {}) {
    Object.assign(this, { capacity, largest });
  }

  register({ length }) {
    if (length > this.largest || this.used + length > this.capacity) {
      this.refusals++;
      throw Object.assign(new Error('The table is full.'), { code: 'ENOMEM' });
    }
    this.used += length;
    return { id: ++this.registrations, close: () => (this.used -= length) };
  }

  async registerInBackground({ length }) {
    this.inBackground++;
    await setImmediate();
    return this.register({ length });
  }
}

/** One context's memory and, if `connected`, the receiving direction of one connection. */
export function memoryOn(table, options) {
  const { pinLimit, maxSegments, connected, least } = { pinLimit: 2 ** 40, connected: true, ...options };
  const [budget, counters] = [new Budget(pinLimit), new Counters()];
  const memory = new DeviceMemory(table, budget, counters, true, maxSegments);
  const buffers = connected ? ConnectionBuffers.take(memory.registrar) : undefined;
  if (least) buffers.shrink();
  const chunks = buffers && new ChunkMemory(memory, buffers.staging('receive'), true);

  /** Leases all of `bytes`, a chunk at a time, and returns how many would have been copied. */
  function move(bytes, chunkSize = 2 ** 20) {
    let copied = 0;
    for (let at = 0; at < bytes.length;) {
      const lease = chunks.lease(bytes, at, Math.min(chunkSize, bytes.length - at), 'cached');
      copied += lease.staging?.length ?? 0;
      at += lease.length;
      lease.release();
    }
    return copied;
  }

  function close() {
    buffers?.close();
    memory.close();
  }
  return { table, budget, counters, memory, buffers, chunks, move, close };
}
