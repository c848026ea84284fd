import type { Counters } from '../../common/counters.js';
import type { Budget } from '../../memory/budget.js';
import { DeviceMemory } from '../../memory/device-memory.js';
import { addon, type NativeProtectionDomain } from '../../binding/addon.js';
import type { OpenDevice } from './open-device.js';

/** What an adapter's events ask of a link. */
export interface AdapterUser {
  woken(): void;
  /** Must lead to the closing of the link's queues within this turn of the event loop. */
  break(reason: string): void;
}

/** A device that a context has put to use: its protection domain, and the memory registered in it. */
export class Adapter {
  readonly device: OpenDevice;
  readonly domain: NativeProtectionDomain;
  readonly memory: DeviceMemory;

  constructor(device: OpenDevice, budget: Budget, counters: Counters, caching: boolean) {
    this.device = device;
    // Two segments let a chunk straddle registrations, but some adapters take only one.
    const maxSegments = Math.min(2, device.table.maxSegments);
    this.domain = new (addon().ProtectionDomain)(device.native);
    this.memory = new DeviceMemory(this.domain, budget, counters, caching, maxSegments);
  }

  close(): void {
    this.memory.close();
    this.domain.close();
  }
}
