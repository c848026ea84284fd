import { isInstalled, runTool } from './tool.js';

/** ucx_perftest's tag_lat and tag_bw, held to the device so that it cannot use shared memory. */
export function ucx({ device, number, gidIndex }, { ucxPerftest }) {
  const environment = { UCX_TLS: 'rc', UCX_NET_DEVICES: `${device}:${number}`, UCX_IB_GID_INDEX: gidIndex };

  async function run({ size, count, warmUp }, ...flags) {
    const argumentsFor = (port) => ({
      server: ['-p', port],
      client: ['-p', port, '-s', size, '-n', count, '-w', warmUp, '-f', '-v', ...flags],
    });
    const [, percentile, , mean] = await runTool(ucxPerftest, argumentsFor, environment);
    return { percentile, mean };
  }

  return {
    absent: !isInstalled(ucxPerftest),
    async measure(job) {
      if (job.workload === 'pingPong') {
        // It reports one percentile a run.
        const typical = await run(job, '-t', 'tag_lat', '-R', 50);
        const slow = await run(job, '-t', 'tag_lat', '-R', 99);
        return { p50: typical.percentile, p99: slow.percentile, perSecond: 1e6 / (2 * typical.mean) };
      }
      const { mean } = await run(job, '-t', 'tag_bw', '-O', job.depth);
      return { perSecond: 1e6 / mean };
    },
  };
}
