import { setImmediate } from 'node:timers/promises';
import type { Counters } from '../../../common/counters.js';
import { RdmaError, codeOf } from '../../../api/errors.js';
import { Budget } from '../../../memory/budget.js';
import type { DeviceMemory } from '../../../memory/device-memory.js';
import { Pins } from '../../../memory/pins.js';
import type { Settings } from '../../../api/options.js';
import { deviceFailure, deviceNames } from '../../../binding/device-list.js';
import type { OfferedPort } from '../../../wire/ports.js';
import { Adapter } from './adapter.js';
import { mayOpen } from './filter.js';
import { explainNoPort, explainUnknown, offerPorts, ownAddresses, type Addresses } from '../path/offers.js';
import { OpenDevice, type DeviceObserver, type DeviceTable } from './open-device.js';
import { PathPicker } from '../path/path-picker.js';

/** No event tells of a device that is added, or of a software device that is removed. So they are looked for this often, in ms. */
const RELIST_INTERVAL = 2000;

/** The devices of one context, opened when first needed. */
export class Adapters implements DeviceObserver {
  readonly settings: Settings;
  readonly budget: Budget;
  readonly pins: Pins;
  readonly picker = new PathPicker((device) => this.#adapters.has(device));
  readonly #counters: Counters;
  readonly #devices = new Map<string, OpenDevice>();
  readonly #adapters = new Map<string, Adapter>();
  readonly #closing = new Set<Promise<unknown>>();
  #names: string[] | undefined;
  #addresses: Addresses | undefined;
  #timer: NodeJS.Timeout | undefined;
  #warned = false;

  constructor(settings: Settings, counters: Counters) {
    this.budget = new Budget(settings.pinLimit);
    this.pins = new Pins(this.budget);
    this.settings = settings;
    this.#counters = counters;
  }

  get memories(): DeviceMemory[] {
    return Array.from(this.#adapters.values(), ({ memory }) => memory);
  }

  /** The ports that may be used. Throws ERR_RDMA_NO_DEVICE if there is none. */
  ports(socketAddress?: string): [OfferedPort, ...OfferedPort[]] {
    const tables: DeviceTable[] = [];
    const failures: RdmaError[] = [];
    const names = this.#listDevices();
    for (const name of names) {
      if (!mayOpen(this.settings, name)) continue;
      try {
        tables.push(this.#tableOf(name));
      } catch (error) {
        failures.push(deviceFailure(name, error));
      }
    }
    this.#addresses ??= ownAddresses();
    const [first, ...others] = offerPorts(tables, this.settings, this.#addresses, socketAddress).map(
      (port) => ({ ...port, links: this.picker.linksOn(port) }),
    );
    if (first === undefined) {
      this.refresh();
      throw explainNoPort(names, tables, failures, this.settings);
    }
    this.#warnOfUnknown(names, tables);
    return [first, ...others];
  }

  /** The device that a connection is likeliest to use: the fastest, and then a near one. Throws as `ports` does. */
  likeliest(): string {
    const merit = ({ rate, far }: OfferedPort) => 2 * rate + Number(!far);
    return this.ports().reduce((best, port) => (merit(port) > merit(best) ? port : best)).device;
  }

  /** The device that connections will use, if there is no choice. */
  only(): Adapter | undefined {
    try {
      const [name, other] = new Set(this.ports().map(({ device }) => device));
      return name === undefined || other !== undefined ? undefined : this.get(name);
    } catch {
      return undefined;
    }
  }

  /** Makes the next `ports` read everything afresh. It is for after a failure, as some drivers send no events. */
  refresh(): void {
    this.#names = this.#addresses = undefined;
    for (const device of this.#devices.values()) device.forgetTable();
  }

  /** Opens a device without putting it to use. Throws ERR_RDMA_NO_DEVICE. */
  open(name: string): OpenDevice {
    try {
      const device = this.#devices.get(name) ?? new OpenDevice(name, this.settings.pkey, this);
      this.#devices.set(name, device);
      if (this.#timer === undefined) this.#timer = Adapters.#watch(new WeakRef(this));
      return device;
    } catch (error) {
      throw deviceFailure(name, error);
    }
  }

  /** Puts a device to use. Throws ERR_RDMA_NO_DEVICE. */
  get(name: string): Adapter {
    let adapter = this.#adapters.get(name);
    if (adapter !== undefined) return adapter;
    try {
      adapter = new Adapter(this.open(name), this.budget, this.#counters, this.settings.cache);
    } catch (error) {
      throw deviceFailure(name, error);
    }
    this.#adapters.set(name, adapter);
    this.pins.addCache(adapter.memory.cache);
    return adapter;
  }

  portsChanged(): void {
    this.#addresses = undefined;
  }

  failed(device: OpenDevice): void {
    if (this.#devices.get(device.name) !== device) return;
    const close = this.#letGo(device);
    this.#names = undefined;
    // Its links close first.
    this.#whileClosing(setImmediate().then(close));
  }

  /** Every link has been closed. The devices open again if they are needed. */
  close(): void {
    for (const device of this.#devices.values()) this.#whileClosing(this.#letGo(device)());
    clearInterval(this.#timer);
    this.#timer = undefined;
    this.refresh();
  }

  /** Resolves when the devices that were let go have closed. Work on other threads holds one for up to a second. */
  async closed(): Promise<void> {
    await Promise.all([...this.#closing, this.pins.settled]);
  }

  // The timer must not keep an abandoned context alive.
  static #watch(weak: WeakRef<Adapters>): NodeJS.Timeout {
    const timer = setInterval(() => {
      const adapters = weak.deref();
      if (adapters === undefined) clearInterval(timer);
      else adapters.#dropRemoved();
    }, RELIST_INTERVAL);
    return timer.unref();
  }

  /** It is no error, because one list may serve hosts that differ. */
  #warnOfUnknown(names: readonly string[], tables: readonly DeviceTable[]): void {
    const unknown = this.#warned ? undefined : explainUnknown(this.settings, names, tables);
    if (unknown === undefined) return;
    this.#warned = true;
    process.emitWarning(`${unknown} Check pindown's device option, --device or PINDOWN_DEVICE.`, {
      code: 'PINDOWN_UNKNOWN_DEVICE',
    });
  }

  #dropRemoved(): void {
    this.#names = undefined;
    for (const device of this.#devices.values())
      if (device.removed) device.fail(`${device.name} was removed`);
  }

  #listDevices(): string[] {
    try {
      return (this.#names ??= deviceNames());
    } catch (error) {
      // Listing takes descriptors, which the open devices already have.
      if (this.#devices.size === 0) throw error;
      return [...this.#devices.keys()];
    }
  }

  #tableOf(name: string): DeviceTable {
    const device = this.open(name);
    try {
      return device.table;
    } catch (error) {
      // After a reset, the old handle fails for ever and a new one works.
      if (codeOf(error) !== 'EIO' && codeOf(error) !== 'ENODEV') throw error;
      device.fail(`${name} was reset`);
      return this.open(name).table;
    }
  }

  /** Forgets a device, and returns the function that closes it. */
  #letGo(device: OpenDevice): () => Promise<void> {
    const adapter = this.#adapters.get(device.name);
    if (adapter !== undefined) this.pins.removeCache(adapter.memory.cache);
    this.#adapters.delete(device.name);
    this.#devices.delete(device.name);
    return async () => {
      await Promise.all([adapter?.close(), device.close()]);
    };
  }

  #whileClosing(closing: Promise<void>): void {
    this.#closing.add(closing);
    void closing.finally(() => this.#closing.delete(closing));
  }
}
