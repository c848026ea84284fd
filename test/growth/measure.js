// Measures the scenario that the argument names, and sends its parent the results for 1× and 10×.
import { setImmediate } from 'node:timers/promises';
import { scenarios } from './scenarios.js';

const ROUNDS = 3;
const { size, run } = scenarios[process.argv[2]];

function cpuTime() {
  const { user, system } = process.cpuUsage();
  return (user + system) / 1000;
}

async function memoryInUse() {
  for (let round = 0; round < 2; round++) await setImmediate(globalThis.gc());
  const { heapUsed, arrayBuffers } = process.memoryUsage();
  return heapUsed + arrayBuffers;
}

/** A scenario sets itself up, and then calls `measure` with the work that fills its queue and the work that empties it. */
async function once(count) {
  const result = { cpu: 0, memory: 0 };
  async function timed(work) {
    const start = cpuTime();
    await work();
    result.cpu += cpuTime() - start;
  }
  await run(count, async (fill, drain) => {
    const before = await memoryInUse();
    await timed(fill);
    result.memory = (await memoryInUse()) - before;
    await timed(drain);
  });
  return result;
}

const median = (values) => values.sort((one, other) => one - other)[values.length >> 1];

// The first run is for the compiler.
await once(3 * size);
const samples = [[], []];
for (let round = 0; round < ROUNDS; round++) {
  samples[0].push(await once(size));
  samples[1].push(await once(10 * size));
}
const summaries = samples.map((results) => ({
  cpu: median(results.map(({ cpu }) => cpu)),
  memory: median(results.map(({ memory }) => memory)),
}));
process.send(summaries, () => process.disconnect());
