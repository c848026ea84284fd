// npm run bench:growth [-- PATTERN]: the CPU time and memory of every queue and index, at two sizes.
// Each runs in a process of its own, on the model adapter. The status is 1 if any grows over 15 times.
import { command } from '../../scripts/shell.js';
import { ensureSetUp } from '../../scripts/ensure-set-up.js';
import { createFabric } from '../model/fabric.js';
import '../runner/private-secret.js';
import { plain } from '../model/profiles.js';

const MAX_GROWTH = 15;
/** Memory below this is noise, and counts as this much. */
const MIN_BYTES = 256 * 1024;

// With V8's default young generation, only the larger size would pay for collections.
const nodeFlags = ['--max-semi-space-size=1'];

function printRow(name, ...cells) {
  console.log(name.padEnd(44) + cells.map((cell) => String(cell).padStart(10)).join(''));
}

await command(async () => {
  const words = process.argv.slice(2);
  if (words[0] === '--skip-set-up') words.shift();
  else ensureSetUp('test');
  const { scenarios } = await import('./scenarios.js');
  const names = Object.keys(scenarios).filter((name) => new RegExp(words[0] ?? '').test(name));
  if (names.length === 0)
    throw new Error(`No row matches. The rows are: ${Object.keys(scenarios).join('; ')}.`);

  let status = 0;
  printRow('', '1× is', 'CPU 1×', '10×', 'ratio', 'Memory 1×', '10×', 'ratio');
  for (const name of names) {
    const child = createFabric()
      .addHost(plain())
      .start(new URL('measure.js', import.meta.url), { args: [name], nodeFlags });
    const [[small, large]] = await Promise.all([child.receive(), child.succeeded()]);
    const cpu = large.cpu / small.cpu;
    const memory = Math.max(large.memory, MIN_BYTES) / Math.max(small.memory, MIN_BYTES);
    const over = Math.max(cpu, memory) > MAX_GROWTH;
    if (over) status = 1;
    printRow(
      name,
      scenarios[name].size,
      ...[small, large].map((each) => `${each.cpu.toFixed(1)} ms`),
      cpu.toFixed(1),
      ...[small, large].map((each) => `${(Math.max(0, each.memory) / 2 ** 20).toFixed(1)} MiB`),
      memory.toFixed(1),
      ...(over ? ['OVER'] : []),
    );
  }
  return status;
});
