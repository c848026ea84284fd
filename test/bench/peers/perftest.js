import { KiB, MiB } from '../units.js';
import { isInstalled, runTool } from './tool.js';

/** ib_send_lat and ib_write_bw: bare verbs, with no protocol and no checksum. */
export function perftest({ device, number, gidIndex }) {
  function run(program, { size, count }, flags = []) {
    return runTool(program, (port) => {
      const both = [
        '-d',
        device,
        '-i',
        number,
        '-x',
        gidIndex,
        '-F',
        '-p',
        port,
        '-s',
        size,
        '-n',
        count,
        ...flags,
      ];
      return { server: both, client: both };
    });
  }

  return {
    absent: !isInstalled('ib_write_bw'),
    async measure(job) {
      if (job.workload === 'pingPong') {
        const [, , , , p50, mean, , p99] = await run('ib_send_lat', job);
        return { p50, p99, perSecond: 1e6 / (2 * mean) };
      }
      const depth = Math.min(job.depth, job.count);
      // For small messages its default signals once per queueful, and so drains the queue each time.
      // Its warm-up hangs unless every send is signalled.
      const signalling = job.size > 8 * KiB ? ['-Q', 1, '--perform_warm_up'] : ['-Q', Math.ceil(depth / 4)];
      const flags = ['-t', depth, '--noPeak', ...signalling];
      const [, , , mebibytesPerSecond] = await run('ib_write_bw', job, flags);
      return { perSecond: (mebibytesPerSecond * MiB) / job.size };
    },
  };
}
