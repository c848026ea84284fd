export function percentile(values, rank) {
  const sorted = Float64Array.from(values).sort();
  const position = ((sorted.length - 1) * rank) / 100;
  const [below, above] = [sorted[Math.floor(position)], sorted[Math.ceil(position)]];
  return below + (above - below) * (position % 1);
}

export const median = (values) => percentile(values, 50);
