// ib_send_lat and ib_send_bw: bare verbs, with no protocol and no checksum.
import { KiB, MiB, depthFor } from '../units.js';
import { countFor, isInstalled, runTool } from './tool.js';

export function perftest({ workload, sizes }, place, options) {
  if (!isInstalled('ib_send_bw')) return { absent: 'Install perftest to compare with it.' };
  const { device, number, gidIndex } = place.port;
  const common = ['-d', device, '-i', number, '-F', ...(gidIndex === undefined ? [] : ['-x', gidIndex])];
  // The model has only the classic way of posting.
  if (place.isModel) common.push('--use_old_post_send');

  async function run(program, size, flags) {
    const words = [program, ...common, '-s', size, ...flags];
    const output = await runTool({ words, unmovedAbove: 32 * KiB }, place, options);
    const row = new RegExp(`^ ${size} .*`, 'm').exec(output);
    if (!row) throw new Error(`${program} printed no figures:\n${output}`);
    return row[0].trim().split(/\s+/).map(Number);
  }

  async function latency() {
    const [, , , , p50, , , p99] = await run('ib_send_lat', 64, ['-n', countFor(64, place) / 10]);
    return { p50, p99 };
  }

  async function stream() {
    const sample = {};
    for (const size of sizes) {
      // For small messages its default signals once per queueful, and so drains the queue each time.
      const queue = size > 4 * KiB ? ['-t', depthFor(size), '-Q', 1] : ['-t', 128, '-Q', 16];
      const [, , , mebibytes] = await run('ib_send_bw', size, ['-N', '-n', countFor(size, place), ...queue]);
      sample[size] = (mebibytes * MiB) / size;
    }
    return sample;
  }

  return { measure: { latency, stream }[workload] };
}
