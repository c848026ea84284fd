import { randomInt } from 'node:crypto';
import type { OfferedPort } from '../../wire/ports.js';
import { comparePaths, joinsNamesakes, likelihood, type Path, type PathEnd } from './paths.js';

/** For this many milliseconds a failed path is passed over. After that, a repaired one comes back into use. */
const FAILURE_MEMORY = 60_000;

const keyOfEnd = ({ port, gid }: PathEnd) => `${port.device}:${port.port} ${port.lid} ${gid.type} ${gid.gid}`;
/** The peer's addresses are part of it, so what is known of one peer says nothing of another. */
const keyOf = ({ local, remote }: Path) => `${keyOfEnd(local)} ${keyOfEnd(remote)}`;

/** What a picker needs to know of its context's devices. */
export interface PortUsage {
  linksOn(port: OfferedPort): number;
  isInUse(device: string): boolean;
}

/** Picks the path for each of a context's links. It spreads them over equal paths, and remembers which have failed. */
export class PathPicker {
  /** Surveys under way, by the peer's address. Connections to one peer share one. */
  readonly surveys = new Map<string, Promise<unknown>>();
  readonly #usage: PortUsage;
  /** When each path failed, oldest first. */
  readonly #failures = new Map<string, number>();

  constructor(usage: PortUsage) {
    this.#usage = usage;
  }

  /**
   * Picks from paths as `rankPaths` orders them, or returns undefined if all have failed lately.
   * `previous` is the path of the link that this one replaces.
   */
  pick(ranked: readonly Path[], previous?: Path): Path | undefined {
    this.#expire();
    const untried =
      this.#failures.size === 0 ? ranked : ranked.filter((path) => !this.#failures.has(keyOf(path)));
    const [best] = untried;
    if (best === undefined) return undefined;
    const equals = untried.filter((path) => comparePaths(path, best) === 0);
    // Its device still has this connection's memory registered.
    const same = previous && equals.find((path) => keyOf(path) === keyOf(previous));
    return same ?? this.#leastLoaded(likelyAmong(equals, previous !== undefined));
  }

  record(path: Path, works: boolean): void {
    this.#failures.delete(keyOf(path));
    if (!works) this.#failures.set(keyOf(path), performance.now());
  }

  /** For when a port has changed. */
  forget(): void {
    this.#failures.clear();
  }

  #expire(): void {
    for (const [key, time] of this.#failures) {
      if (performance.now() - time < FAILURE_MEMORY) return;
      this.#failures.delete(key);
    }
  }

  #leastLoaded(paths: readonly Path[]): Path | undefined {
    const load = ({ local, remote }: Path) => this.#usage.linksOn(local.port) + (remote.port.links ?? 0);
    const inUse = ({ local }: Path) => Number(this.#usage.isInUse(local.port.device));
    const compare = (one: Path, other: Path) =>
      load(one) - load(other) || likelihood(other) - likelihood(one) || inUse(other) - inUse(one);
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
