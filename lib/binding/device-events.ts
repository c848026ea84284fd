import type { NativeDevice } from './addon.js';

export interface QueueListener {
  onCompletion(): void;
  onFailure(event: string): void;
}

// What is awaited must not be collected, even if nothing else refers to it.
const awaited = new Set<DeviceEvents>();

/** Routes a device's events to its completion queues, and holds the event loop open while one is awaited. */
export class DeviceEvents {
  readonly #device: NativeDevice;
  readonly #listeners = new Map<number, QueueListener>();
  readonly #waiting = new Set<number>();

  constructor(device: NativeDevice) {
    this.#device = device;
    DeviceEvents.#watch(device, new WeakRef(this));
  }

  // The addon holds these callbacks strongly, so they must not keep an abandoned device alive.
  static #watch(device: NativeDevice, events: WeakRef<DeviceEvents>): void {
    const listeners = () => {
      const alive = events.deref();
      return alive === undefined ? undefined : alive.#listeners;
    };
    device.watch(
      (queueId) => listeners()?.get(queueId)?.onCompletion(),
      (name, subject) => {
        if (name === 'IBV_EVENT_CQ_ERR') listeners()?.get(subject)?.onFailure(name);
        if (name === 'IBV_EVENT_DEVICE_FATAL') listeners()?.forEach((listener) => listener.onFailure(name));
      },
    );
  }

  add(queueId: number, listener: QueueListener): void {
    this.#listeners.set(queueId, listener);
  }

  remove(queueId: number): void {
    this.#listeners.delete(queueId);
  }

  setWaiting(queueId: number, isWaiting: boolean): void {
    if (isWaiting === this.#waiting.has(queueId)) return;
    if (isWaiting) this.#waiting.add(queueId);
    else this.#waiting.delete(queueId);

    const isAwaited = this.#waiting.size > 0;
    this.#device.keepAlive(isAwaited);
    if (isAwaited) awaited.add(this);
    else awaited.delete(this);
  }
}
