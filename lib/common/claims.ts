// Two calls that fill the same memory would each see the other's bytes, so a call claims its `into` until it settles.
// The claims are those of the whole thread, since one buffer can be given to any connection.

const RESOLVED = Promise.resolve();

/** A claimed range. Those of one buffer form a treap: a search tree by `start`, balanced by a random `rank`. */
class ClaimedRange {
  readonly view: Uint8Array;
  root: { range: ClaimedRange | undefined } | undefined = undefined;
  start = 0;
  end = 0;
  rank = 0;
  left: ClaimedRange | undefined = undefined;
  right: ClaimedRange | undefined = undefined;

  constructor(view: Uint8Array) {
    this.view = view;
  }
}

type Tree = ClaimedRange | undefined;

const trees = new WeakMap<ArrayBufferLike, { range: Tree }>();
let inTrees = 0;
/** The only claim, which most programs never get beyond. It stays out of the trees until there is another. */
let lone: ClaimedRange | undefined;
/** What a call has just filled at once. Its caller sees the bytes only on a later microtask. */
let justFilled: Uint8Array | undefined;
/** What calls before it have filled in the same microtask. Comparing costs less than claiming, while they are few. */
const filledBefore: Uint8Array[] = [];
const MAX_COMPARED = 8;
const filledClaims: Claim[] = [];

function forgetFilled(): void {
  justFilled = undefined;
  while (filledBefore.length > 0) filledBefore.pop();
  while (filledClaims.length > 0) filledClaims.pop()?.release();
}

function overlapError(): TypeError {
  return new TypeError(
    '"into" overlaps memory that a pending call is to fill. Await that call first, or give each its own memory.',
  );
}

function insert(tree: Tree, range: ClaimedRange): ClaimedRange {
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

function remove(tree: ClaimedRange, range: ClaimedRange): Tree {
  if (tree === range) return join(tree.left, tree.right);
  if (range.start < tree.start) tree.left = remove(tree.left as ClaimedRange, range);
  else tree.right = remove(tree.right as ClaimedRange, range);
  return tree;
}

function plant(range: ClaimedRange): void {
  const { buffer, byteOffset, length } = range.view;
  if (length === 0) return;
  let root = trees.get(buffer);
  if (root === undefined) trees.set(buffer, (root = { range: undefined }));
  range.start = byteOffset;
  range.end = byteOffset + length;
  range.rank = (Math.random() * 2 ** 30) | 0;
  root.range = insert(root.range, range);
  range.root = root;
  inTrees++;
}

/**
 * Whether writing to `into` would change `other`. It tries a byte, because asking both for their buffers would cost a
 * small message a fifth of its time. `into` must be writable.
 */
function writesTo(into: Uint8Array, other: Uint8Array): boolean {
  const shift = into.byteOffset - other.byteOffset;
  const at = shift < 0 ? -shift : 0;
  const byte = other[at + shift];
  if (byte === undefined || into[at] !== byte) return false;
  into[at] = ~byte;
  const changed = other[at + shift] !== byte;
  into[at] = byte;
  return changed;
}

/** The memory that one pending call is to fill. */
export class Claim {
  readonly #ranges: ClaimedRange[];

  private constructor(views: readonly Uint8Array[]) {
    this.#ranges = views.map((view) => new ClaimedRange(view));
    if (views.length === 1 && lone === undefined && inTrees === 0) {
      lone = this.#ranges[0];
      return;
    }
    if (lone !== undefined) plant(lone);
    lone = undefined;
    try {
      for (const range of this.#ranges) plant(range);
    } catch (error) {
      this.release();
      throw error;
    }
  }

  /** Throws a TypeError if the views overlap one another, or those of a pending call. */
  static take(views: readonly Uint8Array[]): Claim {
    if (justFilled !== undefined) new Claim([...filledBefore, justFilled, ...views]).release();
    return new Claim(views);
  }

  /** For a call that fills `into` before it returns. Throws as `take` does. */
  static briefly(into: Uint8Array): void {
    if (lone !== undefined || inTrees > 0) new Claim([into]).release();
    if (justFilled === undefined) void RESOLVED.then(forgetFilled);
    else {
      if (writesTo(into, justFilled)) throw overlapError();
      for (const earlier of filledBefore) if (writesTo(into, earlier)) throw overlapError();
      if (filledBefore.push(justFilled) === MAX_COMPARED)
        filledClaims.push(new Claim(filledBefore.splice(0)));
    }
    justFilled = into;
  }

  release(): void {
    for (const range of this.#ranges) {
      const { root } = range;
      if (range === lone) lone = undefined;
      if (root === undefined) continue;
      root.range = remove(root.range as ClaimedRange, range);
      range.root = undefined;
      inTrees--;
    }
  }

  /** Lasts until the caller of a call that has settled at once can have seen its bytes. */
  releaseSoon(): void {
    void RESOLVED.then(() => this.release());
  }
}
