// One rank of the benchmark. Rank 0 prints the seconds for one call of each kind, and for the work that bounds it.
import { createContext } from 'pindown';
import { addon } from '../../../dist/binding/addon.js';
import { ELEMENT_TYPES, REDUCTIONS } from '../../../dist/binding/reduction.js';
import { KiB } from '../units.js';

/** V8 compiles on the same CPU, so it takes a while. */
const WARMING_PASSES = 4;
const SEGMENT = 512 * KiB;

const [bytes, barriers, transfers] = process.argv.slice(2, 5).map(Number);
const context = createContext(JSON.parse(process.argv[5]));
const group = await context.join();
const peer = await group.peer(1 - group.rank);
const data = new Float32Array(bytes / 4).fill(0);
const [signature, scratch] = [new Uint8Array(40), new Uint8Array(SEGMENT).fill(0)];
const receiving = { into: new Uint8Array(40) };

const segmentAt = (offset) => new Uint8Array(data.buffer, offset, SEGMENT);
const checksum = (segment) => addon().checksum(segment, 0, SEGMENT, 0, 0);

async function timeCalls(call, count) {
  await group.barrier();
  const began = performance.now();
  for (let done = 0; done < count; done++) await call();
  await group.barrier();
  return (performance.now() - began) / 1000 / count;
}

const timeAll = async (calls, share) => ({
  barrier: await timeCalls(calls.barrier, barriers * share),
  broadcast: await timeCalls(calls.broadcast, transfers * share),
  allReduce: await timeCalls(calls.allReduce, transfers * share),
});

const collectives = {
  barrier: () => group.barrier(),
  broadcast: () => group.broadcast(data),
  allReduce: () => group.allReduce(data),
};

const bounds = {
  barrier: () => (peer.send(signature), peer.receive(receiving)),
  broadcast() {
    for (let offset = 0; offset < bytes; offset += SEGMENT) checksum(segmentAt(offset));
  },
  // Each of two ranks sends one half, receives and adds the other, sends that, and receives the first.
  allReduce() {
    for (let offset = 0; offset < bytes; offset += 2 * SEGMENT) {
      const [theirs, own] = [segmentAt(offset), segmentAt(offset + SEGMENT)];
      [theirs, scratch].forEach(checksum);
      addon().reduce(own, scratch, ELEMENT_TYPES.indexOf(Float32Array), REDUCTIONS.indexOf('sum'));
      [own, theirs].forEach(checksum);
    }
  },
};

await timeCalls(bounds.barrier, barriers);
for (let pass = 0; pass < WARMING_PASSES; pass++) await timeAll(collectives, 1);
const seconds = { ...(await timeAll(collectives, 1)), bound: await timeAll(bounds, 0.5) };
await context.close();
if (group.rank === 0) console.log(JSON.stringify(seconds));
