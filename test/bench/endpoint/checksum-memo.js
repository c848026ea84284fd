// Makes a peer that does no hashing, so that the other end alone sets the pace. This is the benchmark's one reach
// past the public API.
//
// A chunk's checksum depends on its bytes, its message's number and its offset. Every message here has the same
// bytes, and each new connection numbers its messages alike, so the true checksums of one serve for the next.
import { addon } from '../../../dist/binding/addon.js';

/** Call it before making a context. Only chunks of the ArrayBuffers added to `buffers` are remembered. */
export function rememberChecksums() {
  const { checksum } = addon();
  const known = new Map();
  const memo = { buffers: new Set(), bytesRemembered: 0 };
  addon().checksum = (bytes, start, end, number, offset) => {
    if (!memo.buffers.has(bytes.buffer)) return checksum(bytes, start, end, number, offset);
    const key = `${bytes.byteOffset + start} ${end - start} ${number} ${offset}`;
    if (known.has(key)) memo.bytesRemembered += end - start;
    else known.set(key, checksum(bytes, start, end, number, offset));
    return known.get(key);
  };
  return memo;
}
