// Ceilings: work that any verified transfer must do, with no transport at all.
import { createRequire } from 'node:module';
import { setImmediate } from 'node:timers/promises';
import { addon } from '../../../../dist/binding/addon.js';
import { KiB, depthFor } from '../../units.js';
import { bufferOf, buffersFor, inLanes } from '../buffers.js';
import { job, serving } from '../control.js';

export function checksum() {
  // pindown's own build of XXH3 prefetches further ahead than the stock one, so it is the higher ceiling.
  const own = job.ownBuild && addon().checksum;
  const hash = own
    ? (bytes) => own(bytes, 0, bytes.length, 1, 0)
    : createRequire(import.meta.url)(job.bareChecksum);

  /** Both ends hash their buffers, at the same time. */
  function stream(size) {
    const buffers = buffersFor(size);
    return (count) => {
      for (let at = 0; at < count; at++) hash(buffers[at % buffers.length]);
    };
  }

  /** Only the reader hashes. */
  function reads(size) {
    if (serving) return () => {};
    const hashPages = stream(size);
    return (count) => hashPages(count * job.batch);
  }

  return { stream, reads };
}

/** A receiver of small messages: each packet is copied in, as the model does, and hashed, and each message copied out. */
export const delivery = () => ({
  stream(size) {
    if (!serving) return () => {};
    const { checksum } = addon();
    const [wire, slot, buffers] = [bufferOf(32 * KiB), bufferOf(32 * KiB), buffersFor(size)];
    const inPacket = Math.floor(slot.length / size);
    const receive = (at) => {
      if (at % inPacket === 0) {
        slot.set(wire);
        checksum(slot, 0, slot.length, 1, at);
      }
      const bytes = new Uint8Array(slot.buffer, (at % inPacket) * size, size);
      const data = job.allocates ? new Uint8Array(bytes) : buffers[at % buffers.length];
      if (!job.allocates) data.set(bytes);
      return Promise.resolve({ tag: 0, data });
    };
    return (count) => inLanes(size, count, receive);
  },
});

/** Both ends encrypt their buffers, at the same time. The addon reaches OpenSSL with less ado than node:crypto does. */
export const cipher = () => ({
  stream(size) {
    const [gcm, buffers, sealed] = [
      new (addon().Gcm)(Buffer.alloc(32), true),
      buffersFor(size),
      Buffer.alloc(size + 16),
    ];
    return (count) => {
      for (let at = 0; at < count; at++) gcm.apply(buffers[at % buffers.length], 0, sealed, 0, size, at);
    };
  },
});

/** Both ends allocate buffers and touch their pages. */
export const allocate = () => ({
  stream: (size) => async (count) => {
    for (let at = 0; at < count; at++) {
      if (at % depthFor(size) === 0) await setImmediate();
      const bytes = Buffer.alloc(size);
      for (let page = 0; page < size; page += 4096) bytes[page] = 1;
    }
  },
});
