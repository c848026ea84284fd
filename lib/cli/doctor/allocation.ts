// `doctor` and `bench` under a launcher, which has started one of them for each rank.
import { hostname } from 'node:os';
import { isatty } from 'node:tty';
import { type Check, anyText, listOf, optional, shape } from '../../common/schema.js';
import { detectLauncher } from '../../group/launchers/detect.js';
import { type Group, createContext } from '../../index.js';
import { type Options, contextOptions } from '../command-line.js';
import { withContext } from '../endpoint.js';
import { ExitStatus } from '../exit-status.js';
import { givenSecret } from '../secret.js';
import { formatBytes } from '../terminal/format.js';
import { print, printJson } from '../terminal/output.js';
import { judgeBandwidth, tabulateBandwidth } from './bandwidth.js';
import { examine } from './examine.js';
import type { Finding } from './finding.js';
import { Host } from './host.js';
import { type Workload, gatherJson, measurePairs } from './pairs.js';
import { render } from './render.js';

const MAX_ITEMS = 1000;
const fixShape = shape({
  setting: optional(anyText),
  advice: anyText,
  lines: optional(listOf(anyText, MAX_ITEMS)),
});
const findingsShape = listOf(
  shape({ check: anyText, status: anyText, message: anyText, fixes: optional(listOf(fixShape, MAX_ITEMS)) }),
  MAX_ITEMS,
) as Check<Finding[]>;

interface HostReport {
  host: string;
  rank: number;
  findings: Finding[];
}

/** A job's interactive shell has its variables too, but no other rank. Only torchrun leaves a rank on the terminal. */
export function isOneOfSeveral(): boolean {
  const isTyped = isatty(0) && process.env.TORCHELASTIC_RUN_ID === undefined;
  return !isTyped && (detectLauncher()?.size ?? 1) > 1;
}

/** The first rank of each host, since several would share its link. On a single host, all of them. */
function chooseRanks(hosts: readonly string[]): number[] {
  const firsts = new Map<string, number>();
  for (const [rank, host] of hosts.entries()) if (!firsts.has(host)) firsts.set(host, rank);
  return [...(firsts.size > 1 ? firsts.values() : hosts.keys())];
}

/** What several hosts have found alike is said once, after their names. */
function mergeFindings(reports: readonly HostReport[]): Finding[] {
  const merged = new Map<string, { finding: Finding; hosts: Set<string> }>();
  for (const { host, findings } of reports) {
    for (const finding of findings) {
      const key = JSON.stringify(finding);
      merged.set(key, { finding, hosts: (merged.get(key)?.hosts ?? new Set<string>()).add(host) });
    }
  }
  const all = new Set(reports.map(({ host }) => host)).size;
  return Array.from(merged.values(), ({ finding, hosts }) => {
    const where = all > 1 && hosts.size === all ? `All ${all} hosts` : [...hosts].join(', ');
    return { ...finding, message: `${where}: ${finding.message}` };
  });
}

async function survey(group: Group, options: Options, workload: Workload, signal: AbortSignal) {
  const hostnames = await gatherJson(group, hostname(), anyText);
  const ranks = chooseRanks(hostnames);
  const own = ranks.includes(group.rank) ? await examine(new Host('/'), contextOptions(options), signal) : [];
  const findings = await gatherJson(group, own, findingsShape);
  const hosts = ranks.map((rank) => ({ host: hostnames[rank] ?? '', rank, findings: findings[rank] ?? [] }));
  const pairs = await withContext(options, (context) =>
    measurePairs(group, context, ranks, workload, signal),
  );
  return { hosts, pairs };
}

/** Examines each host and measures between them. Rank 0 prints the findings that it `shows`, and has the exit status. */
export async function checkAllocation(
  options: Options,
  workload: Workload,
  shows: (finding: Finding) => boolean,
  signal: AbortSignal,
): Promise<number> {
  const secret = await givenSecret(options);
  const context = createContext({ transport: 'tcp' });
  try {
    const group = await context.join({ secret, signal });
    const { hosts, pairs } = await survey(group, options, workload, signal);
    // A launcher may end the job when one rank fails, so none does until all are done.
    await group.close({ signal });
    if (group.rank > 0) return ExitStatus.success;

    const { sizes } = workload;
    const names = new Map(hosts.map(({ host, rank }) => [rank, `rank ${rank} on ${host}`]));
    const findings = judgeBandwidth(names, pairs, sizes.indexOf(Math.max(...sizes)));
    const all = [...mergeFindings(hosts).filter(shows), ...findings];
    const ok = all.every(({ status }) => status !== 'problem');
    const setting = new Host('/').setting(process.env);
    if (options.json) {
      printJson({ ok, setting, findings, hosts, sizes, pairs });
    } else {
      for (const [index, size] of sizes.entries())
        print(
          `Verified messages of ${formatBytes(size)}, one way:\n${tabulateBandwidth(names, pairs, index)}\n`,
        );
      print(render(all, setting));
    }
    return ok ? ExitStatus.success : ExitStatus.failure;
  } finally {
    await context[Symbol.asyncDispose]();
  }
}
