// Sums a vector across a ring of ranks, so that each ends with the total. Here all ranks share one process.
import { createContext } from 'pindown';

const RANKS = 4;
const LENGTH = 2 ** 18;

async function allReduce(vector, rank, { left, right }) {
  const size = LENGTH / RANKS;
  const slice = (index) => {
    const start = ((index + 2 * RANKS) % RANKS) * size;
    return vector.subarray(start, start + size);
  };
  // Every rank sends and receives at once. Awaiting the send first would leave the whole ring waiting.
  const pass = (data, into) => Promise.all([right.send(data), left.receive({ into })]);

  // Each slice goes round once, gathering every rank's part,
  const incoming = new Float32Array(size);
  for (let step = 0; step < RANKS - 1; step++) {
    await pass(slice(rank - step), incoming);
    const sum = slice(rank - step - 1);
    for (let index = 0; index < size; index++) sum[index] += incoming[index];
  }
  // and then round again, complete.
  for (let step = 0; step < RANKS - 1; step++) await pass(slice(rank + 1 - step), slice(rank - step));
}

const context = createContext();
const server = await context.listen({ host: '127.0.0.1', port: 0 });
const ring = Array.from({ length: RANKS }, () => ({}));
for (let rank = 0; rank < RANKS; rank++) {
  ring[rank].right = await context.connect({ host: '127.0.0.1', port: server.address().port });
  ring[(rank + 1) % RANKS].left = await server.accept();
}

const vectors = ring.map((_, rank) => new Float32Array(LENGTH).fill(rank + 1));
await Promise.all(vectors.map((vector, rank) => allReduce(vector, rank, ring[rank])));
for (const [rank, vector] of vectors.entries()) console.log(`rank ${rank} has only ${[...new Set(vector)]}`);

await context.close();
