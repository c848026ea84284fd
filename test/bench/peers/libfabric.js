import { isInstalled, runTool } from './tool.js';

/** fi_pingpong has one message outstanding whatever the workload, and reports only a mean. */
export function libfabric({ device }) {
  return {
    absent: !isInstalled('fi_pingpong'),
    async measure({ workload, size, count }) {
      const roundTrips = workload === 'pingPong' ? count : Math.ceil(count / 2);
      const both = ['-p', 'verbs;ofi_rxm', '-e', 'rdm', '-d', device, '-S', size, '-I', roundTrips];
      const argumentsFor = (port) => ({ server: [...both, '-B', port], client: [...both, '-P', port] });
      const mean = (await runTool('fi_pingpong', argumentsFor, { FI_UNIVERSE_SIZE: 2 }))[6];
      return { perSecond: 1e6 / (workload === 'pingPong' ? 2 * mean : mean) };
    },
  };
}
