import { labelOf, valuesOf } from './figures.js';
import { median } from './statistics.js';
import { MiB, formatNumber, formatSize } from './units.js';

/** With `against`, the value is a ratio of medians. Without `size`, the target holds at every size measured. */
const targets = [
  { experiment: 'bandwidth', size: MiB, figure: 'bandwidth', against: 'ucx', atLeast: 1.1 },
  { experiment: 'bandwidth', size: MiB, figure: 'bandwidth', against: 'perftest', atLeast: 0.85 },
  { experiment: 'bandwidth', size: 64, figure: 'perSecond', against: 'ucx', atLeast: 2 },
  { experiment: 'latency', size: 64, figure: 'p50', against: 'ucx', atMost: 2 },
  {
    experiment: 'variants',
    figure: 'bandwidth',
    contender: '8 MiB memlock',
    against: 'reused buffers',
    atLeast: 0.8,
  },
  { experiment: 'crowd', figure: 'perSecond', contender: '500 idle', against: 'pindown', atLeast: 0.9 },
  { experiment: 'idle', figure: 'cpuPercent', atMost: 1 },
  // A starved timer would wait for the whole of the load.
  { experiment: 'timers', figure: 'gapPercent', atMost: 25 },
];

const figureNames = {
  bandwidth: 'bandwidth',
  perSecond: 'message rate',
  p50: 'p50 latency',
  cpuPercent: 'traffic, then idle: % of a core',
  gapPercent: 'traffic: longest timer gap, % of the load',
};

function judge({ figure, against, atLeast, atMost }, trial, trials) {
  const rival = trials.find(
    ({ experiment, size, contender }) =>
      experiment === trial.experiment && size === trial.size && contender === against,
  );
  const medianOf = (some) =>
    some?.samples.length > 0 && !some.failure ? median(valuesOf(some, figure)) : NaN;
  const value = medianOf(trial) / (against ? medianOf(rival) : 1);
  const ratio = against ? `: ${trial.contender} / ${labelOf(against)}` : '';
  const isMet = value >= (atLeast ?? -Infinity) && value <= (atMost ?? Infinity);
  return [
    `${formatSize(trial.size)} ${figureNames[figure]}${ratio}`,
    atLeast ? `at least ${atLeast}` : `at most ${atMost}`,
    ...(Number.isNaN(value) ? ['', 'not measured'] : [formatNumber(value), isMet ? 'met' : 'MISSED']),
  ];
}

export function targetRows(trials) {
  return targets.flatMap((target) =>
    trials
      .filter(
        ({ experiment, contender }) =>
          experiment === target.experiment && contender === (target.contender ?? 'pindown'),
      )
      .filter(({ size }) => size === (target.size ?? size))
      .map((trial) => judge(target, trial, trials)),
  );
}
