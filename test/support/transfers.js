// Checked transfers. Children and workers use these too, so nothing here loads node:test.
import { host, transfer, until } from './connected.js';
import { assertPattern, pattern } from './pattern.js';

/** Moves `size` bytes from a new buffer into a new buffer, and checks them. */
export async function move(from, to, size, round = 0) {
  const { data } = await transfer(from, to, pattern(size, round), { into: Buffer.allocUnsafeSlow(size) });
  assertPattern(data, size, round);
}

export function moveBothWays({ near, far }, size, round = 0) {
  return Promise.all([move(near, far, size, round), move(far, near, size, round + 0.5)]);
}

/** One more connection between the contexts of a pair. */
export async function another({ nearContext, server }) {
  const near = await nearContext.connect({ host, port: server.address().port, timeout: 60_000 });
  return { near, far: await server.accept() };
}

/** Resolves once the first bytes have reached `into`, which began as zeros. */
export function landing(into) {
  return until(() => into[0] !== 0 || into[1] !== 0);
}

/** Stops this thread's event loop. */
export function block(milliseconds) {
  Atomics.wait(new Int32Array(new SharedArrayBuffer(4)), 0, 0, milliseconds);
}
