import type { NativeDevice } from './addon.js';

const QUEUE_PAIR_FAULTS = ['IBV_EVENT_QP_FATAL', 'IBV_EVENT_QP_REQ_ERR', 'IBV_EVENT_QP_ACCESS_ERR'];

/** What a queue's owner is told. `event` is a name such as 'IBV_EVENT_CQ_ERR'. */
export interface QueueListener {
  onCompletion(): void;
  onFailure(event: string): void;
}

// What is awaited must not be collected, even if nothing else refers to it.
const awaited = new Set<DeviceEvents>();

/** Routes a device's events to its queues, and holds the event loop open while one is awaited. */
export class DeviceEvents {
  /** By the id of the completion queue, for which `nextId` has an unused one. */
  readonly completionQueues = new Map<number, QueueListener>();
  /** By the number of the queue pair. */
  readonly queuePairs = new Map<number, QueueListener>();
  nextId = 1;
  readonly #device: NativeDevice;
  readonly #onEvent: ((name: string, subject: number) => void) | undefined;
  readonly #waiting = new Set<number>();

  /** `onEvent` hears every event, after the queues that it concerns. */
  constructor(device: NativeDevice, onEvent?: (name: string, subject: number) => void) {
    this.#device = device;
    this.#onEvent = onEvent;
    DeviceEvents.#watch(device, new WeakRef(this));
  }

  // The addon holds these callbacks strongly, so they must not keep an abandoned device alive.
  static #watch(device: NativeDevice, events: WeakRef<DeviceEvents>): void {
    device.watch(
      (queueId) => events.deref()?.completionQueues.get(queueId)?.onCompletion(),
      (name, subject) => {
        const alive = events.deref();
        if (alive !== undefined) alive.#dispatch(name, subject);
      },
    );
  }

  #dispatch(name: string, subject: number): void {
    if (name === 'IBV_EVENT_CQ_ERR') this.completionQueues.get(subject)?.onFailure(name);
    if (QUEUE_PAIR_FAULTS.includes(name)) this.queuePairs.get(subject)?.onFailure(name);
    if (name === 'IBV_EVENT_DEVICE_FATAL') this.completionQueues.forEach((each) => each.onFailure(name));
    this.#onEvent?.(name, subject);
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
