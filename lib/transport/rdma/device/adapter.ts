import { systemClock } from '../../../common/clock.js';
import type { Counters } from '../../../common/counters.js';
import type { Budget } from '../../../memory/budget.js';
import { DeviceMemory } from '../../../memory/device-memory.js';
import { ExposedMemory } from '../../../memory/exposed-memory.js';
import { Registrar } from '../../../memory/registrar.js';
import { Access, addon, type NativeProtectionDomain } from '../../../binding/addon.js';
import type { OpenDevice } from './open-device.js';

/** The protection domain that peers read in, and the exposures that are all it holds. */
export interface ExposureDomain {
  readonly domain: NativeProtectionDomain;
  readonly memory: ExposedMemory;
}

/** A device that a context has put to use: its protection domain, and the memory registered in it. */
export class Adapter {
  readonly device: OpenDevice;
  readonly domain: NativeProtectionDomain;
  readonly memory: DeviceMemory;
  /** The connections that have buffers here. One may have no link, and so hear nothing of the device. */
  readonly rooms = new Set<{ vacate(): void }>();
  readonly #counters: Counters;
  #exposures: ExposureDomain | undefined;

  constructor(device: OpenDevice, budget: Budget, counters: Counters, caching: boolean) {
    this.device = device;
    this.#counters = counters;
    // Two segments let a chunk straddle registrations, but some adapters take only one.
    const maxSegments = Math.min(2, device.table.maxSegments);
    this.domain = new (addon().ProtectionDomain)(device.native);
    this.memory = new DeviceMemory(this.domain, budget, counters, caching, maxSegments);
  }

  /** Made when first needed. Gives nothing if the device refuses it, or is closed. */
  exposureDomain(): ExposureDomain | undefined {
    if (this.#exposures !== undefined || this.memory.closed) return this.#exposures;
    try {
      const domain = new (addon().ProtectionDomain)(this.device.native);
      const registrar = new Registrar(
        domain,
        this.memory.registrar.budget,
        this.#counters,
        Access.remoteRead,
      );
      return (this.#exposures = { domain, memory: new ExposedMemory(registrar, systemClock) });
    } catch {
      return undefined;
    }
  }

  /** Closes at once, but for a region that another thread is registering. It resolves when that has gone too. */
  async close(): Promise<void> {
    for (const room of this.rooms) room.vacate();
    const released = this.#exposures?.memory.close();
    this.#exposures?.domain.close();
    this.memory.close();
    this.domain.close();
    await released;
  }
}
