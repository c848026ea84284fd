// What the driving end does for one sample. Rates are in messages a second.
import { median } from '../statistics.js';
import { KiB, MiB, depthFor } from '../units.js';
import { clock } from './control.js';

/** Warms up for `warm` ms in growing batches, and then runs one batch of about `timed` ms. */
async function measure(batches, order, { least, warm, timed, last: lastOrder }) {
  let count = least;
  let batch = await batches.run({ ...order, count });
  const lasting = (milliseconds) => Math.max(least, Math.round((count * milliseconds) / batch.took));
  for (const until = clock() + warm; ; count = Math.min(count * 8, lasting(warm / 8))) {
    batch = await batches.run({ ...order, count });
    if (clock() >= until) break;
  }
  count = lasting(timed);
  batch = await batches.run({ ...order, ...lastOrder, count });
  return { ...batch, perSecond: (1000 * count) / batch.took };
}

async function eachSize(batches, { sizes, warm, timed, footprint = 0 }, last, figureOf) {
  const sample = {};
  for (const size of sizes) {
    // The first batch uses every buffer, so that all are registered. Later sizes find the code compiled.
    const least = Math.max(depthFor(size), Math.ceil(footprint / size));
    const times = { least, warm: size === sizes[0] ? warm : warm / 5, timed, last };
    sample[size] = figureOf(await measure(batches, { traffic: 'stream', size }, times));
  }
  return sample;
}

const stream = (batches, job) => eachSize(batches, job, {}, ({ perSecond }) => perSecond);

const timerGaps = (batches, job) =>
  eachSize(batches, job, { withTimer: true }, ({ near, far }) => Math.max(near.longestGap, far.longestGap));

/** A fixed count, after a fixed warm-up, since a newcomer does not wait for V8. */
async function counted(batches, { traffic, size, count, warm }) {
  if (warm > 0) await batches.run({ traffic, size, count: warm });
  return { rate: (1000 * count) / (await batches.run({ traffic, size, count })).took };
}

/** Half a round trip, in microseconds, as the other tools report it. */
async function latency(batches, { warm, timed, firstWarm }) {
  const order = { traffic: 'roundTrips', size: 64 };
  const cold = await batches.run({ ...order, count: 1000 });
  const { near } = await measure(batches, order, { least: 1000, warm, timed });
  const times = near.result.sort();
  const half = (fraction) => times[Math.floor(times.length * fraction)] * 500;
  const sample = { p50: half(0.5), p99: half(0.99) };
  // Processes that are kept between rounds are cold only once.
  return firstWarm ? sample : { ...sample, cold: cold.near.result.reduce((sum, time) => sum + time) / 2 };
}

/** Sends the same messages over one new connection after another, so that the peer can remember their checksums. */
async function replay(batches, { sizes: [size] }) {
  const count = Math.ceil((4096 * MiB) / size);
  let batch;
  for (let pass = 0; pass < 10; pass++) {
    await batches.run({ traffic: 'reconnect' });
    batch = await batches.run({ traffic: 'stream', size, count });
  }
  const { near, far } = await batches.run({ traffic: 'reconnect' });
  const remembered = (near.result ?? far.result) / (count * size);
  if (!(remembered > 0.98)) {
    throw new Error(
      `The peer was meant to do no hashing, but remembered only ${Math.round(100 * remembered)}%.`,
    );
  }
  return { [size]: (1000 * count) / batch.took };
}

async function connects(batches) {
  const times = [];
  while (times.length < 100) times.push((await batches.run({ traffic: 'reconnect' })).took);
  return { time: median(times) };
}

async function overtaking(batches) {
  const samples = [];
  for (let turn = 0; turn < 7; turn++) {
    const { near, far } = await batches.run({ traffic: 'longThenShort' });
    const [long, short] = far.result.map((time) => time - near.began);
    // The first two register the buffers.
    if (turn >= 2) samples.push({ short, long, share: short / long });
  }
  return Object.fromEntries(
    Object.keys(samples[0]).map((key) => [key, median(samples.map((each) => each[key]))]),
  );
}

async function reads(batches, { warm, timed, batch, footprint, transport }) {
  const size = 64 * KiB;
  const least = footprint / (batch * size);
  const { perSecond, far } = await measure(batches, { traffic: 'reads', size }, { least, warm, timed });
  return {
    bandwidth: (perSecond * batch * size) / 1e9,
    ...(transport === 'pindown' && { ownerCpu: far.cpu }),
  };
}

/** Connections that were busy a moment ago, and now wait for a message. The count is of milliseconds. */
async function rest(batches) {
  await batches.run({ traffic: 'stream', size: 64, count: 10_000 });
  await batches.run({ traffic: 'pause', count: 500 });
  const { near, far } = await batches.run({ traffic: 'pause', count: 2000 });
  return { cpu: Math.max(near.cpu, far.cpu) };
}

export const workloads = { counted, latency, stream, timerGaps, replay, connects, overtaking, reads, rest };
