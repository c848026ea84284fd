import { Deferred } from '../../../common/deferred.js';
import { MAX_TEXT } from '../../../common/schema.js';
import { messageOf, protocolError } from '../../../api/errors.js';
import { MAX_PROBES, type ControlMessage } from '../../../wire/messages.js';
import type { Negotiation, Offers } from '../../transport.js';
import type { Adapters } from '../device/adapters.js';
import { comparePaths, findPath, nameOfPath, nameOfPort, type Path } from './paths.js';
import { Probes, type Probe } from './probes.js';

// A survey tries many paths side by side, since a dead one takes seconds to show itself.

/** In milliseconds, for an adapter that takes longer over its retries than it was asked to. */
const PROBE_DEADLINE = 2500;
/** Once the best path has answered, its equals get as long again to answer too, within these bounds. */
const GRACE = { min: 100, max: 500 };

/** What a survey has found out about a path. It may end with some still `pending`. */
export interface Trial {
  readonly path: Path;
  outcome: 'pending' | 'works' | 'fails';
  reason: string;
}

/** What both ends of a survey work with. */
export interface SurveyParts {
  readonly negotiation: Negotiation;
  readonly offers: Offers;
  readonly adapters: Adapters;
}

/** Ranked paths, reordered so that every pair of ports has its best one in `first`. */
export function byPortPair(ranked: readonly Path[]): { first: Path[]; rest: Path[] } {
  const seen = new Set<string>();
  const [first, rest]: [Path[], Path[]] = [[], []];
  for (const path of ranked) {
    const pair = `${nameOfPort(path.local.port)} ${nameOfPort(path.remote.port)}`;
    (seen.has(pair) ? rest : first).push(path);
    seen.add(pair);
  }
  return { first, rest };
}

/** Whether a path works, and no better one can still turn out to. */
function bestIsKnown(trials: readonly Trial[]): boolean {
  const pending = trials.filter(({ outcome }) => outcome === 'pending');
  return trials.some(
    ({ path, outcome }) =>
      outcome === 'works' && pending.every((other) => comparePaths(path, other.path) <= 0),
  );
}

/** The dialer's part, for the first `MAX_PROBES` of `paths`. It ends when it knows the `best` of them, or `all`. */
export async function survey(
  { negotiation, offers, adapters }: SurveyParts,
  paths: readonly Path[],
  goal: 'best' | 'all',
): Promise<Trial[]> {
  const { epoch } = negotiation;
  const probes = negotiation.own(() => new Probes(adapters));
  const trials = paths.slice(0, MAX_PROBES).map((path): Trial => ({ path, outcome: 'pending', reason: '' }));
  const asked: { trial: Trial; probe: Probe | undefined }[] = [];
  const requests = trials.flatMap((trial) => {
    try {
      const probe = probes.add(trial.path);
      asked.push({ trial, probe });
      return { ends: nameOfPath(trial.path, offers), number: probe.number };
    } catch (error) {
      Object.assign(trial, { outcome: 'fails', reason: messageOf(error) });
      return [];
    }
  });
  if (requests.length === 0) return trials;

  const [enough, start] = [new Deferred<void>(), performance.now()];
  let ending: 'no' | 'soon' | 'now' = 'no';
  const settle = (trial: Trial, outcome: Trial['outcome'], reason = '') => {
    if (trial.outcome !== 'pending' || ending === 'now') return;
    Object.assign(trial, { outcome, reason });
    if (trials.every((each) => each.outcome !== 'pending')) {
      enough.resolve();
    } else if (goal === 'best' && ending === 'no' && bestIsKnown(trials)) {
      ending = 'soon';
      const grace = Math.min(GRACE.max, Math.max(GRACE.min, performance.now() - start));
      void negotiation.sleep(grace).then(() => enough.resolve());
    }
  };
  const test = async (trial: Trial, probe: Probe, peer: { number: number; sequence: number }) => {
    await probe.connect(peer);
    if (ending === 'now') return;
    void negotiation.sleep(PROBE_DEADLINE).then(() => settle(trial, 'fails', 'no answer'));
    await probe.send();
    settle(trial, 'works');
  };

  negotiation.stage = `probes of ${requests.length} paths`;
  negotiation.send({ type: 'survey', epoch, sequence: probes.sequence, probes: requests });
  void enough.promise.then(() => {
    ending = 'now';
    negotiation.send({ type: 'surveyed', epoch });
  });
  for (let reply; (reply = await negotiation.next('probe', 'surveyed')).type === 'probe';) {
    const request = asked[reply.index];
    if (request?.probe === undefined) throw protocolError('it answered a probe that was not asked of it');
    const { trial, probe } = request;
    request.probe = undefined;
    if (reply.queuePair === undefined) settle(trial, 'fails', `the peer says: ${reply.reason}`);
    else
      test(trial, probe, reply.queuePair).catch((error: unknown) => settle(trial, 'fails', messageOf(error)));
  }
  if ((ending as string) !== 'now') throw protocolError('it sent surveyed out of turn');
  probes.close();
  return trials;
}

/** The listener's part. Its adapter acknowledges the probes, so it has only to connect them. */
export async function answerSurvey(
  { negotiation, offers, adapters }: SurveyParts,
  paths: readonly Path[],
  request: ControlMessage<'survey'>,
): Promise<void> {
  const { epoch } = negotiation;
  const named = request.probes.map(({ ends, number }) => ({
    path: findPath(paths, ends, offers),
    number,
  }));
  const probes = negotiation.own(() => new Probes(adapters));
  let over = false;
  const answer = async ({ path, number }: (typeof named)[number]) => {
    try {
      const probe = probes.add(path);
      await probe.connect({ number, sequence: request.sequence });
      return { queuePair: { number: probe.number, sequence: probes.sequence }, reason: '' };
    } catch (error) {
      return { reason: messageOf(error).slice(0, MAX_TEXT) };
    }
  };
  negotiation.stage = `the peer's probes of ${named.length} paths`;
  for (const [index, each] of named.entries()) {
    void answer(each).then((reply) => {
      if (!over) negotiation.send({ type: 'probe', epoch, index, ...reply });
    });
  }
  await negotiation.next('surveyed');
  over = true;
  probes.close();
  negotiation.send({ type: 'surveyed', epoch });
}
