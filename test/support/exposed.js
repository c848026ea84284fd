// Exposes bytes at the far end of a pair, and reads them at the near one.
import assert from 'node:assert/strict';

export const BLOCK = 4096;
const MARGIN = Buffer.alloc(8, 0xa5);

export async function share({ near, farContext }, bytes, name = 'bytes') {
  const exposure = await farContext.expose(name, bytes);
  return { exposure, remote: await near.open(name) };
}

export async function readAll(remote, into = Buffer.alloc(remote.size)) {
  await remote.read([{ offset: 0, into }]);
  return into;
}

/** Reads each `[offset, length]` in one call, and checks it and the bytes on either side of its buffer. */
export async function assertRead(remote, bytes, ranges) {
  const buffers = ranges.map(([, length]) => Buffer.alloc(length + 2 * MARGIN.length, MARGIN[0]));
  const inner = (buffer) => buffer.subarray(MARGIN.length, -MARGIN.length);
  await remote.read(ranges.map(([offset], at) => ({ offset, into: inner(buffers[at]) })));
  for (const [at, [offset, length]] of ranges.entries()) {
    const expected = Buffer.concat([MARGIN, bytes.subarray(offset, offset + length), MARGIN]);
    assert.ok(buffers[at].equals(expected), `${length} bytes at offset ${offset} differ`);
  }
}

/** Fills the bytes with the number of a publication. */
export function stamp(bytes, number) {
  return bytes.fill(Buffer.from(Uint32Array.of(number).buffer));
}

/** The number in each block. It fails if a block has several. */
export function stampsOf(bytes) {
  return Array.from({ length: bytes.length / BLOCK }, (_, index) => {
    const block = bytes.subarray(index * BLOCK, (index + 1) * BLOCK);
    assert.ok(block.subarray(4).equals(block.subarray(0, -4)), `block ${index} is torn`);
    return new Uint32Array(Uint8Array.from(block.subarray(0, 4)).buffer)[0];
  });
}
