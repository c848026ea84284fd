// One rank of the benchmark. Rank 0 prints the seconds for one call of each kind, and for the bare checksum.
import { createContext } from 'pindown';
import { addon } from '../../../dist/binding/addon.js';

/** The passes before the last let V8 compile. */
const PASSES = 4;
const MiB = 2 ** 20;

const [bytes, barriers, transfers] = process.argv.slice(2, 5).map(Number);
const context = createContext(JSON.parse(process.argv[5]));
const group = await context.join();
const data = new Float32Array(bytes / 4).fill(0);

async function timeCalls(call, count) {
  let began;
  for (let pass = 0; pass < PASSES; pass++) {
    await group.barrier();
    began = performance.now();
    for (let done = 0; done < count; done++) await call();
    await group.barrier();
  }
  return (performance.now() - began) / 1000 / count;
}

function checksum() {
  const view = new Uint8Array(data.buffer);
  for (let start = 0; start < bytes; start += MiB)
    addon().checksum(view, start, Math.min(start + MiB, bytes), 0, start);
}

const seconds = {
  barrier: await timeCalls(() => group.barrier(), barriers),
  broadcast: await timeCalls(() => group.broadcast(data), transfers),
  allReduce: await timeCalls(() => group.allReduce(data), transfers),
  checksum: await timeCalls(checksum, Math.ceil(transfers / 4)),
};
await context.close();
if (group.rank === 0) console.log(JSON.stringify(seconds));
