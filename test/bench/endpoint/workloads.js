// Each runs at both ends and resolves to that end's figures. `perSecond` counts messages, or round trips.
import { setTimeout as sleep } from 'node:timers/promises';
import { percentile } from '../statistics.js';

async function stream(traffic, { count, warmUp, depth }) {
  // Every buffer is used once before the clock starts.
  await traffic.stream(Math.max(warmUp, depth));
  const began = performance.now();
  await traffic.stream(count);
  return traffic.isSender ? { perSecond: (1000 * count) / (performance.now() - began) } : {};
}

/** Latency is half a round trip, in microseconds, as the other tools report it. */
async function pingPong(traffic, { count, warmUp }) {
  for (let index = 0; index < warmUp; index++) await traffic.roundTrip();
  const latencies = new Float64Array(count);
  const began = performance.now();
  let previous = began;
  for (let index = 0; index < count; index++) {
    await traffic.roundTrip();
    if (!traffic.isSender) continue;
    const now = performance.now();
    latencies[index] = (1000 * (now - previous)) / 2;
    previous = now;
  }
  if (!traffic.isSender) return {};
  return {
    p50: percentile(latencies, 50),
    p99: percentile(latencies, 99),
    perSecond: (1000 * count) / (previous - began),
  };
}

/** The cost of a connection that was busy a moment ago and now waits for a message. */
async function rest(traffic, job) {
  const sample = await stream(traffic, job);
  const waiting = traffic.isSender ? undefined : traffic.stream(1);
  await sleep(500);
  const began = performance.now();
  const before = process.cpuUsage();
  await sleep(2000);
  const { user, system } = process.cpuUsage(before);
  const cpuPercent = (100 * (user + system)) / 1000 / (performance.now() - began);
  await sleep(100);
  await (waiting ?? traffic.stream(1));
  return { ...sample, cpuPercent };
}

/** The longest that a 10 ms interval went without firing, in milliseconds and as a share of the whole load. */
async function streamWithTimer(traffic, job) {
  const began = performance.now();
  let previous = began;
  let longestGap = 0;
  function tick() {
    const now = performance.now();
    longestGap = Math.max(longestGap, now - previous);
    previous = now;
  }
  const timer = setInterval(tick, 10);
  const sample = await stream(traffic, job);
  clearInterval(timer);
  tick();
  return { ...sample, longestGap, gapPercent: (100 * longestGap) / (previous - began) };
}

export const workloads = { stream, pingPong, rest, streamWithTimer };
