// Runs test files, each in its own process under a watchdog. Starts wherever the tests must run.
import { spawn } from 'node:child_process';
import { once } from 'node:events';
import { appendFileSync, mkdirSync } from 'node:fs';
import { basename, join } from 'node:path';
import { createInterface } from 'node:readline';
import { command } from '../../scripts/shell.js';
import { faultLibrary } from '../faults/paths.js';
import { createFabric } from '../model/fabric.js';

const { files, namePattern, timeout, resultsFolder, claimsFolder, atOnce = 1 } = JSON.parse(process.argv[2]);
const secondsToExit = 20;
const summaryLine = /^(tests|suites|pass|fail|cancelled|skipped|todo|duration_ms) [\d.]+$/;

function record(file, print, { name, error, milliseconds }) {
  const duration = milliseconds >= 100 ? ` (${(milliseconds / 1000).toFixed(1)} s)` : '';
  print(`  ${error === undefined ? 'ok  ' : 'FAIL'} ${name}${duration}`);
  if (error !== undefined) print(error.replace(/^/gm, '       '));
  const result = { file, name, passed: error === undefined };
  appendFileSync(join(resultsFolder, process.env.PINDOWN_TEST_HOST ?? '1'), `${JSON.stringify(result)}\n`);
}

function start(file, fabric) {
  const flags = ['--expose-gc', `--test-reporter=${new URL('reporter.js', import.meta.url)}`];
  if (namePattern !== undefined) flags.push(`--test-name-pattern=${namePattern}`);
  const faults = file.endsWith('.faults.test.js');
  const env = {
    ...process.env,
    NODE_DEBUG: [process.env.NODE_DEBUG, 'pindown:assert'].filter(Boolean).join(),
    ...(faults && { LD_PRELOAD: [process.env.LD_PRELOAD, faultLibrary].filter(Boolean).join(':') }),
    ...fabric?.host.env({ faults }),
  };
  // Node 20 parses these at every start, and only the tests that install packages can need them.
  if (!/^test\/(package|versions)\//.test(file)) delete env.NODE_EXTRA_CA_CERTS;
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

async function supervise(file, print) {
  const began = performance.now();
  print(file);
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
    record(file, print, event);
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
      print(`       ${event.message}`);
    }
  });

  const [status, signal] = await once(child, 'close');
  clearTimeout(watchdog);
  process.off('exit', stop);
  fabric?.remove();
  if (unfinished.length > 0 || signal || (status !== 0 && !anyFailed)) {
    verdict ??= `The process ended with ${signal ?? `status ${status}`}.`;
    if (unfinished.length > 1) verdict += ` ${unfinished.length - 1} later tests did not run.`;
    record(file, print, { name: unfinished[0] ?? 'the file as a whole', error: verdict });
  }
  print(`  in ${((performance.now() - began) / 1000).toFixed(1)} s`);
}

/** Where two guests share the files, each file is run by the one that comes to it first. */
function claim(file) {
  try {
    if (claimsFolder) mkdirSync(join(claimsFolder, basename(file)));
    return true;
  } catch (error) {
    if (error.code === 'EEXIST') return false;
    throw error;
  }
}

/** Files that run side by side each print at their end, so that their lines do not mix. */
async function superviseEach(waiting) {
  for (const file of waiting) {
    if (!claim(file)) continue;
    const lines = [];
    await supervise(file, atOnce > 1 && files.length > 1 ? (line) => lines.push(line) : console.log);
    if (lines.length > 0) console.log(lines.join('\n'));
  }
}

await command(async () => {
  const waiting = files.values();
  await Promise.all(Array.from({ length: atOnce }, () => superviseEach(waiting)));
});
