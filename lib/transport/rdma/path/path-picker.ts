import { randomInt } from 'node:crypto';
import type { OfferedPort } from '../../../wire/ports.js';
import { comparePaths, joinsNamesakes, likelihood, nameOfPort, type Path, type PathEnd } from './paths.js';

/** For this many milliseconds a failed path is passed over. After that, a repaired one comes back into use. */
const FAILURE_MEMORY = 60_000;

const keyOfEnd = ({ port, gid }: PathEnd) => `${nameOfPort(port)} ${port.lid} ${gid.type} ${gid.gid}`;
/** The peer's addresses are part of it, so what is known of one peer says nothing of another. */
const keyOf = ({ local, remote }: Path) => `${keyOfEnd(local)} ${keyOfEnd(remote)}`;

/** Picks the path for each of a context's links. It spreads them over equal paths, and remembers which have failed. */
export class PathPicker {
  /** Surveys under way, by the peer's address. Connections to one peer share one. */
  readonly surveys = new Map<string, Promise<string | undefined>>();
  readonly #isInUse: (device: string) => boolean;
  /** Links on each of this host's ports, those being built included. */
  readonly #links = new Map<string, number>();
  /** When each path failed, oldest first. */
  readonly #failures = new Map<string, number>();

  constructor(isInUse: (device: string) => boolean) {
    this.#isInUse = isInUse;
  }

  /**
   * Picks from paths as `rankPaths` orders them, or returns undefined if all have failed lately.
   * `previous` is the path of the link that this one replaces.
   */
  pick(ranked: readonly Path[], previous?: Path): Path | undefined {
    this.#expire();
    const untried = this.#failures.size === 0 ? ranked : ranked.filter((path) => !this.hasFailed(path));
    const [best] = untried;
    if (best === undefined) return undefined;
    const equals = untried.filter((path) => comparePaths(path, best) === 0);
    // Its device still has this connection's memory registered.
    const same = previous && equals.find((path) => keyOf(path) === keyOf(previous));
    return same ?? this.#leastLoaded(likelyAmong(equals, previous !== undefined));
  }

  linksOn(port: OfferedPort): number {
    return this.#links.get(nameOfPort(port)) ?? 0;
  }

  /** Counts a link on the path until the result is closed. */
  occupy({ local: { port } }: Path): { close(): void } {
    const count = (change: number) => void this.#links.set(nameOfPort(port), this.linksOn(port) + change);
    count(1);
    return { close: () => count(-1) };
  }

  hasFailed(path: Path): boolean {
    return this.#failures.has(keyOf(path));
  }

  record(path: Path, works: boolean): void {
    this.#failures.delete(keyOf(path));
    if (!works) this.#failures.set(keyOf(path), performance.now());
  }

  #expire(): void {
    for (const [key, time] of this.#failures) {
      if (performance.now() - time < FAILURE_MEMORY) return;
      this.#failures.delete(key);
    }
  }

  #leastLoaded(paths: readonly Path[]): Path | undefined {
    const load = ({ local }: Path) => this.linksOn(local.port);
    // This count is only as fresh as the peer's offer, so it comes second.
    const peerLoad = ({ remote }: Path) => remote.port.links;
    const inUse = ({ local }: Path) => Number(this.#isInUse(local.port.device));
    const compare = (one: Path, other: Path) =>
      load(one) - load(other) ||
      peerLoad(one) - peerLoad(other) ||
      likelihood(other) - likelihood(one) ||
      inUse(other) - inUse(one);
    const [best] = paths.toSorted(compare);
    if (best === undefined) return undefined;
    // Processes know nothing of each other's links, so chance spreads their first ones over the ports.
    const ties = paths.filter((path) => compare(path, best) === 0);
    const chosen = ties[randomInt(ties.length)];
    return ties.find(
      ({ local, remote }) => local.port === chosen?.local.port && remote.port === chosen.remote.port,
    );
  }
}

/**
 * Rails often cannot reach each other, so a port keeps to its namesake at the peer if it has one.
 * A new connection may also try a port that has none. One that is waiting to be mended takes no such chance.
 */
function likelyAmong(equals: readonly Path[], mending: boolean): readonly Path[] {
  const namesakes = equals.filter(joinsNamesakes);
  if (mending && namesakes.length > 0) return namesakes;
  const paired = new Set(namesakes.flatMap(({ local, remote }) => [local.port, remote.port]));
  return equals.filter(
    (path) => joinsNamesakes(path) || !paired.has(path.local.port) || !paired.has(path.remote.port),
  );
}
