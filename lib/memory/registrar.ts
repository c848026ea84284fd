import type { Counters } from '../common/counters.js';
import { codeOf } from '../errors.js';
import { Access, addon, type NativeMemoryRegion, type NativeProtectionDomain } from '../binding/addon.js';
import type { Budget, Purpose } from './budget.js';

/** After the kernel refuses a size, this many requests as large are turned down without asking it again. */
const REFUSALS_REMEMBERED = 32;

export interface Region {
  readonly id: number;
  /** The whole pages that it pins, in bytes. */
  readonly cost: number;
  readonly writable: boolean;
  repurpose(purpose: Purpose): void;
  close(): void;
}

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

export interface RegionSource {
  register(bytes: Uint8Array, mustWrite: boolean, purpose: Purpose): Region | Refusal;
}

/** Registers memory within the budget, evicting when the budget or the kernel refuses. */
export class Registrar implements RegionSource {
  readonly budget: Budget;
  readonly #domain: NativeProtectionDomain;
  readonly #counters: Counters;
  #refused = { cost: Infinity, times: 0, refusal: new Refusal() };

  constructor(domain: NativeProtectionDomain, budget: Budget, counters: Counters) {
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

  #attempt(bytes: Uint8Array, writable: boolean, cost: number, purpose: Purpose): Region | Refusal {
    try {
      return new ChargedRegion(
        this.#domain.register(bytes, writable ? Access.localWrite : 0),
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

  repurpose(purpose: Purpose): void {
    if (purpose !== this.#purpose) this.#budget.countSpare(purpose === 'spare' ? this.cost : -this.cost);
    this.#purpose = purpose;
  }

  close(): void {
    this.#native.close();
    this.#budget.release(this.cost, this.#purpose);
  }
}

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

export function allocatePages(length: number): Buffer {
  const { pageSize } = addon();
  const memory = Buffer.alloc(length + pageSize);
  const start = (pageSize - pagePhase(memory)) % pageSize;
  return memory.subarray(start, start + length);
}
