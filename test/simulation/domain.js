import assert from 'node:assert/strict';

/** A protection domain without a device. Its regions can be refused, and can go stale. */
export class SimulatedDomain {
  regions = new Map();
  refusals = 0;
  /** Decides on each registration, by its size. */
  refuses = () => false;
  #lastId = 0;

  register(bytes) {
    if (this.refuses(bytes.length)) {
      this.refusals++;
      throw Object.assign(new Error('refused'), { code: 'ENOMEM' });
    }
    const id = ++this.#lastId;
    this.regions.set(id, { bytes, pages: bytes });
    return { id, close: () => assert.ok(this.regions.delete(id), 'a region was closed twice') };
  }

  /** From now on the adapter and the CPU see different pages of this buffer. */
  makeStale(buffer) {
    for (const region of this.regions.values()) {
      if (region.bytes.buffer === buffer) region.pages = new Uint8Array(region.bytes.length);
    }
  }

  /** The memory that an adapter would touch for this piece. */
  resolve({ region: { id }, offset, length }) {
    const region = this.regions.get(id);
    assert.ok(
      region && offset + length <= region.pages.length,
      'the link touched memory that is not registered',
    );
    return region.pages.subarray(offset, offset + length);
  }
}
