import type { Counters } from '../../common/counters.js';
import type { Budget } from '../../memory/budget.js';
import { DeviceMemory } from '../../memory/device-memory.js';
import {
  addon,
  type NativeCompletionQueue,
  type NativeDevice,
  type NativeProtectionDomain,
} from '../../binding/addon.js';

const QUEUE_PAIR_FAULTS = ['IBV_EVENT_QP_FATAL', 'IBV_EVENT_QP_REQ_ERR', 'IBV_EVENT_QP_ACCESS_ERR'];

export interface AdapterUser {
  woken(): void;
  ownsQueuePair(number: number): boolean;
  /** Must lead to the user's leaving, by the next tick. */
  break(reason: string): void;
}

/** A device that a context has put to use: its protection domain and memory, and who its events go to. */
export class Adapter {
  readonly domain: NativeProtectionDomain;
  readonly memory: DeviceMemory;
  readonly #device: NativeDevice;
  readonly #users = new Map<number, AdapterUser>();
  #nextId = 1;

  /** `died` is called when the device has failed, once its users have left. */
  constructor(device: NativeDevice, budget: Budget, counters: Counters, caching: boolean, died: () => void) {
    this.#device = device;
    device.watch(
      (id) => this.#users.get(id)?.woken(),
      (name, subject) => {
        const fatal = name === 'IBV_EVENT_DEVICE_FATAL';
        for (const [id, user] of this.#users) {
          const hit = QUEUE_PAIR_FAULTS.includes(name)
            ? user.ownsQueuePair(subject)
            : name === 'IBV_EVENT_CQ_ERR' && id === subject;
          if (fatal || hit) user.break(name);
        }
        if (fatal) process.nextTick(died);
      },
    );
    this.domain = new (addon().ProtectionDomain)(device);
    this.memory = new DeviceMemory(this.domain, budget, counters, caching);
  }

  join(user: AdapterUser, depth: number): NativeCompletionQueue {
    const id = this.#nextId++;
    const queue = new (addon().CompletionQueue)(this.#device, depth, id);
    this.#users.set(id, user);
    return queue;
  }

  leave(leaver: AdapterUser): void {
    for (const [id, user] of this.#users) if (user === leaver) this.#users.delete(id);
  }

  close(): void {
    this.memory.close();
    this.domain.close();
  }
}
