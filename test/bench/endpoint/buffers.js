// What every transport's traffic is made of.
import { depthFor } from '../units.js';
import { job, serving } from './control.js';

const pattern = Buffer.from(Array.from({ length: 251 }, (_, index) => index * 7 + 1));

/**
 * Every page is written, so that each is a page of its own. Where the model will not move the bytes they are zeros,
 * as is any buffer that they are staged in, so the checksums agree.
 */
export function bufferOf(size, { isSource = !serving } = {}) {
  const isMoved = !(size > Number(process.env.MODEL_NOCOPY));
  return Buffer.allocUnsafeSlow(size).fill(isSource && isMoved ? pattern : 0);
}

/** One for each message outstanding, or as many as fill the job's footprint. */
export function buffersFor(size) {
  const count = Math.max(depthFor(size), Math.ceil((job.footprint ?? 0) / size));
  return Array.from({ length: count }, () => bufferOf(size));
}

/** Calls `operate` `count` times, with as many outstanding as suit the size. */
export async function inLanes(size, count, operate) {
  let started = 0;
  const lane = async () => {
    while (started < count) await operate(started++);
  };
  await Promise.all(Array.from({ length: depthFor(size) }, lane));
}
