// npm run bench: sets up, measures on the model or on a device, and reports. See docs/internals/testing.md.
import { existsSync, mkdirSync, readFileSync, writeFileSync } from 'node:fs';
import { join, resolve } from 'node:path';
import { ensureSetUp } from '../../scripts/ensure-set-up.js';
import { command, run, temporaryFolder } from '../../scripts/shell.js';
import { runOnDevice, runOnHost } from '../guest/device.js';
import '../runner/private-secret.js';
import { parseOptions, usage } from './options.js';
import { printReport } from './report.js';

function buildBareChecksum(folder) {
  const addon = join(folder, 'checksum.node');
  const headers = resolve(process.execPath, '../../include/node');
  run('cc', [
    '-O3',
    '-march=native',
    '-shared',
    '-fPIC',
    `-I${headers}`,
    '-o',
    addon,
    'test/bench/checksum.c',
  ]);
  return addon;
}

await command(async () => {
  const options = parseOptions(process.argv.slice(2));
  if (options.help) return console.log(usage);
  const emulated = options.place === 'rxe';
  if (!options.skipSetUp) ensureSetUp('bench', ...(emulated ? ['guest'] : []));

  const folder = temporaryFolder();
  if (!emulated) options.bareChecksum = buildBareChecksum(folder);
  if (options.profile) mkdirSync(options.profile, { recursive: true });
  const output = join(folder, 'results.json');
  await (emulated ? runOnDevice : runOnHost)(
    [process.execPath, 'test/bench/measure.js', JSON.stringify(options), output],
    { kernel: options.kernel, shares: [folder, options.profile].filter(Boolean) },
  );
  if (!existsSync(output)) throw new Error('The benchmark did not finish.');

  const text = readFileSync(output, 'utf8');
  if (options.json) writeFileSync(options.json, text);
  const results = JSON.parse(text);
  printReport(results);
  return results.tables.some(({ rows }) => rows.some(({ failure }) => failure)) ? 1 : 0;
});
