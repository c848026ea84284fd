// What is measured. A row names a peer and gives it a job; `against` is the row that it is shown as a ratio to,
// or the first of several that can run here. `chief` rows make up a quick run, and `on` limits a row to some places.
import { KiB, MiB, formatSize } from './units.js';

const native = ['model', 'hardware'];
const largest = Infinity;

// V8 compiles on a core that it shares with a spinning thread, which can take well over a second.
const pindown = (job) => ({ peer: 'node', job: { transport: 'pindown', warm: 2000, timed: 200, ...job } });
const net = { peer: 'node', job: { transport: 'net', warm: 150, timed: 100 } };
const noLink = (transport, job) => ({
  peer: 'node',
  on: native,
  job: { transport, warm: 30, timed: 60, ...job },
});
const tools = { perftest: { peer: 'perftest' }, UCX: { peer: 'ucx' } };

// The model gives a large payload its time on the wire and does not move it, since an adapter needs no CPU for
// that. pindown's largest packet is 32 KiB, so only its chunks are left unmoved.
const unmoved = { unmovedAbove: 32 * KiB };
const large = (job) => pindown({ ...unmoved, timed: 150, ...job });
const fresh = { fresh: true };
const unverified = { context: { verify: false } };
const sealed = { context: { encrypt: true } };
// V8 compiles after a number of messages, and TCP takes seconds to move that many.
const slowToWarm = { warm: 4000, timed: 500 };
const outOfCache = { footprint: 128 * MiB, largest: MiB };

const hashingEnd = (end, context) => large({ hashingEnd: end, context });
const pages = { footprint: 16 * MiB, batch: 256 };
const manyPages = { ...pages, footprint: 128 * MiB };
// Only the pages are left unmoved. Their checksums must arrive.
const reader = (job) => large({ ...job, unmovedAbove: 64 * KiB - 1 });

/** One obvious program on pindown, on node:net, and with the ceilings that apply to it. */
function obvious(name, traffic, size, count, { chief, ...rest } = {}) {
  const job = { ...unmoved, traffic, size, count, warm: count / 2, ...rest };
  const row = (transport) => ({ peer: 'node', job: { ...job, transport } });
  const against = `${name}: node:net`;
  const allocates = traffic === 'newBuffers' && size > unmoved.unmovedAbove;
  const hasBareLoop = traffic === 'oneBuffer' || (traffic === 'echo' && job.warm === 0);
  return {
    [name]: { ...row('obviousPindown'), against, chief },
    [against]: row('obviousNet'),
    ...(hasBareLoop && { [`${name}: bare loop`]: { ...row('bareLoop'), against } }),
    ...(allocates && { [`${name}: only making them`]: { ...row('obviousAlone'), against } }),
  };
}

const newBuffers = (size, ...rest) =>
  obvious(`new buffers, ${formatSize(size)}`, 'newBuffers', size, ...rest);
const oneBuffer = (size, ...rest) =>
  obvious(`one send buffer, ${formatSize(size)}`, 'oneBuffer', size, ...rest);

/** `sizes` become columns. A size given on the command line goes to the tables whose `range` has it. */
export const tables = {
  obvious: {
    title: 'One await at a time, and no into',
    workload: 'counted',
    columns: { rate: 'a second' },
    on: native,
    rows: {
      ...newBuffers(128, 200_000),
      ...newBuffers(4 * KiB, 100_000),
      ...newBuffers(64 * KiB, 20_000),
      ...newBuffers(MiB, 1500, { chief: true }),
      ...newBuffers(16 * MiB, 80),
      ...oneBuffer(64 * KiB, 20_000, { chief: true }),
      ...oneBuffer(MiB, 1500),
      ...obvious('one send buffer, 1 MiB, compiled', 'oneBuffer', MiB, 1500, { warm: 5000 }),
      ...oneBuffer(16 * MiB, 80),
      ...obvious('piped, 64 KiB writes', 'piped', 64 * KiB, 20_000, { warm: 0 }),
      ...obvious('first 1,000 round trips', 'echo', 64, 1000, { warm: 0 }),
      ...obvious('later round trips', 'echo', 64, 50_000, { warm: 100_000 }),
      ...obvious('round trips on one CPU', 'echo', 64, 20_000, { warm: 20_000, oneCpu: true }),
    },
  },
  latency: {
    title: '64 B, half a round trip, µs',
    workload: 'latency',
    columns: { p50: 'p50', p99: 'p99', cold: 'mean of the first 1,000' },
    rows: {
      pindown: { ...pindown(), against: 'UCX', chief: true },
      'poll: busy': { ...pindown({ context: { poll: 'busy' } }), against: 'UCX' },
      'poll: event': { ...pindown({ context: { poll: 'event' } }), against: 'UCX' },
      request: { ...pindown({ requests: true }), against: 'pindown', chief: true },
      'pindown/verbs': { peer: 'node', job: { transport: 'verbs', warm: 450, timed: 200 }, against: 'UCX' },
      ...tools,
      'node:net': net,
    },
  },
  rate: {
    title: 'Thousand messages/s',
    workload: 'stream',
    // V8 keeps arrays of up to 64 bytes on its own heap, which flatters that size.
    sizes: [64, 128, 4 * KiB],
    range: [1, 32 * KiB],
    scale: () => 1e-3,
    rows: {
      pindown: { ...pindown(), against: 'UCX', chief: true },
      'without into': { ...pindown({ allocates: true }), against: 'UCX' },
      'only delivering': { ...noLink('delivery', { warm: 300 }), against: 'pindown' },
      'only delivering, without into': {
        ...noLink('delivery', { warm: 300, allocates: true }),
        against: 'without into',
      },
      ...tools,
      'node:net': net,
    },
  },
  bandwidth: {
    title: 'GB/s',
    workload: 'stream',
    sizes: [64 * KiB, MiB, 64 * MiB],
    range: [32 * KiB + 1, largest],
    scale: (size) => size / 1e9,
    rows: {
      pindown: { ...large(), against: ['checksum', 'UCX'], chief: true },
      'verify: false': { ...large(unverified), against: 'UCX', chief: true },
      'new buffers': { ...large(fresh), against: 'node:net', chief: true },
      'new buffers, verify: false': { ...large({ ...fresh, ...unverified }), against: 'node:net' },
      '128 MiB of buffers': { ...large(outOfCache), against: ['checksum of 128 MiB', 'pindown'] },
      '8 MiB of memlock': { ...large({ memlock: 8 * MiB }), against: 'pindown' },
      ...tools,
      'node:net': net,
      checksum: noLink('checksum'),
      "pindown's checksum": { ...noLink('checksum', { ownBuild: true }), against: 'checksum' },
      'checksum of 128 MiB': noLink('checksum', outOfCache),
      'allocate and touch': noLink('allocate', { warm: 60 }),
    },
  },
  encrypted: {
    title: 'Encrypted, GB/s',
    workload: 'stream',
    sizes: [MiB],
    range: [32 * KiB + 1, largest],
    scale: (size) => size / 1e9,
    on: native,
    rows: {
      encrypt: { ...large(sealed), against: 'AES-256-GCM', chief: true },
      'encrypt, bytes moved': { ...pindown(sealed), against: 'AES-256-GCM' },
      'AES-256-GCM': noLink('cipher'),
      TCP: { ...pindown({ context: { transport: 'tcp' }, ...slowToWarm }), against: 'node:tls', chief: true },
      'node:tls': { peer: 'node', job: { transport: 'tls', ...slowToWarm } },
    },
  },
  connecting: {
    title: 'Connect and close',
    workload: 'connects',
    columns: { time: 'ms' },
    on: native,
    rows: { pindown: pindown(), TCP: pindown({ context: { transport: 'tcp' } }) },
  },
  threads: {
    title: 'One end hashes, on two cores: GB/s',
    workload: 'replay',
    sizes: [64 * MiB],
    scale: (size) => size / 1e9,
    on: native,
    rows: {
      receiver: { ...hashingEnd('receiver'), against: 'receiver, checksumThreads: 0', chief: true },
      'receiver, checksumThreads: 0': hashingEnd('receiver', { checksumThreads: 0 }),
      sender: { ...hashingEnd('sender'), against: 'sender, checksumThreads: 0' },
      'sender, checksumThreads: 0': hashingEnd('sender', { checksumThreads: 0 }),
    },
  },
  sharing: {
    title: '40 kB sent after 512 MiB',
    workload: 'overtaking',
    columns: { short: '40 kB arrives, ms', long: '512 MiB arrives, ms', share: 'first ÷ second' },
    on: native,
    rows: { pindown: { ...large(), chief: true } },
  },
  reads: {
    title: 'Reads of 64 KiB pages, 256 at a time',
    workload: 'reads',
    columns: { bandwidth: 'GB/s', ownerCpu: 'owner, % of a core' },
    rows: {
      pindown: { ...reader(pages), against: 'checksum', chief: true },
      '128 MiB of buffers': { ...reader(manyPages), against: 'checksum of 128 MiB' },
      checksum: noLink('checksum', pages),
      "pindown's checksum": { ...noLink('checksum', { ...pages, ownBuild: true }), against: 'checksum' },
      'checksum of 128 MiB': noLink('checksum', manyPages),
    },
  },
  crowd: {
    title: 'One busy connection, thousand messages/s',
    workload: 'stream',
    sizes: [64],
    scale: () => 1e-3,
    on: native,
    rows: {
      'among 1,000 idle': { ...pindown({ idleConnections: 1000 }), against: 'alone', chief: true },
      alone: pindown(),
    },
  },
  idle: {
    title: 'Idle after traffic',
    workload: 'rest',
    columns: { cpu: 'the busier end, % of a core' },
    rows: {
      '1 connection': { ...pindown(), chief: true },
      '1,001 connections': { ...pindown({ idleConnections: 1000 }), on: native },
    },
  },
  timers: {
    title: 'Longest gap of a 10 ms timer under load, ms',
    workload: 'timerGaps',
    sizes: [64, MiB, 64 * MiB],
    rows: {
      pindown: { ...large({ timed: 400 }), chief: true },
    },
  },
};
