import { RdmaError } from '../api/errors.js';
import { addon } from '../binding/addon.js';
import { MEMLOCK_REMEDY, defaultPinLimit, memlock, readContainerLimit } from './limits.js';
import { askOtherThreads, listenToOtherThreads, type Need } from './other-threads.js';

/** `reserved` memory is what a connection cannot work without, or the user pinned. Transfers make do with `spare`. */
export type Purpose = 'reserved' | 'spare';

/** Spare memory leaves this part of the limit free, so that a busy process can still take a new connection. */
const HEADROOM = 1 / 8;

/** How long a refused connection keeps the others frugal. It tries again for about a second. */
const SQUEEZE_TIME = 1000;
/** Chunks in flight get this long to land before their link is rebuilt to free their memory. */
const LANDING_TIME = 300;

/** A connection that can be asked to give memory back. */
export interface Holder {
  /** Bytes of its own, beyond the least that it needs. */
  readonly surplus: number;
  /** Bytes of shared memory that its chunks are holding. */
  readonly borrowed: number;
  readonly rebuild: (() => void) | undefined;
}

/** Room that is kept for an open connection while it has nothing pinned. */
export interface RoomClaim {
  readonly bytes: number;
  /** Tries to pin memory in place of the claim. It is called at most once, before other memory is reserved. */
  redeem(): void;
}

/** A store of registrations, of which the idle ones can be had back at once. */
export interface Reclaimable {
  /** Deregisters one idle region, if there is one. */
  reclaimOne(): boolean;
}

/** What the budgets that share one limit have in common within a thread. */
class Scope {
  spare = 0;
  /** Directions of connections that have chunks in flight. */
  streams = 0;
}

const threadScope = new Scope();
const budgetsInUse = new Set<Budget>();
/** All contexts share the kernel's limit and the adapter's table, so any of them has these redeemed. */
const unredeemed = new Set<RoomClaim>();
let stopListening: (() => void) | undefined;

function redeemClaims(): void {
  // Redeeming charges in its turn, and a claim that fails is added again.
  const claims = [...unredeemed];
  unredeemed.clear();
  for (const claim of claims) {
    claim.redeem();
    unredeemed.delete(claim);
  }
}

function helpOtherThread(need: Need): void {
  let freed = false;
  for (const budget of budgetsInUse) freed = budget.reclaim(Infinity, false) || freed;
  if (need === 'connection') Budget.squeeze([...budgetsInUse], !freed);
}

/** One context's account of pinned memory. Without a limit of its own, it draws on the whole process's. */
export class Budget {
  used = 0;
  readonly scope: Scope;
  readonly #ownLimit: number | undefined;
  readonly #containerLimit = readContainerLimit();
  readonly #reclaimables = new Set<Reclaimable>();
  /** The connections that have not been asked for memory, by their surplus. */
  readonly #holders = new Map<number, Set<Holder>>();
  readonly #claims = new Set<RoomClaim>();
  #claimed = 0;
  #limit: number | undefined;
  #squeezedSince = 0;
  #squeezedUntil = 0;

  /** Makes these budgets frugal for a while and, if `rebuild` is set, asks their largest holder to shrink. */
  static squeeze(budgets: readonly Budget[], rebuild: boolean): void {
    const now = performance.now();
    let chosen: { budget: Budget; holder: Holder } | undefined;
    for (const budget of budgets) {
      if (!budget.squeezed) budget.#squeezedSince = now;
      budget.#squeezedUntil = now + SQUEEZE_TIME;
      const holder = rebuild ? budget.#largestHolder(now) : undefined;
      if (holder && holder.surplus > (chosen?.holder.surplus ?? -1)) chosen = { budget, holder };
    }
    if (chosen === undefined) return;
    const { budget, holder } = chosen;
    budget.removeHolder(holder);
    // The caller is in the middle of setting up another link.
    process.nextTick(() => holder.rebuild?.());
  }

  constructor(ownLimit: number | undefined) {
    this.#ownLimit = ownLimit;
    this.scope = ownLimit === undefined ? threadScope : new Scope();
  }

  get limit(): number {
    return (this.#limit ??= this.#ownLimit ?? defaultPinLimit(this.#containerLimit));
  }

  /** Whether other contexts and threads draw on the same limit. */
  get shared(): boolean {
    return this.#ownLimit === undefined;
  }

  /** Whether a connection was refused a moment ago. Until then, others get the least, and transfers nothing new. */
  get squeezed(): boolean {
    return performance.now() < this.#squeezedUntil;
  }

  /** What counts against the limit and cannot be had back by this thread. */
  get committed(): number {
    return this.#total - this.scope.spare;
  }

  /** The spare memory that one more stream can count on, were it shared evenly. */
  share(alreadyCounted: boolean): number {
    return (this.#spareLimit - this.committed) / (this.scope.streams + (alreadyCounted ? 0 : 1));
  }

  /** Whether this much more spare memory would evict nothing. */
  hasRoomFor(bytes: number): boolean {
    return this.#total + bytes <= this.#spareLimit;
  }

  get #spareLimit(): number {
    return Math.floor(this.limit * (1 - HEADROOM));
  }

  get #total(): number {
    return this.shared ? addon().pinnedByProcess() : this.used + this.#claimed;
  }

  /** RLIMIT_MEMLOCK can change while the process runs. */
  refresh(): void {
    this.#limit = undefined;
  }

  watch(reclaimable: Reclaimable): void {
    this.#reclaimables.add(reclaimable);
    budgetsInUse.add(this);
    stopListening ??= listenToOtherThreads(helpOtherThread);
  }

  unwatch(reclaimable: Reclaimable): void {
    this.#reclaimables.delete(reclaimable);
    if (this.#reclaimables.size === 0) budgetsInUse.delete(this);
    if (budgetsInUse.size > 0) return;
    stopListening?.();
    stopListening = undefined;
  }

  addHolder(holder: Holder): void {
    const { surplus } = holder;
    this.#holders.set(surplus, (this.#holders.get(surplus) ?? new Set<Holder>()).add(holder));
  }

  removeHolder(holder: Holder): void {
    this.#holders.get(holder.surplus)?.delete(holder);
  }

  /** It stands for memory that has just been released, so it is granted whatever the limit. */
  addClaim(claim: RoomClaim): void {
    if (this.#claims.has(claim)) return;
    this.#claims.add(claim);
    unredeemed.add(claim);
    this.#countClaim(claim.bytes);
  }

  removeClaim(claim: RoomClaim): void {
    unredeemed.delete(claim);
    if (this.#claims.delete(claim)) this.#countClaim(-claim.bytes);
  }

  /** Evicts as much as it must. Returns false if that is not enough. */
  charge(bytes: number, purpose: Purpose): boolean {
    if (purpose === 'spare' && this.squeezed) return false;
    if (purpose === 'reserved' && unredeemed.size > 0) redeemClaims();
    const limit = purpose === 'spare' ? this.#spareLimit : this.limit;
    while (!this.#tryCharge(bytes, limit)) {
      if (this.committed + bytes > limit || !this.reclaim(1, this.shared)) {
        if (this.shared) this.askOtherThreads();
        return false;
      }
    }
    this.used += bytes;
    if (purpose === 'spare') this.countSpare(bytes);
    return true;
  }

  release(bytes: number, purpose: Purpose): void {
    addon().chargePinned(-bytes, 0);
    this.used -= bytes;
    if (purpose === 'spare') this.countSpare(-bytes);
  }

  /** A context with a limit of its own still uses up the process's, so the others may evict its spare memory too. */
  countSpare(bytes: number): void {
    threadScope.spare += bytes;
    if (!this.shared) this.scope.spare += bytes;
  }

  /** Another thread cannot wait for an eviction when it takes a connection, so nothing idle stays in the headroom. */
  clearHeadroom(): void {
    this.reclaim(this.#total - this.#spareLimit, false);
  }

  /** Frees at least `bytes` of idle registrations if it can, its own first. Returns whether it freed any. */
  reclaim(bytes: number, fromOtherContexts: boolean): boolean {
    let freed = 0;
    for (const budget of fromOtherContexts ? new Set([this, ...budgetsInUse]) : [this]) {
      const before = budget.used;
      for (const reclaimable of budget.#reclaimables) {
        while (freed + before - budget.used < bytes && reclaimable.reclaimOne());
      }
      freed += before - budget.used;
    }
    return freed > 0;
  }

  /** Returns whether they have anything pinned. */
  askOtherThreads(need: Need = 'idle'): boolean {
    let usedByThread = 0;
    for (const budget of budgetsInUse) usedByThread += budget.used + budget.#claimed;
    const anyPinned = addon().pinnedByProcess() > usedByThread;
    if (anyPinned) askOtherThreads(need);
    return anyPinned;
  }

  /** Like `shortage`, and also has memory given back, so that the connection's next try can succeed. */
  refuseConnection(what: string, bytes: number, cause: unknown): RdmaError {
    // Other contexts' memory is no help against this one's own limit.
    const everyone = this.shared || cause !== undefined;
    Budget.squeeze(everyone ? [...new Set([this, ...budgetsInUse])] : [this], true);
    if (everyone) this.askOtherThreads('connection');
    return this.shortage(what, bytes, cause);
  }

  /** `cause` is the kernel's refusal, where it was not the budget's. */
  shortage(what: string, bytes: number, cause: unknown): RdmaError {
    const { soft, exempt } = memlock();
    const need = `Could not pin ${bytes} bytes for ${what}`;
    const limit = `RLIMIT_MEMLOCK (memlock) is ${exempt || soft === Infinity ? 'unlimited' : `${soft} bytes`}`;
    const inUse = `${this.#total} bytes are pinned already`;
    let text = `${need}: the budget is ${this.limit} bytes, ${limit}, and ${inUse}. ${MEMLOCK_REMEDY}`;
    if (cause !== undefined) {
      text =
        `${need}: the kernel or the adapter refused. ${limit}, and ${inUse}. ${MEMLOCK_REMEDY} ` +
        "If it is ample, run `pindown doctor` for the adapter's own limit.";
    } else if (!this.shared) {
      text = `${need}: pinLimit is ${this.limit} bytes, and ${inUse}. Raise pinLimit, or release pins or connections.`;
    }
    return new RdmaError('ERR_RDMA_PIN_LIMIT', text, { cause });
  }

  #largestHolder(now: number): Holder | undefined {
    const stalled = threadScope.spare > 0 && now - this.#squeezedSince >= LANDING_TIME;
    for (const [surplus, holders] of [...this.#holders].sort(([one], [other]) => other - one)) {
      if (surplus === 0 && !stalled) break;
      for (const holder of holders) if (holder.rebuild && (surplus > 0 || holder.borrowed > 0)) return holder;
    }
    return undefined;
  }

  #countClaim(bytes: number): void {
    addon().chargePinned(bytes, Infinity);
    this.#claimed += bytes;
  }

  #tryCharge(bytes: number, limit: number): boolean {
    if (this.shared) return addon().chargePinned(bytes, limit);
    return this.#total + bytes <= limit && addon().chargePinned(bytes, Number.MAX_SAFE_INTEGER);
  }
}
