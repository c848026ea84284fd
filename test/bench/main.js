// npm run bench: sets up, measures where there is an RDMA device, and reports. See docs/performance.md.
import { existsSync, mkdirSync, readFileSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { ensureSetUp } from '../../scripts/ensure-set-up.js';
import { command, temporaryFolder } from '../../scripts/shell.js';
import { needsGuest, runOnDevice } from '../guest/device.js';
import { drawChart } from './chart.js';
import { parseOptions, usage } from './options.js';
import { printReport } from './report.js';

await command(async () => {
  const options = parseOptions(process.argv.slice(2));
  if (options.help) return console.log(usage);
  const emulated = needsGuest(options.kernel);
  ensureSetUp('bench', ...(emulated ? ['guest'] : []));

  const shares = [temporaryFolder()];
  if (options.profile) {
    mkdirSync(options.profile, { recursive: true });
    shares.push(options.profile);
  }
  const output = join(shares[0], 'results.json');
  const measure = [process.execPath, 'test/bench/measure.js', JSON.stringify(options), output];
  await runOnDevice(measure, { kernel: options.kernel, shares });
  if (!existsSync(output)) throw new Error('The benchmark did not finish.');

  const results = { ...JSON.parse(readFileSync(output, 'utf8')), emulated };
  printReport(results);
  if (options.chart) {
    writeFileSync(options.chart, drawChart(results));
    console.log(`\nDrew ${options.chart}`);
  }
  return results.trials.some(({ failure }) => failure) ? 1 : 0;
});
