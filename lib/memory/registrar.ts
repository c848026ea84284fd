import type { Counters } from '../common/counters.js';
import { codeOf } from '../api/errors.js';
import {
  Access,
  RELAXED_ORDERING,
  addon,
  type NativeMemoryRegion,
  type NativeProtectionDomain,
} from '../binding/addon.js';
import type { Budget, Purpose } from './budget.js';

/** After the kernel refuses a size, this many requests as large are turned down without asking it again. */
const REFUSALS_REMEMBERED = 32;

// Messaging reads what has arrived only after its completion, so the order of the adapter's writes does not matter.
const READ_ONLY = RELAXED_ORDERING;
const WRITABLE = RELAXED_ORDERING | Access.localWrite;

/** Registered memory that counts against a budget until it is closed. */
export interface Region {
  readonly id: number;
  /** What a peer names it by, if its registrar gives peers any rights. */
  readonly remoteKey: number;
  /** The whole pages that it pins, in bytes. */
  readonly cost: number;
  readonly writable: boolean;
  repurpose(purpose: Purpose): void;
  close(): void;
}

/** Why memory was not registered. Shortage is routine, so this is returned and not thrown. */
export class Refusal {
  /** The system's error. Without one, it was the budget that refused. */
  readonly cause: unknown;

  constructor(cause?: unknown) {
    this.cause = cause;
  }

  /** The memory is of a kind that cannot be pinned, so no limit is to blame and no eviction helps. */
  get unpinnable(): boolean {
    return codeOf(this.cause) === 'EFAULT';
  }
}

/** What the cache and the pool need of a `Registrar`. */
export interface RegionSource {
  register(bytes: Uint8Array, mustWrite: boolean, purpose: Purpose): Region | Refusal;
}

/** Registers memory within the budget, evicting when the budget or the kernel refuses. */
export class Registrar implements RegionSource {
  readonly budget: Budget;
  readonly #domain: NativeProtectionDomain;
  readonly #counters: Counters;
  readonly #rights: number;
  #refused = { cost: Infinity, times: 0, refusal: new Refusal() };

  /** `rights` are the access flags for what peers may do with its regions. */
  constructor(domain: NativeProtectionDomain, budget: Budget, counters: Counters, rights = 0) {
    this.#rights = rights;
    this.#domain = domain;
    this.budget = budget;
    this.#counters = counters;
  }

  register(bytes: Uint8Array, mustWrite: boolean, purpose: Purpose): Region | Refusal {
    const cost = pinnedSize(bytes);
    const refused = this.#refused;
    if (purpose === 'spare' && cost >= refused.cost && refused.times-- > 0) return refused.refusal;
    if (!this.budget.charge(cost, purpose)) return new Refusal();

    // Each round evicts twice as much, so the rounds end with the idle registrations.
    for (let toEvict = cost; ; toEvict *= 2) {
      // Pages pinned only for reading can be the shared zero page, which a later write replaces.
      let result = this.#attempt(bytes, true, cost, purpose);
      if (result instanceof Refusal && result.unpinnable && !mustWrite)
        result = this.#attempt(bytes, false, cost, purpose);
      if (!(result instanceof Refusal)) return result;
      this.#counters.registrationFailures++;
      if (!result.unpinnable && this.budget.reclaim(toEvict, true)) continue;
      this.budget.release(cost, purpose);
      if (result.unpinnable) return result;
      this.#refused = { cost, times: REFUSALS_REMEMBERED, refusal: result };
      this.budget.askOtherThreads();
      return result;
    }
  }

  /** Registers reserved memory on the thread pool. It does not evict for the kernel: ask for less instead. */
  async registerInBackground(bytes: Uint8Array): Promise<Region | Refusal> {
    const cost = pinnedSize(bytes);
    if (!this.budget.charge(cost, 'reserved')) return new Refusal();
    for (let writable = true; ; writable = false) {
      try {
        const native = await this.#domain.registerInBackground(bytes, this.#access(writable));
        return new ChargedRegion(native, writable, cost, this.budget, 'reserved');
      } catch (cause) {
        const refusal = new Refusal(cause);
        if (writable && refusal.unpinnable) continue;
        this.#counters.registrationFailures++;
        this.budget.release(cost, 'reserved');
        return refusal;
      }
    }
  }

  #access(writable: boolean): number {
    return (writable ? WRITABLE : READ_ONLY) | this.#rights;
  }

  #attempt(bytes: Uint8Array, writable: boolean, cost: number, purpose: Purpose): Region | Refusal {
    try {
      return new ChargedRegion(
        this.#domain.register(bytes, this.#access(writable)),
        writable,
        cost,
        this.budget,
        purpose,
      );
    } catch (cause) {
      return new Refusal(cause);
    }
  }
}

// A class and not a closure, which would keep the buffer of an idle region from being collected.
class ChargedRegion implements Region {
  readonly id: number;
  readonly writable: boolean;
  readonly cost: number;
  readonly #native: NativeMemoryRegion;
  readonly #budget: Budget;
  #purpose: Purpose;

  constructor(native: NativeMemoryRegion, writable: boolean, cost: number, budget: Budget, purpose: Purpose) {
    this.id = native.id;
    this.writable = writable;
    this.cost = cost;
    this.#native = native;
    this.#budget = budget;
    this.#purpose = purpose;
  }

  get remoteKey(): number {
    return this.#native.remoteKey;
  }

  repurpose(purpose: Purpose): void {
    if (purpose !== this.#purpose) this.#budget.countSpare(purpose === 'spare' ? this.cost : -this.cost);
    this.#purpose = purpose;
  }

  close(): void {
    this.#native.close();
    this.#budget.release(this.cost, this.#purpose);
  }
}

/** Rounds a length up to whole pages. */
export function wholePages(length: number): number {
  const { pageSize } = addon();
  return Math.ceil(length / pageSize) * pageSize;
}

function pagePhase(bytes: Uint8Array): number {
  return Number(addon().addressOf(bytes) % BigInt(addon().pageSize));
}

/** The kernel counts every page that a region touches, even one that another region has pinned too. */
function pinnedSize(bytes: Uint8Array): number {
  return wholePages(pagePhase(bytes) + bytes.length);
}

/** Zeros that begin at a page boundary. */
export function allocatePages(length: number): Buffer | Refusal {
  const { pageSize } = addon();
  let memory;
  try {
    memory = Buffer.alloc(length + pageSize);
  } catch (cause) {
    return new Refusal(cause);
  }
  const start = (pageSize - pagePhase(memory)) % pageSize;
  return memory.subarray(start, start + length);
}
