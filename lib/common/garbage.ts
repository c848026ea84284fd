// A program that moves large messages leaves dead buffers behind at gigabytes a second. Left to itself, V8 answers
// every 30 MB of them with a full collection, which costs several times what moving them did. Nearly all die young,
// so a collection of the young generation alone frees them, in a fiftieth of the time.

/** Less than what makes V8 start a full collection, even of a small heap. */
const BYTES_BETWEEN_COLLECTIONS = 8 * 2 ** 20;

type Collect = (options: { type: 'minor' }) => void;

let collect: Collect | undefined;
let bytes = 0;

/** V8 gives its collector only to a context that is made while a flag is set. The flag is put back at once. */
function findCollector(): Collect {
  const { setFlagsFromString } = process.getBuiltinModule('node:v8');
  const { runInNewContext } = process.getBuiltinModule('node:vm');
  const find = () => runInNewContext('globalThis.gc') as Collect | undefined;
  const exposed = find();
  if (exposed !== undefined) return exposed;
  setFlagsFromString('--expose-gc');
  const found = find();
  setFlagsFromString('--no-expose-gc');
  // Another thread may have put the flag back first.
  return found ?? (() => void (collect = undefined));
}

/** Counts a buffer that will probably be garbage soon. It may collect the earlier ones. */
export function expectGarbage(length: number): void {
  if (bytes >= BYTES_BETWEEN_COLLECTIONS) {
    bytes = 0;
    (collect ??= findCollector())({ type: 'minor' });
  }
  bytes += length;
}
