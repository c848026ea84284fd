// A peer that is two Node processes, which run ../endpoint/main.js.
import { join } from 'node:path';
import { createInterface } from 'node:readline';
import { underMemlock } from '../../support/child.js';
import { Ends } from './ends.js';

const endpoint = join(import.meta.dirname, '../endpoint/main.js');

// Under emulation V8 takes many seconds to compile, so the processes are warmed once and kept for every round.
const emulatedTimes = { firstWarm: 10_000, warm: 700, timed: 1000 };

function commandFor(job, { isModel, isEmulated, port }, options) {
  const settings = {
    ...job,
    ...(isEmulated && emulatedTimes),
    port,
    context: {
      ...(!isModel && { device: `${port.device}:${port.number}` }),
      ...options.context,
      ...job.context,
    },
    bareChecksum: options.bareChecksum,
  };
  return [
    ...(job.memlock ? underMemlock(job.memlock, isModel) : []),
    process.execPath,
    // Where the model moves no bytes, new buffers must start alike at both ends.
    ...(job.fresh ? ['--zero-fill-buffers'] : []),
    ...(options.profile && !job.memlock ? ['--cpu-prof', `--cpu-prof-dir=${options.profile}`] : []),
    endpoint,
    JSON.stringify(settings),
  ];
}

export function nodePeer(job, place, options) {
  const words = commandFor(job, place, options);
  let ends, client, samples;
  const linesOf = ({ child }) => createInterface(child.stdout)[Symbol.asyncIterator]();

  /** If the process has ended, waits to be told why. */
  async function nextLine(lines) {
    const { value, done } = await lines.next();
    return done ? new Promise(() => {}) : value;
  }

  async function open() {
    ends = new Ends(job, place, options);
    const port = await ends.watch(nextLine(linesOf(ends.start(words))));
    client = ends.start([...words, port]);
    samples = linesOf(client);
  }

  async function stop() {
    await ends?.stop();
    ends = undefined;
  }

  async function close() {
    if (!ends) return;
    client.child.stdin.end();
    await ends.finish().finally(stop);
  }

  async function measure() {
    try {
      if (!ends) await open();
      client.child.stdin.write('measure\n');
      const sample = JSON.parse(await ends.watch(nextLine(samples)));
      if (!place.isEmulated) await close();
      return sample;
    } catch (error) {
      await stop();
      throw error;
    }
  }

  return { measure, close };
}
