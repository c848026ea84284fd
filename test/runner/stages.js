// A stage is some test files in one place: the host, a guest, or a pair of guests.
import { readFileSync, readdirSync } from 'node:fs';
import { join } from 'node:path';
import { temporaryFolder } from '../../scripts/shell.js';
import { needsGuest, runOnHost, runOnDevice } from '../guest/device.js';
import { kernels } from '../guest/kernel.js';
import { runOnPair } from '../guest/pair.js';

export function usesGuests({ place }, kernel) {
  return place === 'pair' || (place !== 'host' && needsGuest(kernel));
}

function stagesOf(suite, kernel) {
  const { name, place, files } = suite;
  if (place === 'beside-device' || !usesGuests(suite, kernel))
    return [{ ...suite, title: `${name}, on the host`, launch: runOnHost }];
  if (place === 'pair') {
    // New guests for each file, because a test may power one off.
    const title = `${name}, on two guests`;
    return files.map((file) => ({ ...suite, files: [file], kernel, title, launch: runOnPair }));
  }
  return (kernel === undefined ? kernels : [kernel]).map((series, index) => ({
    ...suite,
    kernel: series,
    files: (kernel === undefined && suite.filesByKernel?.[index]) || files,
    title: `${name}, on Linux ${series}`,
    launch: runOnDevice,
  }));
}

/** A test that ran on two hosts counts once, and must pass on both. */
function readResults(folder) {
  const merged = new Map();
  for (const host of readdirSync(folder)) {
    const occurrences = new Map();
    for (const line of readFileSync(join(folder, host), 'utf8').split('\n').filter(Boolean)) {
      const result = JSON.parse(line);
      const test = `${result.file} ${result.name}`;
      occurrences.set(test, (occurrences.get(test) ?? 0) + 1);
      const key = `${test} ${occurrences.get(test)}`;
      if (merged.get(key)?.passed !== false) merged.set(key, result);
    }
  }
  return [...merged.values()];
}

export async function runStage(stage) {
  const { title, launch, files, kernel, memory, timeout, namePattern, atOnce, claimsFolder, onLine } = stage;
  console.log(`\n== ${title}`);
  const began = performance.now();
  const resultsFolder = temporaryFolder();
  const plan = JSON.stringify({ files, namePattern, timeout, resultsFolder, claimsFolder, atOnce });
  const breakdowns = [];
  try {
    const status = await launch([process.execPath, 'test/runner/supervise.js', plan], {
      kernel,
      ...(memory && { memory }),
      ...(onLine && { onLine }),
      shares: [resultsFolder, claimsFolder].filter(Boolean),
    });
    if (status !== 0) throw new Error(`The supervisor ended with status ${status}.`);
  } catch (error) {
    console.log(error.message);
    breakdowns.push({ file: files.join(' '), name: error.message.split('\n')[0], passed: false });
  }
  console.log(`== ${title}, took ${Math.round((performance.now() - began) / 1000)} s`);
  return [...readResults(resultsFolder), ...breakdowns].map((result) => ({ ...result, title }));
}

/** `overrides` apply to every stage. */
export async function runSuite(suite, kernel, overrides) {
  const stages = stagesOf(suite, kernel).map((stage) => ({ ...stage, ...overrides }));
  if (suite.filesByKernel && stages.length > 1) {
    const claimsFolder = temporaryFolder();
    // A guest that has finished its own files takes the other's last ones, so that neither waits.
    const sideBySide = stages.map((stage, index) => ({
      ...stage,
      files: [...stage.files, ...stages[1 - index].files.toReversed()],
      claimsFolder,
      onLine: (line) => console.log(`[${stage.kernel}] ${line}`),
    }));
    return (await Promise.all(sideBySide.map(runStage))).flat();
  }
  const results = [];
  for (const stage of stages) results.push(...(await runStage(stage)));
  return results;
}
