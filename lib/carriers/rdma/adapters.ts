import { networkInterfaces } from 'node:os';
import type { Counters } from '../../common/counters.js';
import { RdmaError, messageOf } from '../../errors.js';
import { Budget } from '../../memory/budget.js';
import type { DeviceMemory } from '../../memory/device-memory.js';
import { Pins } from '../../memory/pins.js';
import type { Settings } from '../../settings.js';
import { addon, type NativeDevice } from '../../binding/addon.js';
import { Adapter } from './adapter.js';
import type { OfferedPort } from '../../wire/messages.js';
import { offerPorts, type DevicePorts } from './offers.js';

/** The devices of one context, opened when first needed. */
export class Adapters {
  readonly budget: Budget;
  readonly pins: Pins;
  readonly #settings: Settings;
  readonly #counters: Counters;
  readonly #devices = new Map<string, NativeDevice>();
  readonly #adapters = new Map<string, Adapter>();

  constructor(settings: Settings, counters: Counters) {
    this.budget = new Budget(settings.pinLimit);
    this.pins = new Pins(this.budget);
    this.#settings = settings;
    this.#counters = counters;
  }

  get memories(): DeviceMemory[] {
    return Array.from(this.#adapters.values(), ({ memory }) => memory);
  }

  /** Reads ports and GIDs afresh. Throws ERR_RDMA_NO_DEVICE if none can be used. */
  ports(socketAddress?: string): [OfferedPort, ...OfferedPort[]] {
    const allowed = this.#settings.devices;
    const names = addon().deviceNames();
    const devices: DevicePorts[] = [];
    let failure: unknown;
    for (const name of names.filter((each) => allowed?.some(({ name }) => name === each) ?? true)) {
      try {
        devices.push({ name, ports: this.#open(name).query().ports });
      } catch (error) {
        failure = error;
      }
    }
    const addresses = Object.values(networkInterfaces()).flatMap((each) => each ?? []);
    const [first, ...others] = offerPorts(devices, this.#settings, addresses, socketAddress);
    if (first === undefined) throw this.#noDevice(names, devices, failure);
    return [first, ...others];
  }

  get(name: string): Adapter {
    let adapter = this.#adapters.get(name);
    if (adapter === undefined) {
      adapter = new Adapter(this.#open(name), this.budget, this.#counters, this.#settings.cache, () => {
        this.#close(name);
      });
      this.#adapters.set(name, adapter);
      this.pins.addCache(adapter.memory.cache);
    }
    return adapter;
  }

  /** Every link has been closed. The devices open again if they are needed. */
  close(): void {
    for (const name of this.#devices.keys()) this.#close(name);
  }

  #open(name: string): NativeDevice {
    const device = this.#devices.get(name) ?? new (addon().Device)(name);
    this.#devices.set(name, device);
    return device;
  }

  #close(name: string): void {
    const adapter = this.#adapters.get(name);
    if (adapter !== undefined) this.pins.removeCache(adapter.memory.cache);
    adapter?.close();
    this.#adapters.delete(name);
    this.#devices.get(name)?.close();
    this.#devices.delete(name);
  }

  #noDevice(names: string[], devices: DevicePorts[], cause: unknown): RdmaError {
    const { devices: [device] = [], gidIndex } = this.#settings;
    let problem = `There is no RDMA device named ${device?.name ?? ''}; this host has ${names.join(', ') || 'none'}.`;
    if (devices.length > 0) {
      const states = devices.flatMap(({ name, ports }) =>
        ports.map(({ number, state }) => `${name}:${number} is ${state}`),
      );
      const port = device?.port === undefined ? 'port' : `port numbered ${device.port}`;
      problem = `No RDMA ${port} is active with a GID${gidIndex === undefined ? '' : ` at gidIndex ${gidIndex}`}: ${states.join(', ')}.`;
    } else if (cause !== undefined) {
      problem = `No RDMA device could be opened: ${messageOf(cause)}. Check the permissions on /dev/infiniband.`;
    } else if (device === undefined) {
      problem = 'This host has no RDMA device.';
    }
    const remedy = "Run `pindown doctor` for the fix, soft-RoCE included, or choose transport: 'tcp'.";
    return new RdmaError('ERR_RDMA_NO_DEVICE', `${problem} ${remedy}`, { cause });
  }
}
