import type { Counters } from '../common/counters.js';
import type { NativeProtectionDomain } from '../binding/addon.js';
import type { Budget } from './budget.js';
import { RegistrationCache } from './cache.js';
import { StagingPool } from './pool.js';
import { Registrar } from './registrar.js';

/** What one context's connections share of the memory registered with one device. */
export class DeviceMemory {
  readonly registrar: Registrar;
  readonly cache: RegistrationCache;
  readonly pool: StagingPool;

  constructor(domain: NativeProtectionDomain, budget: Budget, counters: Counters, caching: boolean) {
    this.registrar = new Registrar(domain, budget, counters);
    this.cache = new RegistrationCache(this.registrar, counters, caching);
    this.pool = new StagingPool(this.registrar);
    budget.watch(this.cache);
    budget.watch(this.pool);
  }

  close(): void {
    this.cache.close();
    this.pool.empty();
    this.registrar.budget.unwatch(this.cache);
    this.registrar.budget.unwatch(this.pool);
  }
}
