// npm test: sets the clone up, then runs each suite where it belongs. See docs/internals/testing.md.
import { parseArgs } from 'node:util';
import { ensureSetUp } from '../scripts/ensure-set-up.js';
import { command } from '../scripts/shell.js';
import './runner/private-secret.js';
import { runSuite, usesGuests } from './runner/stages.js';
import { selectSuites } from './runner/suites.js';

const usage = `Usage: npm test -- [SUITE|FILE...] [options]
  --kernel 6.1|6.12  use guests, with this kernel only
  --name PATTERN     run only the tests whose names match
  --timeout SECONDS  the most that one test may take
  --memory MiB       a guest's memory
  --full             add the heavy suites
  --skip-set-up      install and build nothing`;

await command(async () => {
  const { values, positionals } = parseArgs({
    allowPositionals: true,
    options: {
      kernel: { type: 'string' },
      name: { type: 'string' },
      timeout: { type: 'string' },
      memory: { type: 'string' },
      full: { type: 'boolean' },
      'skip-set-up': { type: 'boolean' },
      help: { type: 'boolean' },
    },
  });
  if (values.help) return console.log(usage);
  const { kernel, name: namePattern } = values;

  const suites = selectSuites(positionals, values.full);
  if (!values['skip-set-up']) {
    const anyGuests = suites.some((suite) => usesGuests(suite, kernel));
    ensureSetUp('test', ...(anyGuests ? ['guest'] : []));
  }

  const results = [];
  for (const suite of suites) {
    const { timeout = suite.timeout, memory = suite.memory } = values;
    results.push(...(await runSuite(suite, kernel, { timeout, memory, namePattern })));
  }

  const failures = results.filter(({ passed }) => !passed);
  console.log();
  for (const { title, file, name } of failures) console.log(`FAIL ${file}: ${name} (${title})`);
  console.log(`${results.length - failures.length} passed, ${failures.length} failed`);
  return results.length > 0 && failures.length === 0 ? 0 : 1;
});
