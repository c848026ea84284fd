import type { SourceFolder } from './source-folder.js';

// Several sources can add to one folder of a transfer. Names and paths here are in Latin-1.

/** What one folder of the source adds. */
export interface Branch {
  folder: SourceFolder;
  /** Whether all that is in it is copied. */
  isWhole: boolean;
  /** What the user named in it, as a `Source` has them. */
  paths: readonly string[];
  /** Of the file system on which the named folder around it lies. */
  device: bigint;
}

/** Why a name is listed. */
export interface NameClaim {
  branch: Branch;
  /** The user named it, so it must exist. */
  isNamed: boolean;
  /** Set where it is a folder on the way to these paths. */
  paths?: string[];
}

/** Names that share their claims. */
interface Claimed {
  claims: NameClaim[];
  names: readonly string[];
}

const NO_NAMES: readonly string[] = [];

/** The names in one folder of the transfer, in order, and where each comes from. */
export class Listing {
  readonly names: readonly string[];
  /** The claim on every name that is not in `#claims`, so that a huge folder costs only its names. */
  readonly #usual: NameClaim[] | undefined;
  readonly #claims = new Map<string, NameClaim[]>();

  /** `contents` has the names that are in each branch that is whole, in order. */
  constructor(branches: readonly Branch[], contents: ReadonlyMap<Branch, readonly string[]>) {
    const groups: Claimed[] = [];
    for (const branch of branches) {
      const names = contents.get(branch) ?? NO_NAMES;
      if (names.length > 0) groups.push({ claims: [{ branch, isNamed: false }], names });
      if (branch.paths.length > 0) for (const group of namedIn(branch)) groups.push(group);
    }
    const first = groups.shift();
    this.#usual = first?.claims;
    this.names = first?.names ?? NO_NAMES;
    if (groups.length === 0) return;
    const usualNames = new Set(this.names);
    for (const { claims, names } of groups) {
      for (const name of names) {
        const earlier = this.#claims.get(name) ?? (usualNames.has(name) ? this.#usual : undefined);
        // A list of one is shared by many names.
        if (earlier && earlier.length > 1) earlier.push(...claims);
        else this.#claims.set(name, earlier ? [...earlier, ...claims] : claims);
      }
    }
    this.names = [...this.names, ...[...this.#claims.keys()].filter((name) => !usualNames.has(name))].sort();
  }

  /** In the order of the sources. Names that have one claim, and the same, get the same list. */
  claimsOn(name: string): readonly NameClaim[] {
    // Even a look into an empty map would hash the name.
    return (this.#claims.size > 0 ? this.#claims.get(name) : undefined) ?? this.#usual ?? [];
  }
}

function namedIn(branch: Branch): Claimed[] {
  const named: string[] = [];
  const ways = new Map<string, string[]>();
  for (const path of branch.paths) {
    const slash = path.indexOf('/');
    if (slash < 0) {
      if (path !== '') named.push(path);
      continue;
    }
    const [name, rest] = [path.slice(0, slash), path.slice(slash + 1)];
    if (!ways.get(name)?.push(rest)) ways.set(name, [rest]);
  }
  return [
    { claims: [{ branch, isNamed: true }], names: named.sort().filter((name, at) => name !== named[at - 1]) },
    ...[...ways].map(([name, paths]) => ({ claims: [{ branch, isNamed: true, paths }], names: [name] })),
  ].filter(({ names }) => names.length > 0);
}

/** Joins the branches that are one folder, and drops those that add nothing. */
export function joinBranches(branches: readonly Branch[]): readonly Branch[] {
  if (branches.length === 1) return branches;
  const byPath = new Map<string, Branch & { paths: string[] }>();
  for (const branch of branches) {
    const same = byPath.get(branch.folder.path);
    if (same) {
      same.isWhole ||= branch.isWhole;
      for (const path of branch.paths) same.paths.push(path);
    } else if (branch.isWhole || branch.paths.length > 0) {
      byPath.set(branch.folder.path, { ...branch, paths: [...branch.paths] });
    }
  }
  return [...byPath.values()];
}
