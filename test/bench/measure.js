// Runs where the device is. Contenders take turns within each round, so a noisy minute hurts them all alike.
import { writeFileSync } from 'node:fs';
import { availableParallelism, release } from 'node:os';
import { devices } from 'pindown';
import { command } from '../../scripts/shell.js';
import { comparisonsOf, depthFor, experimentNames, variants } from './experiments.js';
import { libfabric } from './peers/libfabric.js';
import { nodePeer } from './peers/node.js';
import { perftest } from './peers/perftest.js';
import { ucx } from './peers/ucx.js';
import { median } from './statistics.js';
import { MiB, formatSize } from './units.js';

const options = JSON.parse(process.argv[2]);

// perftest runs no fewer.
const fewestMessages = 5;
/** Turns that a Node peer's messages below 1 MiB need under emulation before their path is compiled. */
const settlingTurns = { latency: 20, bandwidth: 10, crowd: 12, timers: 3 };

const secondsSince = (began) => Math.round((performance.now() - began) / 100) / 10;

function choosePort() {
  for (const { name, ports } of devices()) {
    const port = ports.find(({ state }) => state === 'active');
    if (!port || name !== (options.device ?? name)) continue;
    const routable = port.gids.find(({ type, gid }) => type === 'roce-v2' && !gid.startsWith('fe80'));
    return { device: name, number: port.number, gidIndex: (routable ?? port.gids[0]).index };
  }
  throw new Error(`${options.device ?? 'RDMA'} has no active port.`);
}

/** A contender has `measure(job)`, and may have `absent`, `compiles` and `close()`. */
function createContender(name, port) {
  const tool = { perftest, ucx, libfabric }[name];
  if (tool) return tool(port, options);
  if (name === 'net') return nodePeer({ carrier: 'net', profile: options.profile });
  const variant = variants[name] ?? {};
  const context = { device: `${port.device}:${port.number}`, ...options.context, ...variant.context };
  return nodePeer({ ...variant, carrier: 'pindown', context, profile: options.profile });
}

/** The tools take a count of messages, so each trial's own pace sets a count that lasts the chosen time. */
function countFor({ size, pace, samples }) {
  const perSecond = samples.length > 0 ? median(samples.map((sample) => sample.perSecond)) : pace;
  return Math.ceil(perSecond === undefined ? Math.min(200, (8 * MiB) / size) : perSecond * options.seconds);
}

/** Resolves to a sample, unless the contender is absent or fails. */
async function takeTurn(trial, contender) {
  trial.absent = contender.absent;
  if (trial.absent || trial.failure) return;
  const { workload, size } = trial;
  const warmUp = countFor(trial);
  const count = Math.max(fewestMessages, warmUp);
  try {
    return await contender.measure({ workload, size, count, warmUp, depth: depthFor(size) });
  } catch (error) {
    trial.failure = error.message;
  }
}

/** Finds the trial's pace, and lets a JIT compiler settle. */
async function rehearse(trial, contender) {
  const began = performance.now();
  const turns = contender.compiles && trial.size < MiB ? (settlingTurns[trial.experiment] ?? 1) : 1;
  for (let turn = 0; turn < turns; turn++) {
    trial.pace = (await takeTurn(trial, contender))?.perSecond;
  }
  console.log(
    `${trial.experiment}: rehearsed ${trial.contender} at ${formatSize(trial.size)} in ${secondsSince(began)} s`,
  );
}

await command(async () => {
  const port = choosePort();
  const contenders = {};
  const trials = [];
  const experiments = experimentNames.filter((name) => options.experiments.includes(name));
  for (const turns of experiments.flatMap((experiment) => comparisonsOf(experiment, options))) {
    trials.push(...turns);
    for (const trial of turns) {
      contenders[trial.contender] ??= createContender(trial.contender, port);
      await rehearse(trial, contenders[trial.contender]);
    }
    for (let round = 1; round <= options.rounds; round++) {
      const began = performance.now();
      for (const trial of round % 2 ? turns.toReversed() : turns) {
        const sample = await takeTurn(trial, contenders[trial.contender]);
        if (sample) trial.samples.push(sample);
      }
      const [{ experiment, size }] = turns;
      console.log(`${experiment}: round ${round} at ${formatSize(size)} took ${secondsSince(began)} s`);
    }
  }
  for (const contender of Object.values(contenders)) await contender.close?.();
  const machine = `${port.device}, Linux ${release()}, Node ${process.versions.node}, ${availableParallelism()} CPUs`;
  writeFileSync(process.argv[3], JSON.stringify({ machine, rounds: options.rounds, trials }));
});
