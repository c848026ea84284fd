import { formatKey } from '../../../binding/ports.js';
import { Deferred } from '../../../common/deferred.js';
import type { OfferedPort } from '../../../wire/ports.js';
import type { Offers } from '../../transport.js';
import {
  allPaths,
  comparePaths,
  describeEnd,
  describePath,
  findPath,
  nameOfPath,
  rankPaths,
  type Path,
} from './paths.js';
import { answerSurvey, byPortPair, survey, type SurveyParts } from './survey.js';

/** Milliseconds that a link has to pass its first packet. */
const PATIENCE = {
  /** A guess that fails leads only to a survey, which tries that path again. */
  guess: 300,
  /** Two retransmissions. */
  withAlternative: 2500,
  /** All of them. */
  alone: 7000,
};
/** The dialer's tries: a guess, the best path of a survey, and the next best. Together they leave time for TCP. */
const TRIES = ['guess', 'survey', 'next best'] as const;
/** The longest wait for another connection's survey, whose peer may have stalled. */
const SHARED_SURVEY_WAIT = 4000;

/** A path on which both ends will now build a link. */
export interface AgreedPath {
  readonly path: Path;
  /** Milliseconds for its first packet. */
  readonly patience: number;
}

/** Counts the link at once, so that connections which pick at the same moment spread too. */
function take({ negotiation, adapters }: SurveyParts, path: Path, patience: number): AgreedPath {
  negotiation.own(() => adapters.picker.occupy(path));
  return { path, patience };
}

function describeOffer(ports: readonly OfferedPort[]): string {
  return ports
    .flatMap((port) => {
      const keys = port.partitions.map(({ key }) => formatKey(key)).join(' and ');
      return port.gids.map(
        (gid) => `${gid.type} ${describeEnd({ port, gid })}${keys ? ` with pkey ${keys}` : ''}`,
      );
    })
    .slice(0, 8)
    .join(', ');
}

/** Why two offers give no link. `tried` says whether they had paths, which all failed. */
export function explainNoPath({ own, peer }: Offers, tried: boolean): string {
  if (own.ports.length === 0) return own.reason;
  if (peer.ports.length === 0) return `the peer has no RDMA port to offer: ${peer.reason}`;
  if (tried) return own.reason || `the peer says: ${peer.reason}`;
  const rule = [own, peer].every(({ ports }) => ports.some(({ partitions }) => partitions.length > 0))
    ? '. InfiniBand ports need a partition (pkey) in common, with one of them a full member (0x8000 set)'
    : '';
  return `no port here can reach one of the peer's. Here: ${describeOffer(own.ports)}. There: ${describeOffer(peer.ports)}${rule}`;
}

/** Finds the path for each of one connection's links, together with the peer. */
export class PathSearch {
  /** The path of the latest link that came up. */
  proved: Path | undefined;
  readonly #peer: string;
  #lastTried: Path | undefined;

  /** `peer` tells the listeners that this context dials apart. */
  constructor(peer: string) {
    this.#peer = peer;
  }

  /** Resolves to a path, or to the reason why none is left to try. */
  async agree(parts: SurveyParts): Promise<AgreedPath | string> {
    const { negotiation, offers } = parts;
    const { role, rebuilding, mayFallBack, epoch } = negotiation;
    const [own, peer] = [offers.own.ports, offers.peer.ports];
    if (own.length === 0 || peer.length === 0) return explainNoPath(offers, false);
    const paths = allPaths(own, peer, role);
    const patience = PATIENCE[paths.length > 1 || mayFallBack ? 'withAlternative' : 'alone'];
    const orExplain = (path: Path | undefined) =>
      path ? take(parts, path, patience) : explainNoPath(offers, paths.length > 0);

    if (role === 'listener') return orExplain(await followDialer(parts, paths));
    const { tries } = offers.own;
    // A first connection tries each path once. A broken one goes round them until its time is up.
    const found =
      paths.length < 2
        ? orExplain(paths[rebuilding ? tries % paths.length : tries])
        : await this.#search(parts, rankPaths(paths), TRIES[rebuilding ? tries % TRIES.length : tries]);
    this.#lastTried = typeof found === 'string' ? undefined : found.path;
    negotiation.send({ type: 'path', epoch, ends: this.#lastTried && nameOfPath(this.#lastTried, offers) });
    return found;
  }

  async #search(
    parts: SurveyParts,
    ranked: Path[],
    step: (typeof TRIES)[number] | undefined,
  ): Promise<AgreedPath | string> {
    const { negotiation, offers, adapters } = parts;
    const { picker } = adapters;
    if (step === undefined) return explainNoPath(offers, true);
    if (step === 'next best' && this.#lastTried !== undefined) picker.record(this.#lastTried, false);
    // If the guess is already known to fail, another connection has surveyed this peer since.
    const surveyed = this.#lastTried !== undefined && picker.hasFailed(this.#lastTried);
    const known = step === 'survey' && !surveyed ? undefined : picker.pick(ranked, this.proved);
    if (known !== undefined)
      return take(parts, known, step === 'guess' ? PATIENCE.guess : PATIENCE.withAlternative);
    if (step === 'next best' && !negotiation.rebuilding) return explainNoPath(offers, true);

    let findings;
    const shared = picker.surveys.get(this.#peer);
    if (shared !== undefined) findings = await Promise.race([shared, negotiation.sleep(SHARED_SURVEY_WAIT)]);
    findings ??= await this.#survey(parts, ranked);
    const path = picker.pick(ranked, this.proved);
    if (path !== undefined) return take(parts, path, PATIENCE.withAlternative);
    const tried = `none of the ${ranked.length} paths to the peer works`;
    return `${offers.own.reason || findings}; ${tried}, and \`pindown doctor HOST\` shows how each fails`;
  }

  /** Tells the picker which paths to pass over, and resolves to what became of the best. */
  async #survey(parts: SurveyParts, ranked: readonly Path[]): Promise<string> {
    const { picker } = parts.adapters;
    const result = new Deferred<string | undefined>();
    const finish = (findings?: string) => {
      if (picker.surveys.get(this.#peer) === result.promise) picker.surveys.delete(this.#peer);
      result.resolve(findings);
    };
    parts.negotiation.own(() => ({ close: finish }));
    picker.surveys.set(this.#peer, result.promise);

    const { first, rest } = byPortPair(ranked);
    const trials = await survey(parts, [...first, ...rest], 'best');
    const outcomes = new Map(trials.map(({ path, outcome }) => [path, outcome]));
    const winner = ranked.find((path) => outcomes.get(path) === 'works');
    for (const path of ranked) {
      const outcome = outcomes.get(path) ?? 'pending';
      // A path without a verdict must not displace the winner. A worse one may yet be needed.
      if (outcome !== 'pending' || winner === undefined || comparePaths(path, winner) <= 0)
        picker.record(path, outcome === 'works');
    }
    const [best] = trials;
    const findings = best ? `a probe ${describePath(best.path)} failed (${best.reason})` : '';
    finish(findings);
    return findings;
  }
}

async function followDialer(parts: SurveyParts, paths: readonly Path[]): Promise<Path | undefined> {
  for (;;) {
    const message = await parts.negotiation.next('path', 'survey');
    if (message.type === 'path') return message.ends && findPath(paths, message.ends, parts.offers);
    await answerSurvey(parts, paths, message);
  }
}
