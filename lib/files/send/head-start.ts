import type { DestinationTest, Found, Tree } from './tree.js';
import type { DiskTree } from './walk.js';

/** Bytes of listing that may be held, and roughly what an entry takes besides its names and facts. */
const MAX_HELD = 2 * 2 ** 20;
const ENTRY_SIZE = 500;

const sizeOf = ({ record }: Found) =>
  ENTRY_SIZE + (record.kind === 'files' ? 2 * (record.names.length + record.facts.length) : 0);

/** The same tree, whose first walk begins now, while the connection is still being made. `signal` ends that. */
export function withHeadStart(tree: DiskTree, signal: AbortSignal): Tree {
  const entered: string[] = [];
  let isDestination: DestinationTest = (identity) => {
    entered.push(identity);
    return false;
  };
  const rest = tree.walk((identity) => isDestination(identity));
  const held: Found[][] = [];
  let isTaken = false;

  async function walkAhead(): Promise<void> {
    for (let size = 0; size < MAX_HELD && !isTaken && !signal.aborted;) {
      const next = await rest.next();
      if (next.done) return;
      held.push(next.value);
      for (const found of next.value) size += sizeOf(found);
    }
  }
  const ahead = walkAhead();
  // The walk that takes it over reports a failure.
  ahead.catch(() => undefined);

  async function* takeOver(test: DestinationTest): AsyncGenerator<Found[]> {
    isTaken = true;
    await ahead;
    // Only now is it known whether the walk has strayed into the folder being received into.
    if (entered.some(test)) {
      yield* tree.walk(test);
    } else {
      isDestination = test;
      yield* held.splice(0);
      yield* rest;
    }
  }

  return {
    sources: tree.sources,
    options: tree.options,
    mayRepeat: tree.mayRepeat,
    outline: () => tree.outline(),
    walk: (test) => (isTaken ? tree.walk(test) : takeOver(test)),
  };
}
