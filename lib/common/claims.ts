// Two calls that fill the same memory would each see the other's bytes, so a call claims its `into` until it settles.
// The claims are those of the whole thread, since one buffer can be given to any connection.

const RESOLVED = Promise.resolve();
/** Well within what one view can span. */
const MAX_JOINED = 2 ** 30;

/** The claims on one buffer form a treap: a search tree by `start`, balanced by a random `rank`. */
type Tree = Claim | undefined;

/** A call's hold on its memory, which it releases once. */
export interface Hold {
  release(): void;
}

/**
 * The claims on one buffer. The first is only noted here, which costs far less. That note lasts while its call is
 * `pending`, or for the `round` in which it was filled at once.
 */
class Root implements Hold {
  range: Tree = undefined;
  pending = false;
  round = -1;
  start = 0;
  end = 0;

  get hasNote(): boolean {
    return this.pending || this.round === round;
  }

  release(): void {
    this.pending = false;
    placed--;
  }
}

/** Where a view begins. Asking it for its buffer calls into V8's runtime, at a tenth of a small message's cost. */
interface Place {
  readonly root: Root;
  readonly start: number;
}

const roots = new WeakMap<ArrayBufferLike, Root>();
const places = new WeakMap<Uint8Array, Place>();
/** How many claims show in their buffers' roots. */
let placed = 0;
/** The only claim, which most programs never get beyond. It stays out of the trees until there is another. */
let lone: Claim | undefined;
/** What calls have filled at once. Their callers see the bytes only on a later microtask. */
let justFilled: Claim | undefined;

/** Counts the ends of those microtasks. */
let round = 0;

function forgetFilled(): void {
  round = (round + 1) | 0;
  justFilled?.release();
  justFilled = undefined;
}

function overlapError(): TypeError {
  return new TypeError(
    '"into" overlaps memory that a pending call is to fill. Await that call first, or give each its own memory.',
  );
}

function insert(tree: Tree, range: Claim): Claim {
  if (tree === undefined) return range;
  if (range.end <= tree.start) {
    const child = (tree.left = insert(tree.left, range));
    if (child.rank <= tree.rank) return tree;
    tree.left = child.right;
    child.right = tree;
    return child;
  }
  if (range.start < tree.end) throw overlapError();
  const child = (tree.right = insert(tree.right, range));
  if (child.rank <= tree.rank) return tree;
  tree.right = child.left;
  child.left = tree;
  return child;
}

function join(left: Tree, right: Tree): Tree {
  if (left === undefined || right === undefined) return left ?? right;
  if (left.rank > right.rank) {
    left.right = join(left.right, right);
    return left;
  }
  right.left = join(left, right.left);
  return right;
}

function remove(tree: Claim, range: Claim): Tree {
  if (tree === range) return join(tree.left, tree.right);
  if (range.start < tree.start) tree.left = remove(tree.left as Claim, range);
  else tree.right = remove(tree.right as Claim, range);
  return tree;
}

function findPlace(view: Uint8Array): Place {
  const { buffer } = view;
  const place = { root: roots.get(buffer) ?? new Root(), start: view.byteOffset };
  roots.set(buffer, place.root);
  places.set(view, place);
  return place;
}

const placeOf = (view: Uint8Array): Place => places.get(view) ?? findPlace(view);

function plant(range: Claim): void {
  const { length } = range.view;
  if (length === 0) return;
  const { root, start } = placeOf(range.view);
  range.start = start;
  range.end = start + length;
  if (root.hasNote && range.start < root.end && root.start < range.end) throw overlapError();
  if (root.range !== undefined) range.rank = (Math.random() * 2 ** 30) | 0;
  root.range = insert(root.range, range);
  range.root = root;
  placed++;
}

/** Notes the view in its root, if nothing claims its buffer. A lone claim would not show there. */
function note(view: Uint8Array): Root | undefined {
  if (placed === 0 || view.length === 0) return undefined;
  const { root, start } = placeOf(view);
  if (root.range !== undefined || root.hasNote) return undefined;
  root.end = (root.start = start) + view.length;
  return root;
}

/** The pages of a read often follow one another, and a claim for each would slow it by a tenth. */
function joinNeighbours(views: readonly Uint8Array[]): Uint8Array[] {
  const joined = [];
  for (let next = 0; next < views.length;) {
    const first = views[next++] as Uint8Array;
    const { buffer, byteOffset: start } = first;
    let { length } = first;
    for (let view; (view = views[next]) && length + view.length <= MAX_JOINED; next++) {
      if (view.byteOffset !== start + length || view.buffer !== buffer) break;
      length += view.length;
    }
    joined.push(length === first.length ? first : new Uint8Array(buffer, start, length));
  }
  return joined;
}

/** One view that a pending call is to fill. It also stands for the call's `others`. */
export class Claim implements Hold {
  readonly view: Uint8Array;
  others: Claim | undefined = undefined;
  root: Root | undefined = undefined;
  start = 0;
  end = 0;
  rank = 0;
  left: Tree = undefined;
  right: Tree = undefined;

  private constructor(view: Uint8Array) {
    this.view = view;
    if (lone !== undefined) plant(lone);
    lone = placed === 0 ? this : undefined;
    if (lone === undefined) plant(this);
  }

  /** Throws a TypeError if the views overlap one another, or those of a pending call. */
  static take(into: Uint8Array | readonly Uint8Array[]): Hold | undefined {
    if (!ArrayBuffer.isView(into)) return Claim.#takeAll(into);
    const root = note(into);
    if (root === undefined) return new Claim(into);
    root.pending = true;
    placed++;
    return root;
  }

  /** For a call that fills `into` before it returns. Throws as `take` does. */
  static briefly(into: Uint8Array): void {
    const root = justFilled && note(into);
    if (root !== undefined) {
      root.round = round;
      return;
    }
    const claim = new Claim(into);
    if ((claim.others = justFilled) === undefined) void RESOLVED.then(forgetFilled);
    justFilled = claim;
  }

  static #takeAll(views: readonly Uint8Array[]): Claim | undefined {
    let all: Claim | undefined;
    try {
      for (const view of joinNeighbours(views)) {
        const claim = new Claim(view);
        claim.others = all;
        all = claim;
      }
      return all;
    } catch (error) {
      all?.release();
      throw error;
    }
  }

  release(): void {
    // eslint-disable-next-line @typescript-eslint/no-this-alias
    for (let range: Tree = this; range !== undefined; range = range.others) {
      const { root } = range;
      if (range === lone) lone = undefined;
      if (root === undefined) continue;
      root.range = remove(root.range as Claim, range);
      range.root = undefined;
      placed--;
    }
  }
}

/** Lasts until the caller of a call that has settled at once can have seen its bytes. */
export function releaseSoon(hold: Hold): void {
  void RESOLVED.then(() => hold.release());
}
