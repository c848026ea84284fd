import type { Counters } from '../common/counters.js';
import { List } from '../common/list.js';
import type { Purpose, Reclaimable } from './budget.js';
import { Refusal, type Region, type RegionSource } from './registrar.js';

/** Buffers are registered in segments of this size, counted from their start. Pinning one does not stall the event loop. */
export const SEGMENT_SIZE = 2 ** 20;
/** Each registration also takes kernel and adapter memory that no budget sees. */
export const MAX_ENTRIES = 16_384;
/** How many known buffers are checked for a transfer when a new one comes. Over 1, so that checks outpace arrivals. */
const CHECKS_PER_ARRIVAL = 8;

/** An entry that lies idle for this many misses is no longer part of what the program loops over. */
const STALE_AFTER = 2048;

/** A run of a buffer's segments, both ends included. */
export interface SegmentRange {
  readonly first: number;
  readonly last: number;
}

/** The segments that a range of bytes touches. */
export function segmentsOf(offset: number, length: number): SegmentRange {
  const first = Math.floor(offset / SEGMENT_SIZE);
  return { first, last: length === 0 ? first - 1 : Math.floor((offset + length - 1) / SEGMENT_SIZE) };
}

/** The bytes of a run of segments. */
export function bytesOf(buffer: ArrayBufferLike, { first, last }: SegmentRange): Uint8Array {
  const start = first * SEGMENT_SIZE;
  return new Uint8Array(buffer, start, Math.min((last + 1) * SEGMENT_SIZE, buffer.byteLength) - start);
}

/** What the cache knows of one ArrayBuffer, by segment. It must never keep that buffer alive. */
class Allocation {
  previous: Allocation | undefined = undefined;
  next: Allocation | undefined = undefined;
  readonly buffer: WeakRef<ArrayBufferLike>;
  readonly entries = new Map<number, Entry>();
  /** How many pins hold each segment. */
  holds: Map<number, number> | undefined = undefined;
  /** When each evicted segment was last used. */
  evicted: Map<number, number> | undefined = undefined;

  constructor(buffer: ArrayBufferLike) {
    this.buffer = new WeakRef(buffer);
  }
}

/** One registration: of a segment or, for `pin()`, of a run of them. */
export class Entry implements SegmentRange {
  previous: Entry | undefined = undefined;
  next: Entry | undefined = undefined;
  users = 1;
  valid = true;
  /** How many of its segments are held. */
  held = 0;
  /** Cold entries are evicted first. See `RegistrationCache`. */
  cold = false;
  lastUse = 0;
  readonly allocation: Allocation;
  readonly first: number;
  readonly last: number;
  readonly region: Region;

  constructor(allocation: Allocation, { first, last }: SegmentRange, region: Region) {
    this.allocation = allocation;
    this.first = first;
    this.last = last;
    this.region = region;
  }
}

/**
 * Registrations kept for reuse. They are found by ArrayBuffer and never by address, so none outlives its pages' owner.
 *
 * The least recently used entry is evicted first. By that rule alone, a loop over more than the cache holds would
 * evict each segment just before its turn, and never hit. So a segment that comes back after a longer absence than
 * any entry's is cold: it is the next to go, and the rest of the loop stays cached.
 */
export class RegistrationCache implements Reclaimable {
  /** The segments that are registered, and the bytes that they pin. */
  entries = 0;
  bytes = 0;
  /** Without this, the cache keeps only what is held. */
  readonly keepsIdle: boolean;
  readonly #source: RegionSource;
  readonly #counters: Counters;
  readonly #allocations = new WeakMap<ArrayBufferLike, Allocation>();
  /** Those with entries, in the order in which `sweep` will check them. */
  readonly #registered = new List<Allocation>();
  /** Entries with no user and no hold, least recently used first. */
  readonly #idle = new List<Entry>();
  readonly #idleCold = new List<Entry>();
  readonly #collected = new FinalizationRegistry<Allocation>((allocation) => this.#invalidate(allocation));
  #regions = 0;
  /** Counts misses. Only they evict, so no finer time is needed. */
  #clock = 0;

  constructor(source: RegionSource, counters: Counters, keepsIdle: boolean) {
    this.#source = source;
    this.#counters = counters;
    this.keepsIdle = keepsIdle;
  }

  /** Takes a use of the segment's registration, if it has a fit one. */
  find(buffer: ArrayBufferLike, segment: number, mustWrite: boolean): Entry | undefined {
    const entry = this.#allocations.get(buffer)?.entries.get(segment);
    if (entry === undefined || (mustWrite && !entry.region.writable)) return undefined;
    this.#wake(entry);
    // The chunks of one message hit a segment one after another, which is no sign of reuse.
    if (entry.lastUse !== this.#clock) entry.cold = false;
    entry.lastUse = this.#clock;
    entry.users++;
    this.#counters.hits++;
    return entry;
  }

  /** Whether the segment is registered. */
  has(buffer: ArrayBufferLike, segment: number): boolean {
    return this.#allocations.get(buffer)?.entries.has(segment) === true;
  }

  /** Whether this segment belongs in the cache already: it is held, or its buffer has been cached before. */
  expects(buffer: ArrayBufferLike, segment: number): boolean {
    const allocation = this.#allocations.get(buffer);
    return allocation !== undefined && (this.keepsIdle || allocation.holds?.has(segment) === true);
  }

  /**
   * For a miss while the budget is full. Turns down a segment that has been evicted before, if it would only take the
   * place of another that is still in demand.
   */
  declines(buffer: ArrayBufferLike, segment: number): boolean {
    const oldest = this.#idle.first ?? this.#idleCold.first;
    if (oldest === undefined || this.#clock - oldest.lastUse >= STALE_AFTER) return false;
    const evicted = this.#allocations.get(buffer)?.evicted;
    if (evicted?.has(segment) !== true) return false;
    evicted.set(segment, ++this.#clock);
    this.#counters.misses++;
    return true;
  }

  /** Registers the segment, and takes a use of it. */
  add(buffer: ArrayBufferLike, segment: number, mustWrite: boolean, purpose: Purpose): Entry | Refusal {
    const allocation = this.#allocationOf(buffer);
    const lastUse = allocation.evicted?.get(segment) ?? Infinity;
    const cold = lastUse <= (this.#idle.first?.lastUse ?? -1);
    const unfit = allocation.entries.get(segment);
    if (unfit !== undefined) this.#remove(unfit);
    const range = { first: segment, last: segment };
    const region = this.#source.register(bytesOf(buffer, range), mustWrite, purpose);
    if (region instanceof Refusal) {
      this.#counters.misses++;
      return region;
    }
    const entry = this.adopt(buffer, range, region);
    entry.cold = cold;
    return entry;
  }

  /** Takes over a region that covers these segments, in place of any entries that they have, and takes a use of it. */
  adopt(buffer: ArrayBufferLike, range: SegmentRange, region: Region): Entry {
    if (this.#regions >= MAX_ENTRIES) this.reclaimOne();
    const allocation = this.#allocationOf(buffer);
    const entry = new Entry(allocation, range, region);
    for (let segment = range.first; segment <= range.last; segment++) {
      const replaced = allocation.entries.get(segment);
      if (replaced !== undefined) this.#remove(replaced);
      allocation.entries.set(segment, entry);
      if (allocation.holds?.has(segment) === true) entry.held++;
      this.entries++;
      this.#counters.misses++;
    }
    if (!this.#registered.has(allocation)) this.#registered.add(allocation);
    region.repurpose(entry.held > 0 ? 'reserved' : 'spare');
    entry.lastUse = ++this.#clock;
    this.#regions++;
    this.bytes += region.cost;
    return entry;
  }

  /** Gives back a use that `find`, `add` or `adopt` took. */
  release(entry: Entry): void {
    if (--entry.users > 0) return;
    if (!entry.valid) entry.region.close();
    else if (entry.held === 0) this.#rest(entry);
  }

  /** Keeps these segments from eviction whenever they are registered. */
  hold(buffer: ArrayBufferLike, { first, last }: SegmentRange): void {
    const allocation = this.#allocationOf(buffer);
    const holds = (allocation.holds ??= new Map<number, number>());
    for (let segment = first; segment <= last; segment++) {
      const before = holds.get(segment) ?? 0;
      holds.set(segment, before + 1);
      const entry = allocation.entries.get(segment);
      if (before > 0 || entry === undefined) continue;
      this.#wake(entry);
      entry.held++;
      entry.region.repurpose('reserved');
    }
  }

  /** Undoes one `hold` of the same range. */
  unhold(buffer: ArrayBufferLike, { first, last }: SegmentRange): void {
    const { holds, entries } = this.#allocationOf(buffer);
    for (let segment = first; holds !== undefined && segment <= last; segment++) {
      const left = (holds.get(segment) ?? 0) - 1;
      if (left > 0) holds.set(segment, left);
      if (left !== 0) continue;
      holds.delete(segment);
      const entry = entries.get(segment);
      if (entry === undefined || --entry.held > 0) continue;
      entry.region.repurpose('spare');
      if (entry.users === 0) this.#rest(entry);
    }
  }

  /** No later transfer uses the buffer's present registrations. Those in use are deregistered by their last user. */
  invalidate(buffer: ArrayBufferLike): void {
    const allocation = this.#allocations.get(buffer);
    if (allocation !== undefined) this.#invalidate(allocation);
  }

  /** Deregisters what is idle: of one buffer, or of all. */
  evict(buffer?: ArrayBufferLike): void {
    if (buffer === undefined) {
      while (this.reclaimOne());
      return;
    }
    for (const entry of this.#allocations.get(buffer)?.entries.values() ?? []) {
      if (entry.users === 0 && entry.held === 0) this.#evict(entry);
    }
  }

  reclaimOne(): boolean {
    const victim = this.#idleCold.first ?? this.#idle.first;
    if (victim !== undefined) this.#evict(victim);
    return victim !== undefined;
  }

  /**
   * Checks up to `count` buffers, in rotation, and lets go of those that have been transferred away. Nothing announces
   * a transfer, and what it leaves behind is too small to make the collector run.
   */
  sweep(count: number): void {
    for (let left = Math.min(count, this.#regions); left > 0; left--) {
      const allocation = this.#registered.first;
      if (allocation === undefined) return;
      this.#registered.remove(allocation);
      this.#registered.add(allocation);
      if (!allocation.buffer.deref()?.byteLength) this.#invalidate(allocation);
    }
  }

  /** Every use has been released. */
  close(): void {
    while (this.#registered.first !== undefined) this.#invalidate(this.#registered.first);
  }

  #allocationOf(buffer: ArrayBufferLike): Allocation {
    let allocation = this.#allocations.get(buffer);
    if (allocation === undefined) {
      this.sweep(CHECKS_PER_ARRIVAL);
      this.#allocations.set(buffer, (allocation = new Allocation(buffer)));
      this.#collected.register(buffer, allocation);
    }
    return allocation;
  }

  #rest(entry: Entry): void {
    (entry.cold ? this.#idleCold : this.#idle).add(entry);
    if (!this.keepsIdle) this.#remove(entry);
  }

  /** Takes the entry off its idle list, if it is idle. */
  #wake(entry: Entry): void {
    if (entry.users === 0 && entry.held === 0) (entry.cold ? this.#idleCold : this.#idle).remove(entry);
  }

  #evict(entry: Entry): void {
    const evicted = (entry.allocation.evicted ??= new Map<number, number>());
    for (let segment = entry.first; segment <= entry.last; segment++) {
      evicted.set(segment, entry.lastUse);
      this.#counters.evictions++;
    }
    this.#remove(entry);
  }

  #invalidate(allocation: Allocation): void {
    for (const entry of allocation.entries.values()) this.#remove(entry);
  }

  #remove(entry: Entry): void {
    const { allocation, first, last, region } = entry;
    for (let segment = first; segment <= last; segment++) allocation.entries.delete(segment);
    if (allocation.entries.size === 0) this.#registered.remove(allocation);
    this.#wake(entry);
    entry.valid = false;
    this.entries -= last - first + 1;
    this.#regions--;
    this.bytes -= region.cost;
    if (entry.users === 0) region.close();
  }
}
