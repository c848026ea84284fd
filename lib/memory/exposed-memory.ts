import { setImmediate } from 'node:timers/promises';
import { addon } from '../binding/addon.js';
import type { Clock } from '../common/clock.js';
import type { ExposedBytes, Releasable } from '../protocol/reads/exposed-bytes.js';
import { MAX_POSITION, MAX_REGIONS, type RemoteKeys } from '../wire/exposures.js';
import { Refusal, type Region, type Registrar } from './registrar.js';

/** A region is deregistered on the event loop, and only as a whole. So it has at most this many bytes. */
const MAX_REGION_SIZE = 64 * 2 ** 20;
/** An adapter may refuse a large region and accept the same memory in smaller ones, down to this size. */
const MIN_REGION_SIZE = 256 * 1024;
/** Exposures leave this part of the budget, up to this many bytes, to connections and transfers. */
const LEFT_FREE = { part: 1 / 4, most: 256 * 2 ** 20 };
/** Peers can have an exposure registered again no more often than this, in ms. */
const MIN_INTERVAL = 1000;

/** One exposure's regions on one device. */
class Registration implements Releasable {
  readonly generation: number;
  readonly regions: Region[] = [];
  keys: Promise<RemoteKeys | undefined> = Promise.resolve(undefined);
  /** The region that another thread is registering. */
  arriving: Promise<unknown> | undefined;
  refused = false;
  /** Until this time it is not replaced. */
  keptUntil = 0;
  released: Promise<void> | undefined;
  readonly #gone: () => void;

  constructor(generation: number, gone: () => void) {
    this.generation = generation;
    this.#gone = gone;
  }

  release(): Promise<void> {
    return (this.released ??= this.closeRegions().then(this.#gone));
  }

  /** Gives the event loop a turn after each. */
  async closeRegions(): Promise<void> {
    await this.arriving;
    for (let region; (region = this.regions.pop()) !== undefined;) {
      region.close();
      if (region.cost >= MIN_REGION_SIZE && this.regions.length > 1) await setImmediate();
    }
  }
}

/** A context's exposures as one device has them registered, in a protection domain that holds nothing else. */
export class ExposedMemory {
  readonly #registrar: Registrar;
  readonly #clock: Clock;
  readonly #current = new Map<ExposedBytes, Registration>();
  /** These include the ones that are being released. */
  readonly #all = new Set<Registration>();
  #generation = 0;
  #latest: Promise<unknown> = Promise.resolve();
  #closed = false;

  /** The regions of `registrar` can be read by peers. */
  constructor(registrar: Registrar, clock: Clock) {
    this.#registrar = registrar;
    this.#clock = clock;
  }

  /** Registers the exposure off the event loop, unless it is already. Gives nothing unless all of it fits. */
  async keysOf(exposed: ExposedBytes): Promise<RemoteKeys | undefined> {
    if (this.#closed || exposed.closed || exposed.resizable || exposed.size === 0) return undefined;
    const known = this.#current.get(exposed);
    const due = known?.refused === true && this.#clock.now() >= known.keptUntil;
    const registration = known === undefined || due ? this.#replace(exposed) : known;
    const keys = await registration.keys;
    return registration.released === undefined ? keys : this.keysOf(exposed);
  }

  /** Registers afresh, unless that has been done since this generation, or only a moment ago. */
  distrust(exposed: ExposedBytes, generation: number): void {
    const known = this.#current.get(exposed);
    if (this.#closed || exposed.closed || known?.generation !== generation) return;
    if (this.#clock.now() < known.keptUntil) return;
    const fresh = this.#replace(exposed);
    fresh.keptUntil = Infinity;
    void fresh.keys.then(() => (fresh.keptUntil = this.#clock.now() + MIN_INTERVAL));
  }

  /** Deregisters at once. It resolves when the region that another thread may be registering has gone too. */
  async close(): Promise<void> {
    this.#closed = true;
    for (const { regions } of this.#all) for (const region of regions.splice(0)) region.close();
    await Promise.all(Array.from(this.#all, (each) => each.release()));
  }

  #replace(exposed: ExposedBytes): Registration {
    const registration: Registration = new Registration(this.#generation++, () => {
      if (this.#current.get(exposed) === registration) this.#current.delete(exposed);
      this.#all.delete(registration);
      exposed.registrations.delete(registration);
    });
    // One at a time, so that each sees what the others have left of the budget.
    const turn = Promise.all([this.#latest, this.#current.get(exposed)?.release()]);
    this.#latest = registration.keys = turn.then(async () => {
      const keys = await this.#register(exposed, registration);
      registration.refused = keys === undefined;
      if (registration.refused) registration.keptUntil = this.#clock.now() + MIN_INTERVAL;
      return keys;
    });
    this.#current.set(exposed, registration);
    this.#all.add(registration);
    exposed.registrations.add(registration);
    return registration;
  }

  async #register(exposed: ExposedBytes, registration: Registration): Promise<RemoteKeys | undefined> {
    const { budget } = this.#registrar;
    const { size, table } = exposed;
    const { generation, regions } = registration;
    budget.refresh();
    const room = budget.limit - Math.min(budget.limit * LEFT_FREE.part, LEFT_FREE.most) - budget.committed;
    const first = exposed.view(0, 1);
    if (first === undefined || size + table.length > room) return undefined;
    const [address, tableAddress] = [Number(addon().addressOf(first)), Number(addon().addressOf(table))];
    if (Math.max(address, tableAddress) > MAX_POSITION) return undefined;

    let regionSize = MAX_REGION_SIZE;
    let refusal = await this.#add(registration, table);
    for (let at = 0; refusal === undefined && at < size; at += regionSize) {
      refusal = await this.#add(registration, exposed.view(at, Math.min(size, at + regionSize)));
      while (at === 0 && refusal?.cause !== undefined && !refusal.unpinnable) {
        do regionSize /= 2;
        while (regionSize >= size && regionSize >= MIN_REGION_SIZE);
        if (regionSize < MIN_REGION_SIZE || size / regionSize > MAX_REGIONS) break;
        refusal = await this.#add(registration, exposed.view(0, regionSize));
      }
    }
    const [tableKey, ...regionKeys] = regions.map(({ remoteKey }) => remoteKey);
    if (refusal === undefined && tableKey !== undefined && regionKeys.length <= MAX_REGIONS)
      return { generation, address, regionSize, regionKeys, tableAddress, tableKey };
    await registration.closeRegions();
    return undefined;
  }

  async #add(registration: Registration, bytes: Uint8Array | undefined): Promise<Refusal | undefined> {
    while (bytes !== undefined && bytes.length > 0 && registration.released === undefined) {
      const arriving = this.#registrar.registerInBackground(bytes).then((result) => {
        if (result instanceof Refusal) return result;
        registration.regions.push(result);
        return undefined;
      });
      registration.arriving = arriving;
      const refusal = await arriving;
      if (refusal?.cause === undefined || refusal.unpinnable) return refusal;
      if (!this.#registrar.budget.reclaim(bytes.length, true)) return refusal;
    }
    return new Refusal();
  }
}
