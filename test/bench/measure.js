// Runs where the device is. Contenders take turns within each round, so a noisy minute hurts them all alike.
import { writeFileSync } from 'node:fs';
import { availableParallelism, release } from 'node:os';
import { devices } from 'pindown';
import { command } from '../../scripts/shell.js';
import { depthFor, experimentNames, trialsOf, variants } from './experiments.js';
import { libfabric } from './peers/libfabric.js';
import { nodePeer } from './peers/node.js';
import { perftest } from './peers/perftest.js';
import { ucx } from './peers/ucx.js';
import { median } from './statistics.js';
import { MiB } from './units.js';

const options = JSON.parse(process.argv[2]);

// perftest runs no fewer.
const fewestMessages = 5;

function choosePort() {
  for (const { name, ports } of devices()) {
    const port = ports.find(({ state }) => state === 'active');
    if (!port || name !== (options.device ?? name)) continue;
    const routable = port.gids.find(({ type, gid }) => type === 'roce-v2' && !gid.startsWith('fe80'));
    return { device: name, number: port.number, gidIndex: (routable ?? port.gids[0]).index };
  }
  throw new Error(`${options.device ?? 'RDMA'} has no active port.`);
}

/** A contender has `measure(job)`, and may have `absent` and `close()`. */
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
  const count = perSecond === undefined ? Math.min(2000, (16 * MiB) / size) : perSecond * options.seconds;
  return Math.max(fewestMessages, Math.ceil(count));
}

async function runTrial(trial, contender, isRehearsal) {
  trial.absent = contender.absent;
  if (trial.absent || trial.failure) return;
  const { workload, size } = trial;
  const count = countFor(trial);
  try {
    const sample = await contender.measure({
      workload,
      size,
      count,
      warmUp: Math.ceil(count / 5),
      depth: depthFor(size),
    });
    if (isRehearsal) trial.pace = sample.perSecond;
    else trial.samples.push(sample);
  } catch (error) {
    trial.failure = error.message;
  }
}

await command(async () => {
  const port = choosePort();
  const contenders = {};
  const trials = [];
  for (const experiment of experimentNames.filter((name) => options.experiments.includes(name))) {
    const began = performance.now();
    const turns = trialsOf(experiment, options);
    trials.push(...turns);
    for (let round = 0; round <= options.rounds; round++) {
      for (const trial of round % 2 ? turns : turns.toReversed()) {
        contenders[trial.contender] ??= createContender(trial.contender, port);
        await runTrial(trial, contenders[trial.contender], round === 0);
      }
      const seconds = Math.round((performance.now() - began) / 1000);
      console.log(
        `${experiment}: ${round ? `round ${round} of ${options.rounds}` : 'rehearsal'} done at ${seconds} s`,
      );
    }
  }
  for (const contender of Object.values(contenders)) await contender.close?.();
  const machine = `${port.device}, Linux ${release()}, Node ${process.versions.node}, ${availableParallelism()} CPUs`;
  writeFileSync(process.argv[3], JSON.stringify({ machine, rounds: options.rounds, trials }));
});
