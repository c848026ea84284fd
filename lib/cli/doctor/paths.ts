import type { Offers } from '../../transport/transport.js';
import { explainNoPath } from '../../transport/rdma/path/path-search.js';
import { describeEnd, nameOfPort } from '../../transport/rdma/path/paths.js';
import type { Trial } from '../../transport/rdma/path/survey.js';
import { surveyHost } from '../../control/survey-host.js';
import { codeOf, messageOf } from '../../api/errors.js';
import type { Settings } from '../../api/options.js';
import type { LabelledSecret } from '../../common/secret.js';
import { findingsOf, type Finding, type Fix } from './finding.js';

const TIMEOUT_SECONDS = 60;
const { ok, warning, problem } = findingsOf('paths');

const NETWORK_FIXES: Fix[] = [
  {
    advice:
      'Check that the two ports are cabled to one network, and that its switches pass packets of their MTU.',
  },
  {
    advice:
      'On RoCE, check that the two addresses can ping each other, and that no firewall blocks UDP port 4791.',
  },
];

/** One pair of ports, as `--json` lists it. */
export interface PathResult {
  local: string;
  remote: string;
  works: boolean;
  reason?: string;
}

/** A finding for each of this host's ports. On separate rails, a port that reaches one of the peer's is healthy. */
function judge(offers: Offers, trials: readonly Trial[]): Finding[] {
  if (trials.length === 0) return [problem(`No pair of ports can be tried: ${explainNoPath(offers, false)}`)];
  const working = trials.filter(({ outcome }) => outcome === 'works');
  const findings = offers.own.ports.map((port): Finding => {
    const tried = trials.filter(({ path }) => path.local.port === port);
    const reached = tried
      .filter(({ outcome }) => outcome === 'works')
      .map(({ path }) => nameOfPort(path.remote.port));
    const [first] = tried;
    if (reached.length > 0) {
      const others =
        tried.length > reached.length ? `, and not its other ${tried.length - reached.length}` : '';
      return ok(`${nameOfPort(port)} reaches the peer's ${reached.join(', ')}${others}.`);
    }
    const why = first
      ? `To ${describeEnd(first.path.remote)}: ${first.reason}`
      : 'None has its kind of address, or a partition in common';
    const fault = working.length > 0 ? warning : problem;
    return fault(`${nameOfPort(port)} reaches none of the peer's ports. ${why}.`);
  });
  const unreached = offers.peer.ports.filter(
    (port) => !working.some(({ path }) => path.remote.port === port),
  );
  if (unreached.length > 0 && working.length > 0)
    findings.push(warning(`No port here reaches the peer's ${unreached.map(nameOfPort).join(', ')}.`));
  const lastFault = findings.findLast(({ status }) => status !== 'ok');
  if (lastFault !== undefined) lastFault.fixes = NETWORK_FIXES;
  return findings;
}

/** Tries every pair of ports between this host and a listener. */
export async function checkPaths(
  address: { host: string; port: number },
  settings: Settings,
  secret: LabelledSecret,
  interrupt: AbortSignal,
): Promise<{ findings: Finding[]; paths: PathResult[] }> {
  const timeout = AbortSignal.timeout(TIMEOUT_SECONDS * 1000);
  try {
    const { offers, trials } = await surveyHost(
      address,
      settings,
      secret,
      AbortSignal.any([interrupt, timeout]),
    );
    const paths = trials.map(({ path, outcome, reason }) => ({
      local: nameOfPort(path.local.port),
      remote: nameOfPort(path.remote.port),
      works: outcome === 'works',
      ...(reason && { reason }),
    }));
    return { findings: judge(offers, trials), paths };
  } catch (error) {
    interrupt.throwIfAborted();
    const reason = timeout.aborted ? `It did not finish in ${TIMEOUT_SECONDS} s.` : messageOf(error);
    const fix =
      codeOf(error) === 'ERR_RDMA_NO_DEVICE'
        ? { advice: 'Check this host first:', lines: ['pindown doctor'] }
        : { advice: 'On that host, with the same secret, run:', lines: ['pindown bench'] };
    const message = `The paths to ${address.host} port ${address.port} could not be tried: ${reason}`;
    return { findings: [problem(message, [fix])], paths: [] };
  }
}
