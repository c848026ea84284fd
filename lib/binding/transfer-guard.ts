// The addon keeps a buffer's bytes alive for as long as an adapter or another thread uses them, by holding V8's
// backing store. Node 22 defeats that: its `transfer(newLength)` reallocates the store in place, and so frees bytes
// that a peer may be reading or writing. V8 has no way to forbid it for one buffer, and copying every message would
// end zero copy. So there the two methods are made to do what later Nodes do, which is to copy into a new store and
// leave the old one to its last holder. A program cannot tell the difference.

type Transfer = (this: ArrayBuffer, newLength?: number) => ArrayBuffer;

/** The first V8 of a supported Node that never reallocates. */
const FIRST_SAFE_V8 = 13;

function withoutReallocation(transfer: Transfer): Transfer {
  return new Proxy(transfer, {
    apply(_, buffer: ArrayBuffer, [newLength]: [number?]) {
      if (newLength === undefined || buffer.resizable) return transfer.call(buffer, newLength);
      // This checks the length before anything is detached.
      const result = new ArrayBuffer(newLength);
      const old = transfer.call(buffer);
      if (old.byteLength === result.byteLength) return old;
      new Uint8Array(result).set(new Uint8Array(old, 0, Math.min(old.byteLength, result.byteLength)));
      // Unless the addon holds them, this frees the bytes at once.
      transfer.call(old, 0);
      return result;
    },
  });
}

/** Keeps this thread's `ArrayBuffer` from freeing bytes that the addon holds. */
export function guardTransfers(): void {
  if (Number.parseInt(process.versions.v8) >= FIRST_SAFE_V8) return;
  for (const name of ['transfer', 'transferToFixedLength']) {
    const method = Reflect.get(ArrayBuffer.prototype, name) as Transfer | undefined;
    if (method !== undefined) Reflect.set(ArrayBuffer.prototype, name, withoutReallocation(method));
  }
}
