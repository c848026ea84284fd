import type { Counters } from '../../common/counters.js';
import type { Budget } from '../../memory/budget.js';
import { DeviceMemory } from '../../memory/device-memory.js';
import { addon, type NativeDevice, type NativeProtectionDomain } from '../../binding/addon.js';
import { DeviceEvents } from '../../binding/device-events.js';

export interface AdapterUser {
  woken(): void;
  /** Must lead to the user's leaving, by the next tick. */
  break(reason: string): void;
}

/** A device that a context has put to use: its protection domain and memory, and who its events go to. */
export class Adapter {
  readonly domain: NativeProtectionDomain;
  readonly memory: DeviceMemory;
  readonly device: NativeDevice;
  readonly events: DeviceEvents;

  /** `died` is called when the device has failed, once its users have left. */
  constructor(device: NativeDevice, budget: Budget, counters: Counters, caching: boolean, died: () => void) {
    this.device = device;
    this.events = new DeviceEvents(device, (name) => {
      if (name === 'IBV_EVENT_DEVICE_FATAL') process.nextTick(died);
    });
    this.domain = new (addon().ProtectionDomain)(device);
    this.memory = new DeviceMemory(this.domain, budget, counters, caching);
  }

  close(): void {
    this.memory.close();
    this.domain.close();
  }
}
