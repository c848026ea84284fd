import type { Counters } from '../common/counters.js';
import type { NativeProtectionDomain } from '../binding/addon.js';
import type { Budget } from './budget.js';
import { RegistrationCache } from './cache.js';
import { StagingPool } from './pool.js';
import { Registrar } from './registrar.js';
import { ReuseDetector } from './reuse.js';

/** How often idle staging blocks and transferred buffers are let go, and how many buffers are checked each time. */
const TIDY_INTERVAL = 1000;
const CHECKS_PER_TIDY = 4096;

/** What one context's connections share of the memory registered with one device. */
export class DeviceMemory {
  readonly registrar: Registrar;
  readonly cache: RegistrationCache;
  readonly pool: StagingPool;
  readonly reuse = new ReuseDetector();
  /** How many pieces the device takes in one request. With 1, a chunk ends where its region does. */
  readonly maxSegments: number;
  closed = false;
  readonly #tidying: NodeJS.Timeout;

  constructor(
    domain: NativeProtectionDomain,
    budget: Budget,
    counters: Counters,
    caching: boolean,
    maxSegments = 2,
  ) {
    this.registrar = new Registrar(domain, budget, counters);
    this.cache = new RegistrationCache(this.registrar, counters, caching);
    this.pool = new StagingPool(this.registrar);
    this.maxSegments = maxSegments;
    budget.watch(this.cache);
    budget.watch(this.pool);
    this.#tidying = setInterval(() => {
      this.cache.sweep(CHECKS_PER_TIDY);
      this.pool.trim();
    }, TIDY_INTERVAL).unref();
  }

  close(): void {
    this.closed = true;
    clearInterval(this.#tidying);
    this.cache.close();
    this.pool.empty();
    this.registrar.budget.unwatch(this.cache);
    this.registrar.budget.unwatch(this.pool);
  }
}
