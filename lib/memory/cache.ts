import type { Counters } from '../common/counters.js';
import { List } from '../common/list.js';
import type { Purpose, Reclaimable } from './budget.js';
import { Refusal, type Region, type RegionSource } from './registrar.js';

/** Buffers are registered in segments of this size, counted from their start. Pinning one does not stall the event loop. */
export const SEGMENT_SIZE = 2 ** 20;
/** Each registration also takes kernel and adapter memory that no budget sees. */
export const MAX_ENTRIES = 16_384;

/** What the cache knows of one ArrayBuffer. It must never refer to that buffer. */
class Allocation {
  readonly entries = new Map<number, Entry>();
  readonly holds = new Set<SegmentRange>();

  isHeld(segment: number): boolean {
    for (const { first, last } of this.holds) if (segment >= first && segment <= last) return true;
    return false;
  }
}

export interface SegmentRange {
  readonly first: number;
  readonly last: number;
}

export class Entry {
  previous: Entry | undefined = undefined;
  next: Entry | undefined = undefined;
  users = 1;
  valid = true;
  readonly allocation: Allocation;
  readonly segment: number;
  readonly region: Region;

  constructor(allocation: Allocation, segment: number, region: Region) {
    this.allocation = allocation;
    this.segment = segment;
    this.region = region;
  }
}

export function segmentsOf(offset: number, length: number): SegmentRange {
  const first = Math.floor(offset / SEGMENT_SIZE);
  return { first, last: length === 0 ? first - 1 : Math.floor((offset + length - 1) / SEGMENT_SIZE) };
}

/** Registrations kept for reuse. They are found by ArrayBuffer and never by address, so none outlives its pages' owner. */
export class RegistrationCache implements Reclaimable {
  entries = 0;
  bytes = 0;
  readonly #source: RegionSource;
  readonly #counters: Counters;
  readonly #keepsIdle: boolean;
  readonly #allocations = new WeakMap<ArrayBufferLike, Allocation>();
  /** Entries with no user and no hold, least recently used first. */
  readonly #idle = new List<Entry>();
  readonly #held = new Set<Allocation>();
  readonly #collected = new FinalizationRegistry<Allocation>((allocation) => {
    this.#invalidate(allocation);
  });

  /** Without `keepsIdle`, it keeps only what is held. */
  constructor(source: RegionSource, counters: Counters, keepsIdle: boolean) {
    this.#source = source;
    this.#counters = counters;
    this.#keepsIdle = keepsIdle;
  }

  /** Takes a use of the segment's registration, if it has a fit one. */
  find(buffer: ArrayBufferLike, segment: number, mustWrite: boolean): Entry | undefined {
    const entry = this.#allocations.get(buffer)?.entries.get(segment);
    if (entry === undefined || (mustWrite && !entry.region.writable)) return undefined;
    if (this.#idle.has(entry)) this.#idle.remove(entry);
    entry.users++;
    this.#counters.hits++;
    return entry;
  }

  /** Whether a registration of this segment would be kept. */
  wants(buffer: ArrayBufferLike, segment: number): boolean {
    return this.#keepsIdle || this.#allocations.get(buffer)?.isHeld(segment) === true;
  }

  /** Registers the segment, and takes a use of it. */
  add(buffer: ArrayBufferLike, segment: number, mustWrite: boolean, purpose: Purpose): Entry | Refusal {
    this.#counters.misses++;
    const allocation = this.#allocationOf(buffer);
    const unfit = allocation.entries.get(segment);
    if (unfit !== undefined) this.#remove(unfit);
    if (this.entries >= MAX_ENTRIES) this.reclaimOne();
    const start = segment * SEGMENT_SIZE;
    const bytes = new Uint8Array(buffer, start, Math.min(SEGMENT_SIZE, buffer.byteLength - start));
    const region = this.#source.register(bytes, mustWrite, purpose);
    if (region instanceof Refusal) return region;
    const entry = new Entry(allocation, segment, region);
    region.repurpose(allocation.isHeld(segment) ? 'reserved' : 'spare');
    allocation.entries.set(segment, entry);
    this.entries++;
    this.bytes += region.cost;
    return entry;
  }

  release(entry: Entry): void {
    if (--entry.users > 0) return;
    if (entry.valid) this.#rest(entry);
    else entry.region.close();
  }

  /** Keeps these segments from eviction whenever they are registered. */
  hold(buffer: ArrayBufferLike, range: SegmentRange): void {
    const allocation = this.#allocationOf(buffer);
    allocation.holds.add(range);
    this.#held.add(allocation);
    for (const entry of allocation.entries.values()) {
      if (!allocation.isHeld(entry.segment)) continue;
      entry.region.repurpose('reserved');
      if (this.#idle.has(entry)) this.#idle.remove(entry);
    }
  }

  unhold(buffer: ArrayBufferLike, range: SegmentRange): void {
    const allocation = this.#allocationOf(buffer);
    allocation.holds.delete(range);
    if (allocation.holds.size === 0) this.#held.delete(allocation);
    for (const entry of allocation.entries.values()) {
      if (allocation.isHeld(entry.segment)) continue;
      entry.region.repurpose('spare');
      if (entry.users === 0 && !this.#idle.has(entry)) this.#rest(entry);
    }
  }

  /** No later transfer uses the buffer's present registrations. Those in use are deregistered by their last user. */
  invalidate(buffer: ArrayBufferLike): void {
    const allocation = this.#allocations.get(buffer);
    if (allocation !== undefined) this.#invalidate(allocation);
  }

  evict(buffer?: ArrayBufferLike): void {
    if (buffer === undefined) {
      while (this.reclaimOne());
      return;
    }
    for (const entry of this.#allocations.get(buffer)?.entries.values() ?? []) {
      if (this.#idle.has(entry)) this.#evict(entry);
    }
  }

  reclaimOne(): boolean {
    const oldest = this.#idle.first;
    if (oldest !== undefined) this.#evict(oldest);
    return oldest !== undefined;
  }

  /** Every use has been released. */
  close(): void {
    for (const allocation of this.#held) this.#invalidate(allocation);
    while (this.#idle.first !== undefined) this.#remove(this.#idle.first);
  }

  #allocationOf(buffer: ArrayBufferLike): Allocation {
    let allocation = this.#allocations.get(buffer);
    if (allocation === undefined) {
      this.#allocations.set(buffer, (allocation = new Allocation()));
      this.#collected.register(buffer, allocation);
    }
    return allocation;
  }

  #rest(entry: Entry): void {
    const { allocation } = entry;
    if (allocation.holds.size > 0 && allocation.isHeld(entry.segment)) return;
    if (this.#keepsIdle) this.#idle.add(entry);
    else this.#remove(entry);
  }

  #evict(entry: Entry): void {
    this.#counters.evictions++;
    this.#remove(entry);
  }

  #invalidate(allocation: Allocation): void {
    for (const entry of allocation.entries.values()) this.#remove(entry);
  }

  #remove(entry: Entry): void {
    entry.allocation.entries.delete(entry.segment);
    entry.valid = false;
    this.entries--;
    this.bytes -= entry.region.cost;
    if (this.#idle.has(entry)) this.#idle.remove(entry);
    if (entry.users === 0) entry.region.close();
  }
}
