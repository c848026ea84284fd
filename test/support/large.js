import assert from 'node:assert/strict';
import { startChild } from './child.js';
import { MiB } from './connected.js';

const script = new URL('fixtures/large-end.js', import.meta.url);

/** Moves `size` bytes on each of `count` connections between two limited processes, and resolves to their figures. */
export async function moveUnderMemlock({ size, count = 1, bothWays = false }) {
  const start = () => startChild(script, { memlock: 8 * MiB });
  const [listener, dialer] = [start(), start()];
  listener.send({ size, count, bothWays });
  dialer.send({ size, count, bothWays, port: (await listener.receive()).port });
  const figures = await Promise.all([dialer.receive(), listener.receive()]);
  await Promise.all([dialer.succeeded(), listener.succeeded()]);
  for (const { mismatches } of figures) assert.equal(mismatches, 0);
  return { dialer: figures[0], listener: figures[1] };
}
