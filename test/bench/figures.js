// The figures that the report, the targets and the chart read from a trial's samples.
import { MiB } from './units.js';

const derived = {
  bandwidth: ({ perSecond }, size) => (perSecond * size) / MiB,
  mean: ({ perSecond }) => 1e6 / perSecond / 2,
};

export function valuesOf({ samples, size }, figure) {
  return samples
    .map((sample) => derived[figure]?.(sample, size) ?? sample[figure])
    .filter((value) => value !== undefined);
}

const labels = { ucx: 'UCX', net: 'node:net' };
export const labelOf = (contender) => labels[contender] ?? contender;

export function describeRun({ machine, emulated, rounds }) {
  return `${emulated ? 'Emulated soft-RoCE, not hardware: ' : ''}${machine}. Medians of ${rounds} rounds.`;
}
