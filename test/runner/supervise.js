// Runs test files one at a time, each in its own process under a watchdog. Starts wherever the tests must run.
import { spawn } from 'node:child_process';
import { once } from 'node:events';
import { appendFileSync } from 'node:fs';
import { join } from 'node:path';
import { createInterface } from 'node:readline';
import { command } from '../../scripts/shell.js';
import { faultLibrary } from '../faults/paths.js';
import { createFabric } from '../model/fabric.js';

const { files, namePattern, timeout, resultsFolder } = JSON.parse(process.argv[2]);
const secondsToExit = 20;
const summaryLine = /^(tests|suites|pass|fail|cancelled|skipped|todo|duration_ms) [\d.]+$/;

function record(file, { name, error, milliseconds }) {
  const duration = milliseconds >= 100 ? ` (${(milliseconds / 1000).toFixed(1)} s)` : '';
  console.log(`  ${error === undefined ? 'ok  ' : 'FAIL'} ${name}${duration}`);
  if (error !== undefined) console.log(error.replace(/^/gm, '       '));
  const result = { file, name, passed: error === undefined };
  appendFileSync(join(resultsFolder, process.env.PINDOWN_TEST_HOST ?? '1'), `${JSON.stringify(result)}\n`);
}

function start(file, fabric) {
  const flags = ['--expose-gc', `--test-reporter=${new URL('reporter.js', import.meta.url)}`];
  if (namePattern !== undefined) flags.push(`--test-name-pattern=${namePattern}`);
  const faults = file.endsWith('.faults.test.js');
  const env = {
    ...process.env,
    ...(faults && { LD_PRELOAD: faultLibrary }),
    ...fabric?.host.env({ faults }),
  };
  // Its own process group, so that its children end with it.
  return spawn(process.execPath, [...flags, file], {
    env,
    detached: true,
    stdio: ['ignore', 'inherit', 'inherit', 'pipe'],
  });
}

function killGroup(child) {
  try {
    process.kill(-child.pid, 'SIGKILL');
  } catch (error) {
    if (error.code !== 'ESRCH') throw error;
  }
}

async function supervise(file) {
  console.log(file);
  const fabric = file.startsWith('test/model/') ? createFabric() : undefined;
  const child = start(file, fabric);
  const stop = () => killGroup(child);
  process.on('exit', stop);
  child.on('exit', stop);

  const unfinished = [];
  let anyFailed = false;
  let verdict;
  let watchdog;
  function allow(seconds, complaint) {
    clearTimeout(watchdog);
    watchdog = setTimeout(() => {
      verdict = `${complaint} ${seconds} s.`;
      stop();
    }, seconds * 1000);
  }
  const allowNextTest = () => allow(timeout, 'It was still running after');

  function finish(event) {
    if (event.nesting === 0) unfinished.shift();
    if (unfinished.length > 0) allowNextTest();
    else allow(secondsToExit, 'Its tests ended, but something kept the process alive for');

    const onlyRepeatsItsTests = event.failureType === 'subtestsFailed' || (event.isSuite && !event.error);
    if (onlyRepeatsItsTests || (event.skipped && namePattern !== undefined)) return;
    if (event.skipped) event.error = 'A skipped test counts as a failure.';
    anyFailed ||= event.error !== undefined;
    record(file, event);
  }

  allowNextTest();
  createInterface({ input: child.stdio[3] }).on('line', (line) => {
    const event = JSON.parse(line);
    if (event.type === 'test:pass' || event.type === 'test:fail') {
      finish(event);
    } else if (event.type === 'test:enqueue' && event.nesting === 0) {
      unfinished.push(event.name);
      allowNextTest();
    } else if (event.type === 'test:diagnostic' && !summaryLine.test(event.message)) {
      console.log(`       ${event.message}`);
    }
  });

  const [status, signal] = await once(child, 'close');
  clearTimeout(watchdog);
  process.off('exit', stop);
  fabric?.remove();
  if (unfinished.length > 0 || signal || (status !== 0 && !anyFailed)) {
    verdict ??= `The process ended with ${signal ?? `status ${status}`}.`;
    if (unfinished.length > 1) verdict += ` ${unfinished.length - 1} later tests did not run.`;
    record(file, { name: unfinished[0] ?? 'the file as a whole', error: verdict });
  }
}

await command(async () => {
  for (const file of files) await supervise(file);
});
