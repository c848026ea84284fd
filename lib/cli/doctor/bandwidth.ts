// What the measurements between ranks mean, and how they are shown.
import { formatBytes, table } from '../terminal/format.js';
import { printable } from '../terminal/printable.js';
import { type Finding, findingsOf } from './finding.js';
import { MAX_PARTNERS, type Pair } from './pairs.js';

/** A rank is slow if its best rate is below this part of what is usual. */
const SLOW = 0.5;

/** The ranks that were measured, each with its name. */
type Names = ReadonlyMap<number, string>;

const formatRate = (rate: number | undefined) => (rate === undefined ? 'failed' : `${formatBytes(rate)}/s`);
const median = (values: readonly number[]) =>
  values.toSorted((one, other) => one - other)[values.length >> 1];
const ratesOf = (pairs: readonly Pair[], index: number) =>
  pairs.flatMap((pair) => pair.bytesPerSecond?.[index] ?? []);

/** For each rank, the pairs in which it sent and those in which it received. */
function byRank(names: Names, pairs: readonly Pair[]) {
  const rows = new Map(
    Array.from(names, ([rank, name]) => [rank, { rank, name, sent: [] as Pair[], received: [] as Pair[] }]),
  );
  for (const pair of pairs) {
    rows.get(pair.from)?.sent.push(pair);
    rows.get(pair.to)?.received.push(pair);
  }
  return [...rows.values()];
}

/** Names the ranks that are cut off or slow, by the size at `index`. */
export function judgeBandwidth(names: Names, pairs: readonly Pair[], index: number): Finding[] {
  const { ok, warning, problem } = findingsOf('bandwidth');
  // A slow rank slows each pair that it is in, so only a rank's best says anything about itself.
  const rows = byRank(names, pairs).map((row) => {
    const [sends = 0, receives = 0] = [row.sent, row.received].map((each) =>
      Math.max(0, ...ratesOf(each, index)),
    );
    return {
      ...row,
      best: Math.min(sends, receives),
      isCutOff: [...row.sent, ...row.received].every((pair) => 'error' in pair),
    };
  });
  const usual = median(rows.map(({ best }) => best).filter((best) => best > 0)) ?? 0;
  const cutOff = new Set(rows.filter(({ isCutOff }) => isCutOff).map(({ rank }) => rank));
  const tryPaths = [
    {
      advice:
        'To try each pair of ports, run "pindown bench" on one host and "pindown doctor HOST" on the other.',
    },
  ];
  const compare = [
    { advice: "Compare its port's rate and its memlock with the others', and look for other load on it." },
  ];
  const findings = [
    ...rows
      .filter(({ isCutOff }) => isCutOff)
      .map(({ name, sent }) => problem(`${name} is unreachable. ${sent[0]?.error}`, tryPaths)),
    ...pairs
      .filter(({ from, to, error }) => error !== undefined && !cutOff.has(from) && !cutOff.has(to))
      .map(({ from, to, error }) =>
        problem(`${names.get(from)} cannot reach ${names.get(to)}. ${error}`, tryPaths),
      ),
    ...rows
      .filter(({ best }) => best > 0 && best < SLOW * usual)
      .map(({ name, best }) =>
        warning(
          `${name} is slow: ${formatRate(best)} at best, where ${formatRate(usual)} is usual.`,
          compare,
        ),
      ),
  ];
  return findings.length > 0
    ? findings
    : [ok(`All ${pairs.length} transfers worked, and ${formatRate(usual)} is usual.`)];
}

/** A cell for each pair if all were measured, and otherwise a summary for each rank. */
export function tabulateBandwidth(names: Names, pairs: readonly Pair[], index: number): string {
  const rows = byRank(names, pairs);
  if (rows.length > MAX_PARTNERS + 1) {
    const cells = rows.map(({ name, sent, received }) => [
      printable(name),
      ...[sent, received].map((each) => formatRate(median(ratesOf(each, index)))),
      `${ratesOf(sent, index).length} of ${sent.length}`,
    ]);
    return table([['', 'sends, median', 'receives, median', 'reaches'], ...cells]);
  }
  const cells = rows.map(({ name, sent }) => [
    printable(name),
    ...rows.map(({ rank }) => {
      const pair = sent.find(({ to }) => to === rank);
      return pair === undefined ? '-' : formatRate(pair.bytesPerSecond?.[index]);
    }),
  ]);
  return table([['', ...rows.map(({ rank }) => `to rank ${rank}`)], ...cells]);
}
