// What is measured. A trial is one contender doing one workload at one size, once in each round.
import { KiB, MiB } from './units.js';

export const peerNames = ['pindown', 'perftest', 'ucx', 'libfabric', 'net'];

/** Variants of pindown. Any other contender is a peer, by its name. */
export const variants = {
  // Processes of its own, which earlier experiments have warmed no more than the other variants'.
  'reused buffers': {},
  'fresh buffers': { fresh: true },
  'cache off': { context: { cache: false } },
  'verify off': { context: { verify: false } },
  '8 MiB memlock': { memlock: 8 * MiB },
  '500 idle': { idleConnections: 500 },
};

const experiments = {
  latency: { workload: 'pingPong', sizes: [64], contenders: peerNames },
  bandwidth: {
    workload: 'stream',
    sizes: [64, 4 * KiB, 64 * KiB, MiB, 64 * MiB],
    contenders: peerNames,
  },
  variants: {
    workload: 'stream',
    sizes: [MiB, 16 * MiB],
    contenders: ['reused buffers', 'fresh buffers', 'cache off', 'verify off', '8 MiB memlock'],
  },
  idle: { workload: 'rest', sizes: [64], contenders: ['pindown'] },
  timers: { workload: 'streamWithTimer', sizes: [64, MiB], contenders: ['pindown'] },
  // Last, because its thousand sockets would add their keepalives to every later measurement.
  crowd: { workload: 'stream', sizes: [64], contenders: ['pindown', '500 idle'] },
};

export const experimentNames = Object.keys(experiments);

/** The same for every peer: 64 messages outstanding, or 8 MiB, but at least two messages. */
export const depthFor = (size) => Math.max(2, Math.min(64, Math.floor((8 * MiB) / size)));

/** One list for each size, of the trials that take turns. */
export function comparisonsOf(experiment, options) {
  const { workload, sizes, contenders } = experiments[experiment];
  const wanted = contenders.filter((name) => options.peers.includes(name in variants ? 'pindown' : name));
  if (wanted.length === 0) return [];
  return (options.sizes ?? sizes).map((size) =>
    wanted.map((contender) => ({ experiment, workload, size, contender, samples: [] })),
  );
}
